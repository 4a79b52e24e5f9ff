"""`convert --lookup embedded` on 260,000 x 128, beside hugectr2onnx where an interpreter that has it is given."""

import argparse
import tempfile
from pathlib import Path

from harness import COMMAND, TABLE, Cost, describe, measure, typical, write_dlrm

_THEIR_CALL = """
import sys, hugectr2onnx
output, graph, dense, table = sys.argv[1:]
hugectr2onnx.converter.convert(output, graph, dense, convert_embedding=True, sparse_models=[table])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hugectr2onnx-python", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    ours, theirs = list[Cost](), list[Cost]()
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = write_dlrm(Path(scratch, "checkpoint"), 260_000)
        files = [checkpoint / name for name in ("dlrm.json", "dlrm_dense_1.model", TABLE)]
        for number in range(arguments.rounds):
            options = ["--lookup", "embedded", "--engine", "skip"]
            ours.append(measure([*COMMAND, "convert", checkpoint, "-o", Path(scratch, str(number)), *options]))
            if python := arguments.hugectr2onnx_python:
                theirs.append(measure([python, "-c", _THEIR_CALL, Path(scratch, "theirs.onnx"), *files]))
    describe("convert --lookup embedded, with its check", our := typical(ours))
    if theirs:
        describe("hugectr2onnx", their := typical(theirs))
        print(f"convert is {their.seconds / our.seconds:.1f}x as fast (target: 8x)")
        print(f"and needs {our.peak_resident / their.peak_resident:.2f} of the resident memory (target: 0.25)")


if __name__ == "__main__":
    main()
