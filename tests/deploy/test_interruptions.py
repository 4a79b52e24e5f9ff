"""A command on a migrated repository is killed at every step. Doctor sees it, and the same command finishes it."""

import itertools
import shutil
from bisect import bisect_left

import pytest

import migrate
from migrate.diagnosis.case import Case
from migrate.diagnosis.log import Log
from migrate.diagnosis.models import read_models
from migrate.diagnosis.rules import history
from migrate.repository.versions import open_version
from migrate.triton.config import read_config
from tests.sources.old_repository.old import add_old_model
from tests.support.ensembles import CLICKS, DAY, convert_day_1
from tests.support.killing import Killer, after_each_kill


def signs(repo):
    case = Case(Log(), 1, repo, read_models(repo))
    return {rule.id for rule in history.rules for _ in rule.check(case)}


def outline(repo):
    """All but the ordinary files in version folders and stages."""
    patterns = "../*", "../*/*", "*/*", "*/*/.*", "*/*/manifest.json", "*/*/step"
    paths = (path for pattern in patterns for path in repo.glob(pattern))
    return {path: path.is_dir() or path.read_bytes() for path in paths}


def killed_copies(original, words, since):
    """One for each step after that which makes the path `since`. None among the words stands for the repository.

    These are real kills, since the next command knows a published model by its inode.
    """
    repo = original.with_name("killed") / "repo"

    def was_killed(step):
        shutil.rmtree(repo.parent, ignore_errors=True)
        shutil.copytree(original, repo)
        return killer.killed_at(step, *(repo if word is None else word for word in words))

    with Killer() as killer:
        first = bisect_left(range(128), True, 1, key=lambda n: not was_killed(n) or (repo / since).exists())
        for _ in itertools.takewhile(was_killed, itertools.count(first)):
            yield repo


@pytest.fixture
def migrated(tmp_path):
    old = add_old_model(tmp_path / "deployment/old", "m", versions=(1, 2, 3))
    migrate.convert(old, repo := tmp_path / "killed/repo", backend="cpu")
    return repo


def test_a_conversion_into_a_repository_that_exists(checkpoint, tmp_path):
    old = add_old_model(tmp_path / "deployment/old", "m")
    migrate.convert(checkpoint, tmp_path / "original", name="first", backend="cpu")
    halves = 0
    for repo in killed_copies(tmp_path / "original", ["convert", old, "-o", None, "--backend", "cpu"], "m_direct"):
        if (repo / "m").exists():
            break
        halves += 1
        assert [each.rule for each in migrate.doctor(repo).findings if each.severity == "error"] == [
            "command-interrupted"
        ]
        assert migrate.convert(old, repo, backend="cpu").passed
        assert list(repo.parent.iterdir()) == [repo]
        assert sorted(path.name for path in repo.iterdir()) == ["first", "m", "m_direct", "ps.json"]
    assert halves


def test_an_update_with_a_new_workflow(tmp_path):
    convert_day_1(repo := tmp_path / "killed/repo", slot_sizes=None)
    seen, days, outlines = set(), [], []
    for _ in after_each_kill(repo.parent, "update", repo, DAY[2], "--keep", 1):
        if not (repo / "clicks_direct/2").exists():
            continue  # Until then it is like any update, which test_versions.py kills.
        outlines.append(outline(repo))
        if outlines.count(outlines[-1]) > 2:
            continue  # Only one more file of a folder has been copied or removed.
        days.append(CLICKS.predicted(repo))
        seen |= signs(repo)
        assert signs(repo) or list(repo.parent.iterdir()) == [repo]
        served = migrate.update(repo, DAY[2], keep=1).served_version
        assert (CLICKS.predicted(repo), signs(repo)) == (2, set())
        assert list(repo.parent.iterdir()) == [repo]
        assert not list(repo.rglob(".*"))
        for name in "clicks", "clicks_nvt":
            assert read_config(repo / name / "config.pbtxt").version_policy.specific.versions == [served, 999999]
        assert {path.name for path in (repo / "clicks_direct").iterdir()} == {str(served), "config.pbtxt"}
    assert (days, set(days)) == (sorted(days), {1, 2})
    assert seen == {"command-interrupted", "versions-at-odds"}


def test_a_rollback_goes_back_one_version_only(migrated):
    finished, repo = 0, migrated
    for _ in after_each_kill(repo.parent, "rollback", repo):
        if open_version(repo).number == 2 and not list(repo.parent.glob(".*/intent")):
            continue  # It had ended.
        finished += open_version(repo).number == 2
        result = migrate.rollback(repo)
        assert (result.withdrawn_version, result.served_version) == (3, 2)
        assert read_config(repo / "m/config.pbtxt").version_policy.specific.versions == [2, 999999]
        assert not signs(repo)
    assert finished > 3
