"""Time the plugin's index and gather on the host, beside numpy.take with the rows already known.

python benchmarks/store.py
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PLUGINS = Path(__file__).resolve().parents[1] / "plugins"
BATCH = 1024 * 26  # one full DLRM batch
POWER_LAW_EXPONENT = 1.05


def build_library(folder: str) -> ctypes.CDLL:
    configure = ["cmake", "-S", str(PLUGINS), "-B", folder, "-DHPS_CUDA=OFF", "-DHPS_BENCHMARK=ON"]
    for command in (configure, ["cmake", "--build", folder, "--target", "hps_benchmark"]):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    library = ctypes.CDLL(f"{folder}/libhps_benchmark.so")
    pointer, count, small = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint32
    library.build_index.argtypes = [pointer, count, small]
    library.build_index.restype = pointer
    library.free_index.argtypes = [pointer]
    library.gather.argtypes = [pointer, pointer, count, small, pointer, count, pointer, ctypes.c_bool]
    return library


def build_index(library: ctypes.CDLL, keys: NDArray[np.int64], threads: int) -> int:
    index: int | None = library.build_index(keys.ctypes.data, len(keys), threads)
    if index is None:
        raise MemoryError("the index does not fit")
    return index


def best_seconds(rounds: int, *contenders: Callable[[], object]) -> list[float]:
    """They take turns, so that a busy machine slows all alike."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for place, contender in enumerate(contenders):
            start = time.perf_counter()
            contender()
            best[place] = min(best[place], time.perf_counter() - start)
    return best


def power_law_rows(random: np.random.Generator, rows: int, shape: tuple[int, int]) -> NDArray[np.int64]:
    weights = np.arange(1, rows + 1) ** -POWER_LAW_EXPONENT
    return random.choice(random.permutation(rows), shape, p=weights / weights.sum())


def time_index(library: ctypes.CDLL, keys: NDArray[np.int64], rounds: int) -> None:
    def build_and_free(threads: int) -> None:
        library.free_index(build_index(library, keys, threads))

    counts = sorted({1, min(len(os.sched_getaffinity(0)), 16)})
    times = best_seconds(rounds, *(partial(build_and_free, threads) for threads in counts))
    for threads, seconds in zip(counts, times, strict=True):
        print(f"index, {threads} thread(s): {len(keys) / seconds / 1e6:.0f} million keys/s")


def time_gather(
    library: ctypes.CDLL,
    index: int,
    keys: NDArray[np.int64],
    table: NDArray[np.float32],
    rows: NDArray[np.int64],
    rounds: int,
) -> str:
    asked = keys[rows]
    output = np.empty((BATCH, table.shape[1]), np.float32)

    def take() -> None:
        for batch in rows:
            # In its default mode, take fills a buffer and then copies it, which would flatter us.
            np.take(table, batch, axis=0, out=output, mode="clip")

    def gather(prefetch: bool) -> None:
        for batch in asked:
            library.gather(
                index, table.ctypes.data, *table.shape, batch.ctypes.data, BATCH, output.ctypes.data, prefetch
            )

    for prefetch in (True, False):
        output.fill(-1)
        gather(prefetch)
        np.testing.assert_array_equal(output, table[rows[-1]])
    limit, ours, plain = best_seconds(rounds, take, partial(gather, True), partial(gather, False))
    return (
        f"take {limit / rows.size * 1e9:5.1f} ns/key, store {ours / rows.size * 1e9:5.1f} ns/key, "
        f"{ours / limit:.2f}x ({plain / limit:.2f}x without prefetching)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10_000_000, help="rows in the table")
    parser.add_argument("--batches", type=int, default=100, help=f"of {BATCH} lookups, in each round")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    keys = random.integers(-(2**63), 2**63, options.keys, dtype=np.int64)
    shape = (options.batches, BATCH)
    workloads = {
        "uniform": random.integers(0, options.keys, shape),
        "power-law": power_law_rows(random, options.keys, shape),
    }
    with tempfile.TemporaryDirectory() as folder:
        library = build_library(folder)
    time_index(library, keys, options.rounds)

    index = build_index(library, keys, 1)
    for width in (16, 128):
        table = random.random((options.keys, width), np.float32)
        for name, rows in workloads.items():
            print(f"width {width:3}, {name:9}: {time_gather(library, index, keys, table, rows, options.rounds)}")
        del table
    library.free_index(index)


if __name__ == "__main__":
    main()
