"""The hit rate and the cost of --hot-keys, with half the rows on the GPU and keys from a power law of exponent 1.05."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import SLOTS, WIDTH, describe, measure, write_dlrm

from migrate.common.arrays import Array

_EXPONENT, _FILES, _LATER_KEYS = 1.05, 10, 2_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--lookups-a-row", type=int, default=20)
    given, rng = parser.parse_args(), np.random.default_rng(0)
    rows, shape = given.rows, (given.rows * given.lookups_a_row // (_FILES * SLOTS), SLOTS)
    by_rank, chances = rng.permutation(rows), np.cumsum(np.arange(1, rows + 1) ** -_EXPONENT)

    def draw(count: int) -> Array:
        return by_rank[rng.permutation(np.searchsorted(chances, np.sort(rng.random(count)) * chances[-1]))]

    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = write_dlrm(Path(scratch, "checkpoint"), rows, sparse_vectors=True)
        (sample := Path(scratch, "sample")).mkdir()
        for number in range(_FILES):
            np.savez(sample / f"{number}.npz", keys=draw(shape[0] * SLOTS).reshape(shape))
        convert = [sys.executable, "-m", "migrate", "convert", checkpoint, "--tables", "reference", "--engine", "skip"]
        convert += ["--gpu-memory", str(4 * rows + rows // 2 * 4 * WIDTH), "-o"]
        describe("convert", measure([*convert, Path(scratch, "plain")]))
        describe("convert --hot-keys", measure([*convert, repository := Path(scratch, "hot"), "--hot-keys", sample]))

        (entry,) = json.loads((repository / "ps.json").read_text())["models"]
        (on_gpu,), later = entry["gpu_rows_per_table"], draw(_LATER_KEYS)
        hot = np.fromfile(repository / entry["hot_key_files"][0], "<i8")[:on_gpu]
        first = np.fromfile(Path(entry["sparse_files"][0], "key"), "<i8")[:on_gpu]
    print(f"{on_gpu / rows:.0%} of the rows answer {np.isin(later, hot).mean():.1%} of later lookups")
    print(f"The file's first rows answer {np.isin(later, first).mean():.1%}")
    print(f"The best choice answers {chances[on_gpu - 1] / chances[-1]:.1%}")


if __name__ == "__main__":
    main()
