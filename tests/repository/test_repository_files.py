import json
import os
import re
import shutil

import numpy as np
import pytest

import migrate
from migrate.repository.ps_config import move_serve_root
from migrate.triton.config import pb, read_config
from tests.support import graphs
from tests.support.cases import assert_same
from tests.support.checkpoints import snapshot, write_checkpoint
from tests.support.converting import TABLE, convert, load_onnx, refusal, requests


def ps(repo):
    return json.loads((repo / "ps.json").read_text())


def test_ps_json_gives_exact_answers_and_agrees_with_the_config(tmp_path, repo):
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.dlrm(nnz=(3, 1, 2)))
    convert(folder, repo, gpus=[1, 3], instances=2, gpu_cache=0.25, max_batch_size=96)
    (entry,) = ps(repo)["models"]
    assert ps(repo)["supportlonglong"] is True
    expected = {
        "model": "m-v1",
        "sparse_files": ["m/1/tables/0"],
        "embedding_vecsize_per_table": [4],
        "maxnum_catfeature_query_per_table_per_sample": [6],
        "default_value_for_each_table": [0.0],
        "deployed_device_list": [1, 3],
        "num_of_worker_buffer_in_pool": 2,
        "max_batch_size": 96,
        "gpucache": True,
        "gpucacheper": 0.25,
        "hit_rate_threshold": 1.0,
    }
    assert json.dumps({key: entry[key] for key in expected}) == json.dumps(expected)  # HPS is strict about types.
    assert sorted(path.name for path in (repo / "m/1/tables/0").iterdir()) == ["emb_vector", "key"]

    config = read_config(repo / "m/config.pbtxt")
    (group,) = config.instance_group
    assert (config.platform, config.max_batch_size) == ("tensorrt_plan", 96)
    assert (group.kind, list(group.gpus), group.count) == (pb.ModelInstanceGroup.KIND_GPU, [1, 3], 2)
    assert config.HasField("dynamic_batching")
    assert [sample.batch_size for sample in config.model_warmup] == [1, 96]
    assert [(t.name, t.data_type, list(t.dims)) for t in (*config.input, *config.output)] == [
        ("dense", pb.TYPE_FP32, [3]),
        ("keys", pb.TYPE_INT64, [6]),
        ("label", pb.TYPE_FP32, [1]),
    ]


def test_merlin_gets_int32_keys_and_absolute_paths(checkpoint, repo):
    convert(checkpoint, repo, plugin="merlin", serve_root="/models", gpu_cache=0)
    (entry,) = ps(repo)["models"]
    assert ps(repo)["supportlonglong"] is ps(repo)["fuse_embedding_table"] is False
    assert entry["sparse_files"] == ["/models/m/1/tables/0"]
    assert entry["gpucache"] is entry["use_context_stream"] is False
    assert all(
        re.fullmatch(r"[a-zA-Z0-9_-]{1,120}", name) for name in (entry["model"], *entry["embedding_table_names"])
    )
    assert read_config(repo / "m/config.pbtxt").input[1].data_type == pb.TYPE_INT32
    assert b"/models/ps.json" in load_onnx(repo).SerializeToString()

    move_serve_root(repo, repo.parent / "elsewhere")
    assert ps(repo)["models"][0]["sparse_files"] == [f"{repo.parent}/elsewhere/m/1/tables/0"]
    assert migrate.verify(repo).passed


def test_a_model_that_mixes_samples_is_never_batched_with_others(tmp_path, repo):
    graph = graphs.dlrm()
    graph["layers"][5]["type"] = "PReLU_Dice"
    result = convert(write_checkpoint(tmp_path / "checkpoint", graph), repo)
    config = read_config(repo / "m/config.pbtxt")
    assert "Dynamic batching is off" in str(result)
    assert not config.HasField("dynamic_batching")
    assert config.max_batch_size == 0  # Or the tensorrt backend would turn it back on.
    assert list(config.input[0].dims) == [-1, 3]
    with pytest.raises(migrate.InputError, match="isn't split"):
        migrate.predict(repo, requests(65))


@pytest.mark.parametrize("options", [{}, {"plugin": "merlin"}, {"lookup": "embedded"}])
def test_a_moved_repository_needs_nothing_else(options, checkpoint, repo, tmp_path):
    convert(checkpoint, repo, **options)
    before = migrate.predict(repo, requests(200)).outputs
    moved = repo.rename(tmp_path / "ailleurs é")
    shutil.rmtree(checkpoint)
    assert_same(migrate.predict(moved, requests(200)).outputs, before, 0)
    verification = migrate.verify(moved)
    assert verification.passed
    assert "stand in" in verification.notes[0]


def test_a_second_model_leaves_the_first_unchanged(checkpoint, repo):
    convert(checkpoint, repo)
    (repo / "ps.json").write_text(json.dumps(ps(repo) | {"note": "mine"}))
    first, entry = snapshot(repo / "m"), ps(repo)["models"][0]
    convert(checkpoint, repo, name="other")
    assert snapshot(repo / "m") == first
    assert ps(repo)["note"] == "mine"
    assert ps(repo)["models"][0] == entry
    assert "--name" in refusal("verify", repo)
    assert all(migrate.verify(repo, name=name).passed for name in ("m", "other"))


def test_referenced_tables_are_checked_whenever_they_are_loaded(checkpoint, repo):
    convert(checkpoint, repo, tables="reference")
    assert not (repo / "m/1/tables").exists()
    assert ps(repo)["models"][0]["sparse_files"] == [str(checkpoint / TABLE)]
    assert migrate.verify(repo).passed

    vectors = checkpoint / TABLE / "emb_vector"
    stamp = ps(repo)["models"][0]["sparse_file_stamps"][0]["emb_vector"]
    (np.fromfile(vectors, "<f4") + 1).tofile(vectors)
    for _ in "a new modification time", "the old one":
        with pytest.raises(migrate.CheckError, match="has changed"):
            migrate.predict(repo, requests())
        assert not migrate.verify(repo).passed
        os.utime(vectors, ns=(stamp["mtime_ns"], stamp["mtime_ns"]))


def test_names_from_a_checkpoint_stay_text(tmp_path, repo):
    name = 'a" } backend: "python\n<b>[red]$(x)\x1b/../é'
    graph = json.loads(json.dumps(graphs.dlrm()).replace('"keys"', json.dumps(name)).replace(': "label"', ': "file"'))
    graph["layers"][-1]["bottom"][1] = "file"
    folder = write_checkpoint(tmp_path / "checkpoint", graph | {"model_name": "../../x y"})
    result = migrate.convert(folder, repo, engine="skip")
    assert result.models[0].name == "x_y"
    config = read_config(repo / "x_y/config.pbtxt")
    assert (config.input[1].name, config.backend) == (name, "tensorrt")
    assert "\x1b" not in str(result)
    assert "<b>" not in result._repr_html_()
    migrate.predict(repo, {"dense": [[1, 2, 3]], name: [[1, 2, 3]]}, tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz").files == ["file"]


def test_a_newer_format_is_refused(checkpoint, repo):
    convert(checkpoint, repo)
    path = repo / "m/1/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 3}))
    assert "Upgrade" in refusal("verify", repo)
