"""A model's folder with nothing around it.

Triton treats files that come with a load request as it does a folder in cloud storage: it puts them into a temporary
folder of another name, with no ps.json and no other model beside it.
"""

import shutil
from contextlib import closing

import numpy as np
import pytest
from google.protobuf import json_format

import migrate
from migrate.triton.client import Connection, TritonError
from migrate.triton.config import read_config
from tests.sources.onnx import models
from tests.support import graphs
from tests.support.cases import assert_same
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import answers, convert, refusal, requests
from tests.support.ensembles import CLICKS, columns_in, convert_day_1, update_to
from tests.support.triton import started_with

pytestmark = pytest.mark.xdist_group("lone_folders")


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    empty = tmp_path_factory.mktemp("empty")
    with (
        started_with(empty, "--model-control-mode=explicit") as server,
        closing(Connection(server.http_url)) as connection,
    ):
        yield connection


def load_alone(triton, folder):
    config = json_format.MessageToJson(read_config(folder / "config.pbtxt"), preserving_proto_field_name=True)
    (folder / "config.pbtxt").unlink()
    files = {f"file:{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    shutil.rmtree(folder)
    triton.call("load_model", folder.name, config=config, files=files)


def test_an_updated_model_needs_only_its_folder(triton, checkpoint, repo, tmp_path):
    retrained = write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=1)
    right = answers(retrained, requests())
    convert(checkpoint, repo, backend="cpu")
    migrate.update(repo, retrained, keep=1)
    for source in checkpoint, retrained:
        shutil.rmtree(source)
    load_alone(triton, repo / "m")
    assert_same(triton.infer("m", requests(), ["label"], 2), right)


def test_an_adopted_graph_keeps_its_default_vector_without_ps_json(triton, repo, tmp_path):
    path, rows = models.with_plugin(tmp_path / "served")
    models.convert(path, repo, name="adopted", backend="cpu")
    load_alone(triton, repo / "adopted")
    keys = np.array([[2, 3]], "int32")
    assert triton.infer("adopted", {"keys": keys}, ["score"])["score"].tolist() == [[rows[1].tolist(), [1.0] * 4]]


def test_each_model_of_an_updated_ensemble_needs_only_its_folder(triton, repo):
    convert_day_1(repo)
    update_to(2, repo)
    shutil.copytree(repo / "clicks", early := repo.with_name("early") / "clicks")
    with pytest.raises(TritonError, match="It calls clicks_direct, which is not loaded"):
        load_alone(triton, early)
    for name in "clicks_direct", "clicks", "clicks_nvt":
        load_alone(triton, repo / name)
    columns = columns_in(CLICKS.request)
    assert CLICKS.of(triton.infer("clicks_nvt", columns, ["SCORES"])["SCORES"]) == 2  # The ensemble's only call.
    old_request = triton.infer("clicks_nvt", columns, ["DES", "CATCOLUMN", "ROWINDEX"])
    assert CLICKS.of(triton.infer("clicks", old_request, ["OUTPUT0"])["OUTPUT0"]) == 2


def test_a_model_that_needs_more_says_so(triton, checkpoint, repo, tmp_path):
    convert(checkpoint, repo, name="remote", backend="cpu", redis="127.0.0.1:1")  # Nothing connects to it.
    shutil.rmtree(repo / "remote/1/tables")
    with pytest.raises(TritonError, match=r"tables in Redis.*needs its whole repository"):
        load_alone(triton, repo / "remote")

    convert(checkpoint, with_plugin := tmp_path / "with_plugin")
    (with_plugin / "ps.json").unlink()
    assert "needs its whole repository" in refusal("verify", with_plugin)
