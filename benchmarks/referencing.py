"""`convert --tables reference` on Criteo Terabyte's row count, beside reading the key file once."""

import argparse
import tempfile
from pathlib import Path

from harness import COMMAND, TABLE, describe, measure, write_dlrm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=188_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = write_dlrm(Path(scratch, "checkpoint"), rows, sparse_vectors=True)
        reading = measure(["cat", checkpoint / TABLE / "key"])
        options = ["--engine", "skip", "--tables", "reference"]
        converting = measure([*COMMAND, "convert", checkpoint, "-o", Path(scratch, "repository"), *options])
    describe("reading the key file", reading)
    describe(f"convert, {rows:,} rows", converting)
    print(f"convert takes {converting.seconds / reading.seconds:.0f}x the time (target: under 60 s and 4 GB)")


if __name__ == "__main__":
    main()
