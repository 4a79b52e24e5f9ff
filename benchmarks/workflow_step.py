"""The compiled workflow step beside NVTabular's `transform`, on Criteo's 39 columns, and loading a large vocabulary.

python benchmarks/workflow_step.py --nvtabular-python ENVIRONMENT/bin/python
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import SLOTS, write_dlrm

import migrate
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.standalone.old_protocol import Array

CATS, CONTS = [f"C{number + 1}" for number in range(SLOTS)], [f"I{number + 1}" for number in range(13)]
ROWS, TRAINING_ROWS, CATEGORIES, ROUNDS = 64, 20_000, 10_000_000, 5

# It fits and saves the workflow, then times one request for each line that it reads.
_NVTABULAR = """
import sys, time
import dask, numpy, pandas, nvtabular as nvt
dask.config.set(scheduler="synchronous")
training, request = pandas.read_parquet("training.parquet"), pandas.read_parquet("request.parquet")
cats, conts = ([name for name in training if name[0] == letter] for letter in "CI")
dense = conts >> nvt.ops.FillMissing() >> nvt.ops.Clip(min_value=0) >> nvt.ops.Normalize()
workflow = nvt.Workflow((cats >> nvt.ops.Categorify(max_size=10_000_000)) + dense)
workflow.fit(nvt.Dataset(training, cpu=True))
workflow.save("old/dlrm_nvt/1/workflow")
takes_frames = int(nvt.__version__.split(".")[0]) >= 23 and not nvt.__version__.startswith("23.02")

def transform():
    if takes_frames:
        return workflow.transform(request)
    return workflow.transform(nvt.Dataset(request, cpu=True)).to_ddf().compute()

numpy.savez("transformed.npz", ids=transform()[cats], dense=transform()[conts])
print(nvt.__version__, flush=True)
for line in sys.stdin:
    started = time.perf_counter()
    transform()
    print(time.perf_counter() - started, flush=True)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvtabular-python", type=Path, required=True)
    command = [str(parser.parse_args().nvtabular_python.absolute()), "-W", "ignore", "-c", _NVTABULAR]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        request = _write_data(folder)
        with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
            assert other.stdin and other.stdout
            if not (release := other.stdout.readline().strip()):
                raise SystemExit("NVTabular failed")
            _write_old_repository(folder / "old")
            step = CompiledStep(_convert(folder, "small"))
            _check(step, request, folder)
            theirs, ours = [], []
            for _ in range(9):
                print(file=other.stdin, flush=True)
                theirs.append(float(other.stdout.readline()))
                ours.append(_seconds(step, [request]))
        slow, fast = statistics.median(theirs), statistics.median(ours)
        print(f"{ROWS} rows: NVTabular {release} {slow * 1e3:.1f} ms, compiled {fast * 1e3:.2f} ms")
        print(f"  {slow / fast:.0f} times as fast (target: 20)")
        single = [{name: column[row : row + 1] for name, column in request.items()} for row in range(ROWS)]
        together, apart = _seconds(step, single), sum(_seconds(step, [each]) for each in single)
        print(f"{ROWS} requests of a row: {together * 1e3:.1f} ms as one batch, {apart * 1e3:.1f} ms one by one")
        _load_large_vocabulary(folder, request)


def _write_data(folder: Path) -> dict[str, Array]:
    rng, rows = np.random.default_rng(0), TRAINING_ROWS + ROWS
    columns = {name: (rng.zipf(1.2, rows) * 2654435761).astype(np.int32) for name in CATS}
    columns |= {name: rng.integers(-2, 500, rows, np.int32) for name in CONTS}
    pq.write_table(pa.table(columns).slice(ROWS), folder / "training.parquet")
    pq.write_table(pa.table(columns).slice(0, ROWS), folder / "request.parquet")
    return {name: column[:ROWS, None] for name, column in columns.items()}


def _write_old_repository(old: Path) -> None:
    def tensors(role: str, types: dict[str, str]) -> str:
        return " ".join(f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: -1 }}' for name, kind in types.items())

    between = {"DES": "FP32", "CATCOLUMN": "INT64", "ROWINDEX": "INT32"}
    write_dlrm(old / "dlrm/1", 1000)
    model = f'backend: "hugectr" {tensors("input", between)} {tensors("output", {"OUTPUT0": "FP32"})}'
    step = f'backend: "python" {tensors("input", dict.fromkeys(CATS + CONTS, "INT32"))} {tensors("output", between)}'
    for name, config in {"dlrm": model, "dlrm_nvt": step}.items():
        (old / name / "config.pbtxt").write_text(f'name: "{name}" max_batch_size: {ROWS} {config}')
    (old / "dlrm_nvt/1/workflow/column_types.json").write_text(json.dumps({"cats": CATS, "conts": CONTS}))


def _convert(folder: Path, name: str) -> Path:
    if problems := migrate.convert(folder / "old", folder / name, backend="cpu").problems:
        raise SystemExit(problems[0])
    return folder / name / "dlrm_nvt/1"


def _check(step: CompiledStep, request: dict[str, Array], folder: Path) -> None:
    reply, expected = step.transform(request), np.load(folder / "transformed.npz")
    keys = expected["ids"] + np.cumsum([0, *step.settings["slot_sizes"][:-1]])
    np.testing.assert_array_equal(reply["CATCOLUMN"], keys.reshape(1, -1))
    np.testing.assert_array_equal(reply["DES"], expected["dense"].astype(np.float32).reshape(1, -1))


def _seconds(step: CompiledStep, requests: list[dict[str, Array]]) -> float:
    started = time.perf_counter()
    for _ in range(ROUNDS):
        step.transform_all(requests)
    return (time.perf_counter() - started) / ROUNDS


def _load_large_vocabulary(folder: Path, request: dict[str, Array]) -> None:
    values = np.random.default_rng(0).permutation(CATEGORIES) * 200 - 10**9
    pq.write_table(pa.table({"C1": values}), folder / "old/dlrm_nvt/1/workflow/categories/unique.C1.parquet")
    shutil.rmtree(folder / "small")
    started = time.perf_counter()
    version = _convert(folder, "large")
    print(f"{CATEGORIES:,} categories: convert {time.perf_counter() - started:.1f} s")
    request = request | {"C1": values[:ROWS, None].astype(np.int32)}
    before, started = _anonymous_bytes(), time.perf_counter()
    steps = [CompiledStep(version) for _ in range(8)]
    for step in steps:
        step.transform(request)
    each, own = (time.perf_counter() - started) / len(steps), (_anonymous_bytes() - before) / len(steps)
    mapped = sum(path.stat().st_size for path in version.glob("arrays/*"))
    print(f"  loading and a first request {each * 1e3:.0f} ms (target: under 1 s)")
    print(f"  {own / 1e6:.1f} MB for each instance, beside {mapped / 1e6:.0f} MB of arrays that they share")


def _anonymous_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    main()
