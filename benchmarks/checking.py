"""What it costs to check a table: once as it is loaded, and around each lookup of a full-size DLRM at batch 1024."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import BOTTOM, SLOTS, write_dlrm

import migrate
from migrate.repository.versions import open_version
from migrate.runners.cpu import CpuRunner
from migrate.tables.file_watch import FileWatch
from migrate.tables.store import file_store

_BATCH, _ROWS = 1024, 1_000_000


def seconds(work: Callable[..., object], *arguments: object) -> float:
    """Of the processor, on all threads, which other work on the machine disturbs least."""
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    rounds, rng = parser.parse_args().rounds, np.random.default_rng(0)

    def request() -> dict[str, object]:
        return {"dense": rng.random((_BATCH, BOTTOM[0]), np.float32), "keys": rng.integers(0, _ROWS, (_BATCH, SLOTS))}

    with tempfile.TemporaryDirectory() as scratch:
        checkpoint, runners = write_dlrm(Path(scratch, "checkpoint"), _ROWS), {}
        for mode in "copy", "reference":
            converted = migrate.convert(checkpoint, Path(scratch, mode), backend="cpu", tables=mode)
            store = file_store(open_version(converted.repository))
            print(f"--tables {mode}: {1e3 * min(seconds(store.check_files) for _ in range(5)):.0f} ms at a load")
            runners[mode] = CpuRunner(store.version, store)
            runners[mode].prepare_to_serve()

        ratios: dict[str, list[float]] = {mode: [] for mode in runners}
        for _ in range(rounds):
            with patch.object(FileWatch, "_check", lambda *given: None):
                unchecked = seconds(runners["copy"].predict, request())
            for mode, runner in runners.items():
                ratios[mode].append(seconds(runner.predict, request()) / unchecked)
    for mode, each in ratios.items():
        print(f"--tables {mode}: prediction takes {np.median(each):.3f}x as long as with no checks")


if __name__ == "__main__":
    main()
