"""What the counters on /metrics cost: each model on a real Triton, in turn with a copy that counts nothing."""

import argparse
import json
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
from bags import BAGS, write_network
from harness import BOTTOM, SLOTS, write_dlrm, write_vectors

import migrate
from migrate.common.arrays import Tensors, take_rows
from migrate.sources.old_repository.standalone import step_operations as do
from migrate.sources.old_repository.standalone.compiled_step import values_of
from migrate.sources.old_repository.workflow.indexes import Index
from migrate.sources.old_repository.workflow.program import Operand, Program
from migrate.sources.old_repository.workflow.step import write_step_code
from migrate.triton.client import Connection
from migrate.triton.config import read_config, write_config

_ROWS, _BATCH, _REQUESTS = 500_000, 1024, 16
_CATS, _CONTS = [f"C{number + 1}" for number in range(SLOTS)], [f"I{number + 1}" for number in range(BOTTOM[0])]
_NO_CUSTOM_METRICS = """
import real_model
import triton_python_backend_utils as triton

class TritonPythonModel(real_model.TritonPythonModel):
    def initialize(self, args):
        del triton.MetricFamily
        super().initialize(args)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="Of a second each.")
    rounds, rng = parser.parse_args().rounds, np.random.default_rng(0)

    def keys(columns: int) -> np.typing.NDArray[np.int64]:
        """A tenth are padding, and a tenth of the others unknown."""
        shape = _REQUESTS * _BATCH, columns
        return np.where(rng.random(shape) < 0.1, -1, rng.integers(0, _ROWS * 10 // 9, shape))

    dense = rng.random((_REQUESTS * _BATCH, BOTTOM[0]), np.float32)
    raw = np.split(keys(len(_CATS + _CONTS)), len(_CATS + _CONTS), axis=1)
    traffic: dict[str, Tensors] = {
        "dlrm": {"dense": dense, "keys": keys(SLOTS)},
        "bags": {"keys": keys(sum(BAGS))},
        "workflow": dict(zip(_CATS + _CONTS, raw, strict=True)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        repository = _write_models(Path(scratch), rng)
        with (
            migrate.serve(repository, http_port=0, grpc_port=0, metrics_port=0) as server,
            closing(Connection(server.grpc_url)) as connection,
        ):
            for name, inputs in traffic.items():
                connection.call("load_model", _uncounted_copy(repository / name))
                for batch in 1, _BATCH:
                    requests = [take_rows(inputs, at * _BATCH, at * _BATCH + batch) for at in range(_REQUESTS)]
                    _compare(f"{name}, batch {batch}", connection, name, requests, rounds)


def _compare(label: str, connection: Connection, name: str, requests: list[Tensors], rounds: int) -> None:
    """Triton's own time in each model. A round lasts a second, so it includes one sending of the counters."""
    names, encoded, means = [name, f"{name}_uncounted"], list(map(connection.encode, requests)), []
    for _ in range(rounds + 1):
        before, end, sent = _nanoseconds(connection, names), time.monotonic() + 1, 0
        while time.monotonic() < end or sent % 2:
            # The first of two leaves the request in the processor's cache.
            for each in names[:: 1 if sent % 2 else -1]:
                connection.call("infer", each, encoded[sent % len(encoded)])
            sent += 1
        means.append((_nanoseconds(connection, names) - before) / sent / 1e6)
    counted, uncounted = np.transpose(means[1:])
    low, ratio, high = np.percentile(counted / uncounted, [25, 50, 75])
    print(
        f"{label:22} {np.median(counted):7.3f} ms beside {np.median(uncounted):7.3f} ms: {ratio:.3f}x "
        f"(quartiles {low:.3f} and {high:.3f}; target: 1.02x at most)",
        flush=True,
    )


def _nanoseconds(connection: Connection, names: list[str]) -> np.typing.NDArray[np.int64]:
    found = (connection.call("get_inference_statistics", name)["model_stats"][0]["inference_stats"] for name in names)
    return np.array([sum(int(each[part].get("ns", 0)) for part in each if "compute" in part) for each in found])


def _write_models(scratch: Path, rng: np.random.Generator) -> Path:
    (table := scratch / "bags" / "bags0_sparse_1.model").mkdir(parents=True)
    write_network(table.parent, rng)
    write_vectors(table / "emb_vector", _ROWS, rng)
    rng.permutation(_ROWS).astype("<i8").tofile(table / "key")
    for checkpoint in table.parent, write_dlrm(scratch / "dlrm", _ROWS):
        migrate.convert(checkpoint, scratch / "repository", name=checkpoint.name, backend="cpu")
    _write_step(scratch / "repository" / "workflow")
    return scratch / "repository"


def _write_step(folder: Path) -> None:
    """What Merlin's Criteo workflow compiles to, without the NVTabular that would fit it."""
    (version := folder / "1").mkdir(parents=True)
    program, cats, conts = Program(version), [], []
    index = Index(program, [pa.array(np.arange(_ROWS))], np.arange(_ROWS) + 3, "")
    for name in _CATS:
        found, nulls = index.find([Operand(values_of(name), "int64")]), program.add(do.is_null, values_of(name))
        program.encoded.append((name, found := program.add(do.replace, found, nulls, value=1)))
        cats.append([program.add(do.or_else, found, first=2), None])
    for name in _CONTS:
        clipped = program.add(do.clip, program.add(do.fill, values_of(name), value=0), bound=0, upper=False, widen=True)
        conts.append([program.add(do.scale, clipped, minus=1.0, over=2.0), None])
    settings = {
        "kind": "compiled",
        "inputs": [{"name": n, "tensor": n, "dtype": "int64", "trained_dtype": "int64"} for n in _CATS + _CONTS],
        "program": {"instructions": program.instructions, "cats": cats, "conts": conts, "encoded": program.encoded},
        **{"cats": _CATS, "slot_columns": list(range(SLOTS)), "slot_sizes": [_ROWS + 3] * SLOTS},
        **{"slots_per_table": [SLOTS], "dense_width": len(_CONTS), "key_dtype": "int64"},
    }
    (version / "step.json").write_text(json.dumps(settings))
    write_step_code(version)
    tensors = [("input", name, "INT64") for name in _CATS + _CONTS]
    tensors += [("output", "DES", "FP32"), ("output", "CATCOLUMN", "INT64"), ("output", "ROWINDEX", "INT32")]
    listed = (f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: [-1, -1] }}' for role, name, kind in tensors)
    (folder / "config.pbtxt").write_text(f'backend: "python" instance_group {{ kind: KIND_CPU }} {" ".join(listed)}')


def _uncounted_copy(folder: Path) -> str:
    """It finds no custom metrics in Triton. Its tables are the same files, and so the same pages."""
    copy = Path(
        shutil.copytree(folder, f"{folder}_uncounted", copy_function=lambda old, new: Path(new).symlink_to(old))
    )
    (copy / "1/model.py").rename(copy / "1/real_model.py")
    (copy / "1/model.py").write_text(_NO_CUSTOM_METRICS)
    config = read_config(folder / "config.pbtxt")
    config.name = copy.name
    (copy / "config.pbtxt").unlink()
    write_config(copy / "config.pbtxt", config)
    return copy.name


if __name__ == "__main__":
    main()
