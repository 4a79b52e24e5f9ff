"""`convert --engine skip` beside `cp -r`, for a table of --gigabytes and for one a tenth as long. Takes --rows."""

import argparse
import shutil
import tempfile
from pathlib import Path

from harness import COMMAND, WIDTH, Cost, describe, measure_copy, typical, write_dlrm


def side_by_side(scratch: Path, gigabytes: float, rounds: int, rows: str) -> tuple[Cost, Cost]:
    checkpoint, output = write_dlrm(scratch / "checkpoint", int(gigabytes * 1e9) // (4 * WIDTH)), scratch / "output"
    copies, conversions = list[Cost](), list[Cost]()
    for _ in range(rounds):
        copies.append(measure_copy(["cp", "-r", checkpoint, output]))
        shutil.rmtree(output)
        conversions.append(
            measure_copy([*COMMAND, "convert", checkpoint, "-o", output, "--engine", "skip", "--rows", rows])
        )
        shutil.rmtree(output)
    shutil.rmtree(checkpoint)
    describe(f"cp -r, {gigabytes:g} GB", typical(copies))
    describe(f"convert --rows {rows}, {gigabytes:g} GB", typical(conversions))
    return typical(copies), typical(conversions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", choices=("fp32", "fp16", "int8"), default="fp32")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        _, small = side_by_side(Path(scratch), arguments.gigabytes / 10, arguments.rounds, arguments.rows)
        copy, large = side_by_side(Path(scratch), arguments.gigabytes, arguments.rounds, arguments.rows)
    print(f"convert takes {large.seconds / copy.seconds:.2f}x the time of cp (target: 1.5x at most)")
    print(f"10x the rows take {large.seconds / small.seconds:.1f}x the time (target: 11x at most)")


if __name__ == "__main__":
    main()
