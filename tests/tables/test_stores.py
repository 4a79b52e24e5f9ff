"""Which store a runner reads is its argument, and no business of the process's environment."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import migrate
from migrate.runners.cpu import CpuRunner
from tests.support.converting import convert, requests
from tests.tables.redis.clusters import clear_environment, configure, unused_address


def test_conversions_in_threads_leave_later_checks_with_redis(checkpoint, tmp_path, monkeypatch):
    clear_environment(monkeypatch)
    both_checking, predict, before, seen = Barrier(2, timeout=60), CpuRunner.predict, dict(os.environ), []

    def overlapping(runner, inputs):
        both_checking.wait()
        seen.append(dict(os.environ))
        return predict(runner, inputs)

    with unused_address() as address:
        with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
            patch.setattr(CpuRunner, "predict", overlapping)
            list(pool.map(lambda name: convert(checkpoint, tmp_path / name, backend="cpu", redis=address), "ab"))
        assert seen and all(environment == before for environment in (*seen, dict(os.environ)))
        configure(tmp_path / "a", timeout_ms=50)
        with pytest.raises(migrate.MachineError, match="Redis"):
            migrate.predict(tmp_path / "a", requests())
        monkeypatch.setenv("HPS_TABLES_FROM_FILES", "1")
        assert migrate.verify(tmp_path / "a").passed
