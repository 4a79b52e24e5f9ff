"""An ensemble's clients keep calling a real Triton, while its workflow and weights change."""

import shutil
from contextlib import closing

import pytest

import migrate
from migrate.deploy.changeover import untried_notes
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.sources.old_repository.workflow import step
from migrate.triton.client import Connection, TritonError
from tests.sources.old_repository.old import has
from tests.sources.old_repository.workflow.steps import forbid_other_packages
from tests.support.ensembles import (
    CLICKS,
    DAY,
    Days,
    add_member,
    columns_in,
    convert_day_1,
    released_ensemble,
    update_to,
)
from tests.support.environment import shared
from tests.support.triton import POLLING, serving, started_with


def in_two_calls(url, step_version=None, model_version=None):
    with closing(Connection(url)) as connection:
        made = connection.infer("clicks_nvt", columns_in(CLICKS.request), list(INPUTS), step_version)
        return CLICKS.of(connection.infer("clicks", made, ["OUTPUT0"], model_version)["OUTPUT0"])


def test_criteo_from_day_1_to_day_2_and_back(repo):
    one, two = (shared("ensemble-cases", f"criteo-day{day}") for day in (1, 2))
    migrate.convert(one / "repository", repo, backend="cpu", slot_sizes=[40, 33, 52, 36, 45])
    migrate.convert(
        two / "repository", alone := repo.with_name("alone"), backend="cpu", slot_sizes=[40, 33, 52, 36, 45]
    )
    migrate.predict(alone, one / "inputs.npz", second := repo.with_name("second.npz"), name="criteo_ens")
    days = Days("criteo_ens", one / "inputs.npz", {1: one / "expected.npz", 2: second})
    for number in 1, 999999:
        forbid_other_packages(repo / f"criteo_nvt/{number}")
    with serving(repo) as server, days.called(server.grpc_url, clients=4, pause=0.005) as wait_for:
        wait_for(1)
        assert migrate.update(repo, two / "repository", url=server.http_url).loaded
        wait_for(2)
        files = {"inputs": two / "inputs.npz", "expected": two / "expected.npz"}
        assert migrate.verify(repo, name="criteo_ens", url=server.http_url, **files).passed
        assert migrate.rollback(repo, url=server.http_url).loaded
        wait_for(1)


def test_other_slot_sizes_and_a_step_that_cannot_load(repo, monkeypatch):
    def write_broken(folder, *sources, real=step.write_standalone_model):
        real(folder, *sources)
        (folder / "model.py").write_text("raise ImportError('not in this image')")

    convert_day_1(repo)
    with serving(repo) as server, CLICKS.called(url := server.http_url) as wait_for:
        assert server.ensembles == ("clicks_ens",) and not has(server.notes, "clicks_ens")
        with (
            monkeypatch.context() as patch,
            pytest.raises(migrate.MachineError, match=r"(?s)this image.*serving version 1"),
        ):
            patch.setattr(step, "write_standalone_model", write_broken)
            update_to(2, repo, url=url)
        wait_for(1)

        shutil.copy(repo / "clicks_nvt/1/model.py", repo / "clicks_nvt/2")
        assert update_to(2, repo, url=url, keep=1).removed_versions == (1,)
        assert (CLICKS.predicted(repo, url=url), in_two_calls(url), in_two_calls(url, 2, 2)) == (2, 2, 2)
        with pytest.raises(TritonError):
            in_two_calls(url, 2, 1)
        assert migrate.verify(repo, name="clicks_ens", url=server.grpc_url).workflow_comparison.passed
        assert not (repo / "clicks_nvt/1").exists()


def test_a_server_that_polls_with_and_without_url(repo):
    convert_day_1(repo)
    with started_with(repo, *POLLING) as server, CLICKS.called(url := server.http_url) as wait_for:
        wait_for(1)
        unannounced = update_to(2, repo, keep=1)
        assert unannounced.removed_versions == ()
        assert has(unannounced.notes, "Version 1 stays", "A running server")
        wait_for(2)
        migrate.rollback(repo)
        update_to(2, repo, keep=1)
        last = update_to(1, repo, keep=1, url=url)
        assert last.loaded and 3 in last.removed_versions
        assert (CLICKS.predicted(repo, url=url), in_two_calls(url)) == (1, 1)


def test_more_members_keep_their_meaning_after_a_restart(repo, tmp_path):
    """One negates a column before the step and one the scores. A single thread loads all, in Triton's own order."""
    old = shutil.copytree(DAY[1], tmp_path / "exports/day1")
    config = (path := old / "clicks_ens/config.pbtxt").read_text()
    path.write_text(config.replace('value: "user"', 'value: "id"').replace('value: "OUTPUT0"', 'value: "scores"'))
    add_member(old, "before", "INT64", "in", "user", "id")
    add_member(old, "after", "FP32", "in", "scores", "OUTPUT0")
    assert migrate.convert(old, repo, backend="cpu").passed
    assert has(migrate.update(repo, DAY[2]).notes, "stay as they are: after, before")
    assert has(untried_notes(repo, answered=()), "clicks_ens is loaded, but no answer")
    columns = columns_in(CLICKS.request)
    with (
        started_with(repo, "--model-load-thread-count=1") as server,
        closing(Connection(server.http_url)) as connection,
    ):
        reply = connection.infer("clicks_ens", columns | {"user": -columns["user"]}, ["OUTPUT0"])
    assert CLICKS.of(-reply["OUTPUT0"]) == 2


def test_a_repository_of_the_first_release(repo):
    """Its step needs NVTabular, so a compiled one stands in. Its adapter, ensemble and configs are the release's."""
    released_ensemble(repo)
    convert_day_1(repo.with_name("compiled"))
    shutil.copytree(repo.with_name("compiled") / "clicks_nvt/1", repo / "clicks_nvt/1", dirs_exist_ok=True)
    with serving(repo) as server, CLICKS.called(url := server.http_url) as wait_for:
        wait_for(1)
        assert update_to(2, repo, url=url).loaded
        wait_for(2)
        assert in_two_calls(url) == 2
        assert migrate.rollback(repo, url=url).loaded
        wait_for(1)
