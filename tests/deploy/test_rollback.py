"""rollback --to, and what a scheduled job meets on a live Triton."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest

import migrate
from migrate.triton.client import Connection
from tests.support import graphs
from tests.support.cases import assert_same, cli
from tests.support.checkpoints import snapshot, write_checkpoint
from tests.support.converting import convert, refusal, requests
from tests.support.ensembles import CLICKS, released_ensemble
from tests.support.killing import after_each_kill
from tests.support.triton import serving


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    convert(write_checkpoint(folder / "1", graphs.dlrm()), folder / "repo", backend="cpu")
    for day in 2, 3:
        migrate.update(folder / "repo", write_checkpoint(folder / str(day), graphs.dlrm(), seed=day))
    return folder / "repo"


@pytest.fixture
def three(history, tmp_path):
    return shutil.copytree(history, tmp_path / "home/repo")


def test_back_again_and_forward(three):
    assert "It has: 1, 2, 3" in refusal("rollback", three, "--to", 4)
    result = migrate.rollback(three, to=1)
    assert (result.withdrawn_version, result.served_version, result.changed) == (3, 1, True)
    before, again = snapshot(three), migrate.rollback(three, to=1)
    assert (again.withdrawn_version, again.served_version, again.changed, snapshot(three)) == (None, 1, False, before)
    assert migrate.rollback(three, to=3).served_version == 3
    assert migrate.rollback(three).served_version == 1  # Version 2 was passed over, and may be the bad one.


def test_a_version_that_cannot_be_served_is_refused(three):
    (three / "m/1/tables/0/emb_vector").write_bytes(b"")
    assert json.loads(cli("rollback", three, "--to", 1, "--json").stdout)["kind"] == "check"
    assert migrate.status(three).models[0].served_version == 3


def test_a_killed_one_is_finished_by_the_same_command(three):
    migrate.rollback(three, to=1)
    for _ in after_each_kill(three.parent, "rollback", three, "--to", 3):
        assert migrate.rollback(three, to=3).served_version == 3
        assert migrate.status(three).models[0].previous_version == 1


def test_the_workflow_goes_with_it(repo):
    released_ensemble(repo, "format_2/ensemble")
    for day in 1, 2:
        migrate.rollback(repo, to=day)
        assert CLICKS.predicted(repo) == day


def test_on_triton(three, history, tmp_path):
    def kind(*words):
        result = cli(*words, "--json")
        return json.loads(result.stdout)["kind"], result.exit_code

    def served():
        with closing(Connection(server.http_url)) as connection:
            return connection.infer("m", requests(), ["label"])

    np.savez(fine := tmp_path / "fine.npz", **requests())
    np.savez(overflowing := tmp_path / "big.npz", **requests(64) | {"dense": np.full((64, 3), 3e38, np.float32)})
    predict = "predict", three, "-o", tmp_path / "out.npz", "--input"
    with serving(three) as server:
        assert migrate.rollback(three, to=1, url=server.http_url).loaded
        assert_same(served(), migrate.predict(three, requests(), model_version=1).outputs)
        migrate.rollback(three, to=2)
        assert migrate.rollback(three, to=2, url=server.grpc_url).loaded  # Triton had not been told.
        assert_same(served(), migrate.predict(three, requests(), model_version=2).outputs)

        for url in server.http_url, server.grpc_url:
            assert kind(*predict, overflowing, "--url", url) == ("input", 2)
            assert kind(*predict, fine, "--url", url, "--model-version", 3) == ("environment", 1)
        with pytest.raises(migrate.MachineError, match=r"big\.npz"):  # As the first release raised.
            migrate.predict(three, overflowing, url=server.http_url)
        assert kind("convert", history.with_name("1"), "-o", three, "--name", "m", "--replace") == ("environment", 1)
