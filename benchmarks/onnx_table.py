"""`convert --engine skip` beside `cp -r`, for an ONNX model whose table of --gigabytes is external data."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
from harness import COMMAND, WIDTH, Cost, describe, measure_copy, typical
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

_BLOCK_ROWS = 1 << 16


def write_export(folder: Path, rows: int) -> Path:
    """As TorchScript's exporter leaves it: the table is a file of its own, with no offset or length."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    block = rng.standard_normal((_BLOCK_ROWS, WIDTH), np.float32)
    with (folder / "table.weight").open("wb") as file:
        for start in range(0, rows, _BLOCK_ROWS):
            file.write((block[: rows - start] + np.float32(rng.standard_normal())).data)
    table = onnx.TensorProto(name="table.weight", data_type=onnx.TensorProto.FLOAT, dims=[rows, WIDTH])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value=table.name)
    head = onnx.numpy_helper.from_array(rng.standard_normal((26 * WIDTH, 1), np.float32) / 100, "head")
    nodes = [
        make_node("Gather", [table.name, "keys"], ["vectors"]),
        make_node("Flatten", ["vectors"], ["flat"]),
        make_node("MatMul", ["flat", "head"], ["score"]),
    ]
    keys = make_tensor_value_info("keys", onnx.TensorProto.INT64, ["batch", 26])
    score = make_tensor_value_info("score", onnx.TensorProto.FLOAT, ["batch", 1])
    graph = make_graph(nodes, "large", [keys], [score], [table, head])
    model = make_model(graph, opset_imports=[make_opsetid("", 17)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    copies, conversions = list[Cost](), list[Cost]()
    with tempfile.TemporaryDirectory() as scratch:
        export = write_export(Path(scratch) / "export", int(arguments.gigabytes * 1e9) // (4 * WIDTH))
        output = Path(scratch) / "output"
        for _ in range(arguments.rounds):
            copies.append(measure_copy(["cp", "-r", export, output]))
            shutil.rmtree(output)
            conversions.append(
                measure_copy([*COMMAND, "convert", export / "model.onnx", "-o", output, "--engine", "skip"])
            )
            shutil.rmtree(output)
    copy, conversion = typical(copies), typical(conversions)
    describe(f"cp -r, {arguments.gigabytes:g} GB", copy)
    describe(f"convert, {arguments.gigabytes:g} GB", conversion)
    print(f"convert takes {conversion.seconds / copy.seconds:.2f}x the time of cp (target: 1.5x at most)")
    print(f"and {conversion.peak_anonymous / 1e6:.0f} MB of anonymous memory (target: under 1 GB)")


if __name__ == "__main__":
    main()
