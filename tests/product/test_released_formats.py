"""A repository written by a release opens whole in every later one. format_1/ is never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import migrate
from migrate.repository.versions import open_version
from tests.support import graphs
from tests.support.cases import assert_same
from tests.support.checkpoints import write_checkpoint
from tests.support.triton import serving

FIXTURE = Path(__file__).with_name("format_1")
RECORD = json.loads((FIXTURE / "answers.json").read_text())
REQUEST = RECORD["request"]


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
