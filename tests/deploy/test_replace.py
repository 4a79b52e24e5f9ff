"""convert --replace."""

import errno
import itertools
import json
import shutil
from bisect import bisect_left
from types import SimpleNamespace

import pytest

import migrate
from migrate.deploy.job import Job
from migrate.deploy.replacement import Replacement
from migrate.repository import staging
from migrate.repository.history import exclusive
from migrate.repository.staging import clear_abandoned
from tests.sources.old_repository.old import add_model, add_old_model
from tests.support import graphs
from tests.support.cases import assert_same
from tests.support.checkpoints import snapshot
from tests.support.converting import answers, convert, refusal, requests
from tests.support.ensembles import CLICKS, DAY, convert_day_1, update_to
from tests.support.killing import Killer
from tests.tables.redis.clusters import unused_address


def entries(repo):
    return sorted(entry["model"] for entry in json.loads((repo / "ps.json").read_text())["models"])


def test_a_cell_that_is_run_again(checkpoint, retrained, repo):
    assert convert(checkpoint, repo, backend="cpu", replace=True).replaced == ()
    convert(checkpoint, repo, name="m-v1")
    migrate.update(repo, retrained, name="m")
    neighbour = snapshot(repo / "m-v1")
    assert "--replace" in refusal("convert", retrained, "-o", repo, "--name", "m")

    assert convert(retrained, repo, replace=True).replaced == ("m",)
    assert (entries(repo), (repo / "m/2").exists()) == (["m-v1", "m-v1-v1"], False)
    assert_same(migrate.predict(repo, requests(), name="m").outputs, answers(retrained, requests()))
    convert(checkpoint, repo, lookup="embedded", replace=True)
    assert (entries(repo), snapshot(repo / "m-v1")) == (["m-v1-v1"], neighbour)


def test_an_ensemble_that_has_been_updated(repo, checkpoint, tmp_path):
    convert_day_1(repo)
    first = snapshot(repo)
    update_to(2, repo)
    for name, reason in ("clicks_direct", "clicks, clicks_nvt would stay"), ("clicks", "can't tell that it wrote"):
        assert reason in refusal("convert", checkpoint, "-o", repo, "--name", name, "--replace")
    assert len(convert_day_1(repo, replace=True).replaced) == 4
    assert (snapshot(repo).keys(), CLICKS.predicted(repo)) == (first.keys(), 1)

    names = ["clicks_direct", "clicks", "clicks_nvt"]
    for path in repo / "clicks/1/blocklist.txt", repo / "clicks_nvt/1/notes.md":
        path.touch()
        with pytest.raises(migrate.InputError, match=f"holds 1/{path.name}, which"):
            Replacement(repo, names).check(names)
        path.unlink()

    wrong, before = shutil.copytree(DAY[1], tmp_path / "exports/day1"), snapshot(repo)
    (wrong / "clicks_nvt/1/workflow/slot_size_array.json").write_text("[26, 51, 7]")
    assert "answer wrongly" in refusal("convert", wrong, "-o", repo, "--backend", "cpu", "--replace", status=1)
    assert snapshot(repo) == before

    with (repo / "clicks_ens/config.pbtxt").open("a") as config:
        config.write("# Tuned for the sale.\n")
    before = snapshot(repo)
    assert "clicks_ens as it is" in refusal("convert", DAY[2], "-o", repo, "--backend", "cpu", "--replace")
    assert snapshot(repo) == before


def test_one_model_of_an_old_repository(repo, tmp_path):
    old = add_old_model(add_old_model(tmp_path / "deployment/old", "a"), "b")
    add_model(old, "helper", 'backend: "python"', {"model.py": ""})
    migrate.convert(old, repo, backend="cpu")
    assert migrate.convert(old, repo, backend="cpu", name="a", replace=True).replaced == ("a_direct", "a")


def test_what_is_not_ours_stays(checkpoint, repo):
    convert(checkpoint, repo)
    for name in "labels.txt", "1/notes.md", "7/model.py", "warmup/real":
        (path := repo / "m" / name).parent.mkdir(exist_ok=True)
        path.write_text("mine")
        before = snapshot(repo)
        assert name in refusal("convert", checkpoint, "-o", repo, "--name", "m", "--replace")
        assert snapshot(repo) == before
        path.unlink()
    (repo / "m/warmup/batch_1_input_0").touch()
    assert convert(checkpoint, repo, replace=True).replaced == ("m",)


