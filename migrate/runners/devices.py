"""Picks the runner that --device and --url ask for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal

from migrate.common.working_copies import fetch
from migrate.errors import InputError
from migrate.repository.versions import Version
from migrate.runners.base import Runner
from migrate.tables.store import store_to_read

Device = Literal["cpu", "gpu"]


@contextmanager
def open_runner(
    version: Version, device: Device = "cpu", url: str | None = None, *, allow_changes: bool = False
) -> Iterator[Runner]:
    runner: Runner
    if device not in ("cpu", "gpu"):
        raise InputError(f"--device should be cpu or gpu, not {device!r}.")
    if url is not None and device == "gpu":
        raise InputError("Give --url or --device gpu, not both: a server chooses its own device.")
    if url is not None:
        from migrate.runners.triton import TritonRunner

        runner = TritonRunner(version, url)
    elif device == "gpu":
        from migrate.runners.gpu import open_published_engine

        fetch(version.folder)
        runner = open_published_engine(version, store_to_read(version))
    else:
        from migrate.runners.cpu import CpuRunner

        store = store_to_read(version)
        store.allows_changes = allow_changes
        runner = CpuRunner(version, store)
    with closing(runner):
        yield runner
