"""The CPU runner on a full-size DLRM at batch 1024, beside its two MLPs alone in ONNX Runtime."""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
from harness import BOTTOM, SLOTS, TOP, write_dlrm
from onnx import TensorProto, helper, numpy_helper

import migrate
from migrate.repository.versions import open_version
from migrate.runners.base import conforming
from migrate.runners.cpu import CpuRunner
from migrate.tables.store import file_store

_BATCH, _ROWS = 1024, 260_000
_REST_SECONDS = 0.1


def mlps_alone(rng: np.random.Generator) -> Callable[[], object]:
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
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds, rng = parser.parse_args().rounds, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = write_dlrm(Path(scratch, "checkpoint"), _ROWS)
        version = open_version(migrate.convert(checkpoint, Path(scratch, "repository"), engine="skip").repository)
        runner = CpuRunner(version, file_store(version))
        runner.prepare_to_serve()

        def predict() -> object:
            dense, keys = rng.random((_BATCH, BOTTOM[0]), np.float32), rng.integers(0, _ROWS, (_BATCH, SLOTS))
            return runner.predict(conforming({"dense": dense, "keys": keys}, version.manifest))

        contenders = {"the MLPs alone": mlps_alone(rng), "predict": predict}
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, run in contenders.items():
                time.sleep(_REST_SECONDS)  # Lets the other's threads stop spinning.
                for _ in range(10):
                    started = time.perf_counter()
                    run()
                    times[name].append(time.perf_counter() - started)
    limit, ours = (float(np.median(each)) for each in times.values())
    print(
        f"the MLPs alone {1e3 * limit:.1f} ms, predict {1e3 * ours:.1f} ms: {ours / limit:.2f}x (target: 1.2x at most)"
    )


if __name__ == "__main__":
    main()
