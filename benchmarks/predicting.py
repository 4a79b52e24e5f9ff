"""migrate.load on a full-size DLRM at batch 1024, beside its two MLPs alone in ONNX Runtime."""

import argparse
import os
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
from harness import BOTTOM, SLOTS, TOP, write_dlrm
from onnx import TensorProto, helper, numpy_helper
from turns import Side, compare

import migrate

_BATCH, _ROWS = 1024, 260_000


def mlps_alone(rng: np.random.Generator) -> Side:
    nodes, weights, inputs, outputs, feeds = [], [], [], [], {}
    for name, widths in ("bottom", BOTTOM), ("top", TOP):
        inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", widths[0]]))
        feeds[name], x = rng.random((_BATCH, widths[0]), np.float32), name
        for inner, outer in pairwise(widths):
            weights.append(numpy_helper.from_array(rng.normal(0, inner**-0.5, (inner, outer)).astype("f4"), f"{x}W"))
            weights.append(numpy_helper.from_array(rng.normal(0, 0.1, outer).astype("f4"), f"{x}b"))
            nodes.append(helper.make_node("Gemm", [x, f"{x}W", f"{x}b"], [f"{x}z"]))
            nodes.append(helper.make_node("Relu", [f"{x}z"], [x := f"{x}y"]))
        outputs.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", widths[-1]]))
    graph = helper.make_graph(nodes, "mlps", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda request: session.run(None, request), [feeds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    rounds, rng = parser.parse_args().rounds, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = write_dlrm(Path(scratch, "checkpoint"), _ROWS)
        repository = migrate.convert(checkpoint, Path(scratch, "repository"), backend="cpu").repository
        requests = [
            {"dense": rng.random((_BATCH, BOTTOM[0]), np.float32), "keys": rng.integers(0, _ROWS, (_BATCH, SLOTS))}
            for _ in range(50)
        ]
        with migrate.load(repository) as model:
            compare("one-hot DLRM", (model.predict, requests), mlps_alone(rng), rounds, 1.15)


if __name__ == "__main__":
    main()
