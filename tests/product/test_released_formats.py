"""A repository written by a release opens whole in every later one. format_1/ and format_2/ are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import migrate
from migrate.repository.versions import open_version
from tests.sources.onnx.models import exported, with_plugin
from tests.support import graphs
from tests.support.cases import assert_same
from tests.support.checkpoints import snapshot, write_checkpoint
from tests.support.converting import convert
from tests.support.ensembles import CLICKS, released_ensemble, update_to
from tests.support.triton import serving

FIXTURE = Path(__file__).with_name("format_1")
RECORD = json.loads((FIXTURE / "answers.json").read_text())
REQUEST = RECORD["request"]
ROUNDED = FIXTURE.with_name("format_2") / "rows"


@pytest.fixture
def released(repo):
    return shutil.copytree(FIXTURE / "repository", repo)


@pytest.mark.parametrize("key", RECORD["answers"])
def test_it_verifies_builds_and_answers_as_it_did(key, released):
    name, number = key.split()
    chosen = {"name": name, "model_version": int(number)}
    assert migrate.verify(released, **chosen).passed
    assert migrate.build(released, runtime="rtx", **chosen).engine_bytes
    found = migrate.predict(released, REQUEST, **chosen).outputs
    assert_same(found, {"label": np.array(RECORD["answers"][key])}, 2e-3 if name == "embedded" else 1e-6)


def test_it_is_served_rolled_back_and_updated(released, tmp_path):
    shutil.rmtree(released / "embedded")  # It is for TensorRT.
    old_request = {"DES": REQUEST["dense"], "CATCOLUMN": REQUEST["keys"], "ROWINDEX": range(10)}
    with serving(released) as server:
        reply = migrate.predict(released, old_request, name="old", url=server.http_url).outputs
    assert_same(reply, {"OUTPUT0": np.ravel(RECORD["answers"]["old_direct 1"])})
    assert migrate.rollback(released, name="updated").served_version == 1
    retrained = write_checkpoint(tmp_path / "retrained", graphs.dlrm(kind=graphs.LOCALIZED), seed=2)
    assert migrate.update(released, retrained, name="updated", keep=2).removed_versions == (2,)


def test_a_manifest_stays_in_format_1_unless_it_needs_more(released):
    version = open_version(released, "updated")
    version.amend(problems=("Its ids are not those of training.",))
    assert (version.manifest.format_version, len(version.manifest.problems)) == (2, 1)
    version.amend(problems=())
    assert version.manifest.format_version == 1


@pytest.mark.parametrize("name", ["int8", "fp16", "embedded"])
def test_rounded_rows_verify_answer_and_update_as_they_did(name, checkpoint, repo):
    shutil.copytree(ROUNDED / "repository", repo)
    rounding = (report := migrate.verify(repo, name=name)).comparison.rounding
    assert report.passed
    assert rounding.lookups_checked > 0 < rounding.worst_shift
    expected = {"label": np.array(json.loads((ROUNDED / "answers.json").read_text())[name])}
    assert_same(migrate.predict(repo, REQUEST, name=name).outputs, expected, 1e-6)

    # verify rounds the source's rows again, so the same rows must always give the same bytes.
    options = open_version(repo, name).manifest.options
    convert(checkpoint, repo, rows=options.rows, lookup=options.lookup)
    assert snapshot(repo / "m/1/tables") == snapshot(repo / name / "1/tables")
    retrained = write_checkpoint(checkpoint.with_name("retrained"), graphs.dlrm(), seed=2)
    migrate.update(repo, retrained, name=name, engine="skip")
    assert open_version(repo, name, 2).manifest.options == options


@pytest.mark.parametrize(
    "option", [{}, {"rows": "fp16"}, {"precision": "tf32"}, {"cuda_graphs": True}, {"gpu_memory": "1MB"}], ids=str
)
def test_options_that_the_first_release_would_drop_need_format_2(option, checkpoint, repo):
    convert(checkpoint, repo, **option)
    assert open_version(repo, "m").manifest.format_version == (2 if option else 1)


def test_a_model_for_the_onnxruntime_backend_verifies_answers_and_updates_as_it_did(repo, tmp_path):
    shutil.copytree(FIXTURE.with_name("format_2") / "onnxruntime/repository", repo)
    expected = json.loads((FIXTURE.with_name("format_2") / "onnxruntime/answers.json").read_text())
    assert migrate.verify(repo).passed
    assert_same(migrate.predict(repo, REQUEST).outputs, {"label": np.array(expected["m"])}, 1e-6)
    assert migrate.update(repo, write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=2)).served_version == 2
    assert [open_version(repo, "m", number).manifest.format_version for number in (1, 2)] == [2, 2]
    assert 'backend: "onnxruntime"' in (repo / "m/config.pbtxt").read_text()


def test_a_budget_and_its_hot_keys_reach_the_next_version(repo, tmp_path):
    shutil.copytree(FIXTURE.with_name("format_2") / "hot_keys/repository", repo)
    assert migrate.verify(repo).passed
    placement = migrate.update(repo, write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=2)).model.placement
    assert [table.gpu_rows for table in placement.tables] == [2]
    assert snapshot(repo / "m/2/hot_keys") == snapshot(repo / "m/1/hot_keys")


def test_an_ensemble_keeps_each_workflow_with_its_weights(repo):
    """It was converted from day 1 and updated to day 2, each with its own slot sizes."""
    released_ensemble(repo, "format_2/ensemble")
    assert migrate.verify(repo).passed
    assert migrate.rollback(repo).served_version == CLICKS.predicted(repo) == 1
    assert CLICKS.predicted(repo, model_version=2) == 2
    with serving(repo) as server:
        assert CLICKS.predicted(repo, url=server.http_url) == 1
        assert update_to(2, repo, keep=2, url=server.http_url).removed_versions == (2,)
        assert CLICKS.predicted(repo, url=server.http_url) == 2


@pytest.mark.parametrize("name", ["bags", "adopted"])
def test_a_model_from_onnx_verifies_builds_answers_and_updates_as_it_did(name, repo, tmp_path):
    shutil.copytree(FIXTURE.with_name("format_2") / "onnx/repository", repo)
    record = json.loads((FIXTURE.with_name("format_2") / "onnx/answers.json").read_text())[name]
    assert open_version(repo, name).manifest.format_version == 2
    assert migrate.verify(repo, name=name).passed
    assert migrate.build(repo, name=name, runtime="rtx").engine_bytes
    assert_same(migrate.predict(repo, record["request"], name=name).outputs, {"score": np.array(record["score"])}, 1e-6)
    if name == "bags":
        with pytest.raises(migrate.InputError, match="--max-bag-size"):
            migrate.predict(repo, record["request"] | {"offsets": [0, 9]}, name=name)
    following = exported("mean_script")[0] if name == "bags" else with_plugin(tmp_path / "next")[0]
    assert migrate.update(repo, following, name=name).served_version == 2
