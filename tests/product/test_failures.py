"""With --json, every failure is one JSON object that has a kind."""

import errno
import json

import pytest
from typer.testing import CliRunner

import migrate
from migrate.cli.commands import app
from migrate.errors import os_errors_as
from migrate.repository.history import exclusive
from tests.support.cases import cli
from tests.support.converting import convert


def failure(*words):
    result = cli(*words, "--json")
    document = json.loads(result.stdout)
    assert document.get("exit_status", 1) == result.exit_code
    return document


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "--json"),
        (["statsu"], "No such command"),
        (["tables", "pull"], "No such command"),
        (["status"], "Missing argument"),
        (["status", "a", "b"], "extra argument"),
        (["update", "a", "b", "--kep", "3"], "--kep"),
        (["update", "a", "b", "--keep", "many"], "--keep"),
        (["convert", "a", "-o", "b", "--backend", "tpu"], "tpu"),
    ],
)
def test_usage_errors(words, said):
    document = failure(*words)
    assert (document["kind"], document["exit_status"]) == ("input", 2)
    assert said in document["error"]


def test_only_json_that_is_asked_for_is_printed():
    assert cli("status").stdout == cli("capture", "train.py", "--", "--json").stdout == ""
    assert cli("status", "--json", "--help").stdout.rstrip().endswith("exit.")


def test_each_kind(checkpoint, repo):
    assert failure("status", repo)["kind"] == "input"
    convert(checkpoint, repo)
    with exclusive(repo / "m"):
        assert failure("update", repo, checkpoint)["kind"] == "environment"
    assert "kind" not in json.loads(cli("verify", repo, "--json").stdout)
    (repo / "m/1/probe.npz").unlink()
    assert failure("verify", repo)["kind"] == "check"


@pytest.mark.parametrize(("code", "kind"), [(errno.ENOENT, "input"), (errno.ESTALE, "environment")])
def test_a_volume_that_fails_is_worth_a_retry(code, kind):
    with pytest.raises(migrate.MigrateError) as raised, os_errors_as(migrate.InputError, "read the checkpoint"):
        raise OSError(code, "")
    assert raised.value.kind == kind


@pytest.mark.parametrize(
    ("error", "status", "unexpected"), [(KeyError("x"), 1, True), (KeyboardInterrupt(), 130, None)]
)
def test_a_bug_and_a_signal(error, status, unexpected, monkeypatch):
    def broken(repository):
        raise error

    monkeypatch.setattr(migrate, "status", broken)
    result = CliRunner().invoke(app, ["status", "repo", "--json"])
    document = json.loads(result.stdout)
    assert (result.exit_code, document["exit_status"], document["kind"]) == (status, status, "environment")
    assert document.get("unexpected") is unexpected
    assert (result.exception is error) == bool(unexpected)  # The traceback still shows.
