"""Two real Tritons on one repository."""

import json
import shutil
from contextlib import closing

import pytest

import migrate
from migrate.deploy import changeover, fleet
from migrate.deploy.changeover import ready_versions
from migrate.repository.history import loaded_here, put_in_service
from migrate.repository.versions import open_version, served_version
from migrate.triton.client import Connection
from tests.support.cases import cli
from tests.support.converting import convert, refusal
from tests.support.ensembles import CLICKS, convert_day_1, update_to
from tests.support.triton import serving
from tests.tables.redis.clusters import unused_address


def loaded(url, name="m"):
    with closing(Connection(url)) as connection:
        return sorted(map(int, ready_versions(connection, name)))


def before_each_switch(monkeypatch, action):
    def switch_to(connection, version, real=fleet.switch_to):
        action(connection.url, version.number)
        real(connection, version)

    monkeypatch.setattr(fleet, "switch_to", switch_to)


def waste_one_load(monkeypatch, url):
    """As when a network volume still shows that replica the old config.pbtxt."""
    wasted = []

    def load(connection, model, real=changeover._load):
        return real(connection, model) if wasted or connection.url != url else wasted.append(model)

    monkeypatch.setattr(changeover, "_load", load)
    monkeypatch.setattr(changeover, "_ASK_AGAIN_SECONDS", 0.2)


def test_replicas_change_in_turn_and_go_back_together(checkpoint, retrained, repo, monkeypatch):
    convert(checkpoint, repo, backend="cpu")
    with serving(repo) as first, serving(repo) as second:
        urls, seen = [first.http_url, second.grpc_url], []
        flags = [word for url in [*urls, urls[0]] for word in ("--url", url)]

        with unused_address() as down:
            message = refusal("update", repo, retrained, *flags, "--url", f"http://{down}", status=1)
        assert "1 of 3 replicas did not answer" in message and not (repo / "m/2").exists()

        # The lock is the one that a third replica would hold, which no --url names.
        with monkeypatch.context() as patch, loaded_here(served_version(repo, "m")):
            waste_one_load(patch, urls[1])
            before_each_switch(patch, lambda *_: seen.append([loaded(url) for url in urls]))
            report = json.loads(cli("update", repo, retrained, *flags, "--keep", 1, "--timeout", 60, "--json").stdout)
        assert seen == [[[1], [1]], [[2], [1]]]
        assert report["loaded"] and report["replicas"] == urls
        assert report["removed_versions"] == [] and "Version 1 stays" in str(report["notes"])

        def interrupt(url, number):
            if (url, number) == (urls[1], 1):
                raise KeyboardInterrupt

        # Left half done, the same command would go a version further back.
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            before_each_switch(patch, interrupt)
            migrate.rollback(repo, url=urls)
        assert (served_version(repo, "m").number, *map(loaded, urls)) == (2, [2], [2])

        with monkeypatch.context() as patch:
            before_each_switch(patch, lambda url, number: number == 1 and (repo / "absent").read_text())
            assert "absent" in refusal("rollback", repo, *flags, status=1)
        assert served_version(repo, "m").number == 2

        # With nothing to go back to, it names those that may differ.
        with monkeypatch.context() as patch, pytest.raises(migrate.MachineError, match="nothing was put") as raised:
            before_each_switch(patch, lambda url, number: url == urls[1] and open_version(repo, "m", 9))
            migrate.rollback(repo, to=2, url=urls)
        assert raised.value.to_dict()["not_put_back"] == urls[1:]

        # The second can't load it, and by then the first has gone.
        before_each_switch(
            monkeypatch, lambda *turn: turn == (urls[1], 1) and (first.stop(), break_model(repo / "m/1"))
        )
        with pytest.raises(migrate.MachineError) as raised:
            migrate.rollback(repo, url=urls)
        assert str(raised.value).startswith(f"Replica 2 of 2, {urls[1]}, could not change.")
        for words in "not on this replica", f"{urls[1]} serves version 2", f"{urls[0]} could NOT be put back":
            assert words in str(raised.value)
        assert f"health check of {urls[1]}" in str(raised.value)
        assert raised.value.to_dict()["not_put_back"] == [urls[0]]
        assert (served_version(repo, "m").number, loaded(urls[1])) == (2, [2])

        # A replica whose copy of the repository lags still tries the version that failed, and goes on serving.
        ahead = served_version(shutil.copytree(repo, repo.with_name("ahead")), "m")
        put_in_service(open_version(repo, "m", 1))
        with closing(Connection(urls[1])) as connection:
            changeover.switch_to(connection, ahead)
        assert second.log.read_text().count("failed to load 'm' version 1") == 2


def break_model(folder):
    (folder / "model.py").write_text("raise ImportError('not on this replica')")


def test_a_workflow_goes_back_with_its_weights_on_every_replica(repo, monkeypatch):
    convert_day_1(repo)
    with serving(repo) as first, serving(repo) as second:
        urls = first.http_url, second.http_url
        with CLICKS.called(urls[0], 1, pause=0.1) as on_first, CLICKS.called(urls[1], 1, pause=0.1) as on_second:

            def fail_the_second(url, number):
                if (url, number) == (urls[1], 2):
                    on_first(2)
                    on_second(1)
                    break_model(repo / "clicks_direct/2")

            before_each_switch(monkeypatch, fail_the_second)
            with pytest.raises(migrate.MachineError, match=r"(?s)Replica 2 of 2.*not on this replica") as raised:
                update_to(2, repo, url=urls)
            assert "NOT" not in str(raised.value)
            on_first(1)
            on_second(1)
        assert [loaded(url, "clicks_nvt") for url in urls] == [[1, 999999]] * 2
