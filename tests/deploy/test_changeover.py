"""update and rollback under load, on real Triton."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import migrate
from migrate.deploy import writer
from migrate.triton.client import Connection
from tests.support.cases import assert_same
from tests.support.converting import answers, convert, requests
from tests.support.killing import after_each_kill
from tests.support.triton import serving


def ask(url):
    with closing(Connection(url)) as connection:
        return connection.infer("m", requests(), ["label"])


def test_32_clients_through_an_update_and_a_rollback(checkpoint, retrained, repo):
    convert(checkpoint, repo, backend="cpu")
    inputs = requests(64)
    expected = {number: answers(folder, inputs)["label"] for number, folder in enumerate([checkpoint, retrained], 1)}
    done = threading.Event()

    def client(number):
        rows, seen = slice(2 * number, 2 * number + 2), Counter()
        with closing(Connection(server.grpc_url)) as connection:
            for _ in range(20_000):
                found = connection.infer("m", {name: array[rows] for name, array in inputs.items()}, ["label"])["label"]
                (version,) = [n for n, right in expected.items() if np.allclose(found, right[rows], rtol=0, atol=1e-6)]
                seen[version] += 1
                if done.wait(0.01):
                    break
        return seen

    with serving(repo) as server, ThreadPoolExecutor(32) as pool:
        clients = [pool.submit(client, number) for number in range(32)]
        try:
            assert migrate.update(repo, retrained, url=server.http_url).loaded
            assert_same(ask(server.http_url), answers(retrained, requests()))
            assert migrate.rollback(repo, url=server.grpc_url).loaded
            assert_same(ask(server.http_url), answers(checkpoint, requests()))
            assert migrate.update(repo, retrained, url=server.http_url, keep=1).removed_versions == (1, 2)
        finally:
            done.set()
        assert set(sum((each.result() for each in clients), Counter())) == {1, 2}


def test_a_version_that_triton_cannot_load_leaves_the_old_one_serving(checkpoint, retrained, repo, monkeypatch):
    convert(checkpoint, repo, backend="cpu")
    monkeypatch.setattr(writer, "_PYTHON_MODEL", "raise ImportError('not in this image')")
    with serving(repo) as server:
        with pytest.raises(migrate.MachineError, match=r"(?s)not in this image.*goes on serving version 1"):
            migrate.update(repo, retrained, url=server.http_url, keep=1)
        assert_same(ask(server.http_url), answers(checkpoint, requests()))
    assert migrate.verify(repo).version == 1


def test_a_restart_after_a_kill_just_before_the_switch_serves_the_old_version(checkpoint, retrained, tmp_path):
    convert(checkpoint, repo := tmp_path / "killed/repo", backend="cpu")
    assert any((repo / "m/2").exists() for _ in after_each_kill(repo.parent, "update", repo, retrained))
    with serving(repo) as server:
        assert server.served_versions == {"m": 1}
        assert_same(ask(server.grpc_url), answers(checkpoint, requests()))
