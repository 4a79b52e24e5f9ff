"""Graphs that already have HPS_TRT nodes."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest

import migrate
from migrate.triton.client import Connection
from tests.sources.onnx.models import score, with_plugin
from tests.support.converting import refusal
from tests.support.triton import serving

CONFIG = """platform: "tensorrt_plan" default_model_filename: "ctr.trt" max_batch_size: 0
input { name: "keys" data_type: TYPE_INT32 dims: [-1, 2] }
output { name: "score" data_type: TYPE_FP32 dims: [-1, 2, 4] }
instance_group { count: 2 kind: KIND_GPU gpus: [0] }
"""
KEYS = np.int32([[2, 3], [598, -2]])


def expected(rows):
    return np.float32([[rows[1], np.ones(4)], [rows[299], np.ones(4)]])


@pytest.mark.parametrize("options", [{}, {"lookup": "embedded"}, {"plugin": "merlin"}, {"tables": "reference"}])
def test_a_file_keeps_its_name_default_value_and_key_type(options, tmp_path, repo):
    path, rows = with_plugin(tmp_path / "old")
    (model,) = migrate.convert(path, repo, engine="skip", **options).models
    assert (model.name, model.inputs[0].dtype) == ("ctr", "int32")
    np.testing.assert_array_equal(score(repo, keys=KEYS), expected(rows))
    assert migrate.verify(repo).passed
    if "lookup" not in options:
        (entry,) = json.loads((repo / "ps.json").read_text())["models"]
        assert (entry["default_value_for_each_table"], entry["max_batch_size"]) == ([1.0], 48)


def test_int32_keys_are_unsigned_as_in_nvidias_plugin(tmp_path, repo):
    path, rows = with_plugin(tmp_path / "old", keys=[7, 2**32 - 2, 2**31])
    migrate.convert(path, repo, engine="skip")
    np.testing.assert_array_equal(score(repo, keys=[[-2, -(2**31)]])[0], rows[1:])


def test_numbered_rows_keep_the_default_value_for_a_negative_key(tmp_path, repo):
    path, rows = with_plugin(tmp_path / "old")
    np.save(tmp_path / "rows.npy", rows)
    report = str(migrate.convert(path, repo, engine="skip", sparse=tmp_path / "rows.npy"))
    assert "a vector of 1s" in report
    assert "counts from the end" not in report
    np.testing.assert_array_equal(score(repo, keys=[[1, 300], [299, -1]]), expected(rows))


def test_a_table_folder_that_cannot_exist_is_refused(tmp_path, repo):
    path, _ = with_plugin(tmp_path / "old", sparse_files=["x" * 300])
    assert "Give its folder with --sparse" in refusal("convert", path, "-o", repo)


def test_its_json_must_be_found_and_fit(tmp_path, repo):
    path, _ = with_plugin(tmp_path / "old", embedding_vecsize_per_table=[8])
    assert "widths [8]" in refusal("convert", path, "-o", repo)
    (path.parent / "served.json").unlink()
    assert "--ps" in refusal("convert", path, "-o", repo)


@pytest.fixture
def old(tmp_path):
    path, rows = with_plugin(tmp_path / "old")
    (version := path.parent / "repository/clicks/3").mkdir(parents=True)
    (version / "ctr.trt").write_bytes(b"ftrt HPS_TRT")
    (version.parent / "config.pbtxt").write_text(CONFIG)
    path.rename(version / "ctr_with_hps.onnx")
    return version.parents[1], rows


def test_a_repository_keeps_its_clients(old, repo):
    source, rows = old
    assert migrate.inspect(source).name == "clicks"
    migrate.convert(source, repo, backend="cpu")
    with serving(repo) as server, closing(Connection(server.http_url)) as connection:
        np.testing.assert_array_equal(connection.infer("clicks", {"keys": KEYS}, ["score"], 3)["score"], expected(rows))
        assert connection.model_config("clicks").instance_group[0].count == 2
    (-rows).tofile(source.parent / "rows.model/emb_vector")
    assert migrate.update(repo, source).served_version == 4


def test_a_repository_that_cannot_be_adopted(old, repo):
    source, _ = old
    (source / "clicks/config.pbtxt").write_text(CONFIG.replace("INT32", "INT64"))
    assert "The clients of clicks know 'keys' as TYPE_INT64" in refusal("convert", source, "-o", repo)
    shutil.move(source / "clicks/3/ctr_with_hps.onnx", source.parent)
    assert "an engine can't be turned back" in refusal("convert", source, "-o", repo)