def test_nor_tables_in_redis_or_an_engine_for_merlins_plugin(checkpoint, tmp_path):
    with unused_address() as nowhere:
        for reason, options in {"Redis": {"redis": nowhere}, "Merlin": {"plugin": "merlin"}}.items():
            convert(checkpoint, repo := tmp_path / reason / "repo", **options)
            if reason == "Merlin":
                assert convert(checkpoint, repo, replace=True, **options).replaced == ("m",)
                (repo / "m/1/model.plan").touch()
            before = snapshot(repo)
            message = refusal("convert", checkpoint, "-o", repo, "--name", "m", "--replace")
            assert (reason in message.partition("as it is")[2], snapshot(repo)) == (True, before)


def test_nor_a_strangers_model_a_link_or_one_that_is_being_changed(checkpoint, repo, tmp_path):
    convert(checkpoint, repo)
    add_model(repo, "theirs", 'backend: "python"', {"model.py": ""})
    (repo / "link").symlink_to(repo / "m")
    (repo / "file").touch()
    before = snapshot(repo)
    for name in "theirs", "link", "file":
        assert f"{name} as it is" in refusal("convert", checkpoint, "-o", repo, "--name", name, "--replace")
    with exclusive(repo / "m"), pytest.raises(migrate.MachineError, match="Another command"):
        convert(checkpoint, repo, replace=True)
    assert snapshot(repo) == before


def test_a_full_disk_at_the_last_step_puts_the_old_one_back(checkpoint, retrained, repo, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    convert(checkpoint, repo)
    before = snapshot(repo.parent)
    monkeypatch.setattr(staging, "write_ps", full)
    with pytest.raises(migrate.MachineError, match="No space"):
        convert(retrained, repo, replace=True)
    assert snapshot(repo.parent) == before


def test_a_kill_while_a_failed_stage_is_removed_leaves_the_old_entry(checkpoint, retrained, repo, monkeypatch):
    def half_remove(holder, **options):
        remove(holder / "repository/m")

    def fail(*arguments):
        raise migrate.CheckError

    convert(checkpoint, repo)
    before, remove = snapshot(repo), shutil.rmtree
    with monkeypatch.context() as patch, pytest.raises(migrate.CheckError):
        patch.setattr(Job, "complete", fail)
        patch.setattr(staging, "shutil", SimpleNamespace(rmtree=half_remove))
        convert(retrained, repo, replace=True)
    clear_abandoned(repo)
    assert snapshot(repo) == before


def test_a_repository_that_is_a_volume(checkpoint, retrained, repo, monkeypatch):
    """Its stage would be inside a model's folder, and this one moves."""
    convert(checkpoint, repo)
    monkeypatch.setattr(staging, "_same_mount", lambda source, target: source != repo.parent)
    convert(retrained, repo, replace=True)
    assert migrate.verify(repo).passed
    assert not list(repo.rglob(".*"))


def test_a_kill_at_any_step_leaves_all_of_the_old_or_all_of_the_new(tmp_path):
    migrate.convert(add_old_model(tmp_path / "one/old", "m", versions=(1, 2)), tmp_path / "original", backend="cpu")
    new = add_old_model(tmp_path / "two/old", "m", graphs.dlrm(width=8))
    before, repo, outcomes, diagnosed = snapshot(tmp_path / "original"), tmp_path / "killed/repo", [], False

    def was_killed(step):
        shutil.rmtree(repo.parent, ignore_errors=True)
        shutil.copytree(tmp_path / "original", repo)
        return killer.killed_at(step, "convert", new, "-o", repo, "--backend", "cpu", "--replace")

    with Killer() as killer:
        first = bisect_left(range(128), True, 1, key=lambda n: not was_killed(n) or snapshot(repo) != before)
        for _ in itertools.takewhile(was_killed, itertools.count(first)):
            if not (repo / "m_direct").exists() and not diagnosed:
                diagnosed = "has the only m, m_direct" in str(migrate.doctor(repo))
                assert "run it again" in str(migrate.status(repo))
            clear_abandoned(repo)
            assert list(repo.parent.iterdir()) == [repo]
            outcomes.append("old" if snapshot(repo) == before else "new")
            if outcomes[-1] == "new":
                assert (entries(repo), (repo / "m_direct/2").exists()) == (["m_direct-v1"], False)
                assert json.loads((repo / "ps.json").read_text())["models"][0]["embedding_vecsize_per_table"] == [8]
            if outcomes.count("new") == 3:
                break  # Each kill costs a whole conversion.
    assert diagnosed
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == ["old", "new"]
