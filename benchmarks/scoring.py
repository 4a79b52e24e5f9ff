"""`predict` from file to file on a full-size DLRM, beside the loaded model's time for the same rows in memory."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from harness import BOTTOM, COMMAND, SLOTS, Cost, describe, measure, typical, write_dlrm

import migrate

_TABLE_ROWS, _BATCH, _TARGET, _GROWTH = 260_000, 1024, 1.25, 1.15
_DENSE, _KEYS = [f"I{n}" for n in range(BOTTOM[0])], [f"C{n}" for n in range(SLOTS)]


def write_data(folder: Path, inputs: dict[str, Any]) -> Path:
    """As one row group, which is the hardest to stream."""
    folder.mkdir()
    rows = len(inputs["keys"])
    table = pa.table([*inputs["dense"].T, *inputs["keys"].T, np.arange(rows) + 2**60], [*_DENSE, *_KEYS, "id"])
    pq.write_table(table, folder / "data.parquet", row_group_size=rows)
    pyarrow.csv.write_csv(table, folder / "data.csv")
    roles = {"conts": _DENSE, "cats": _KEYS}
    places = {role: [{"col_name": n, "index": table.column_names.index(n)} for n in roles[role]] for role in roles}
    (folder / "_metadata.json").write_text(json.dumps(places))
    return folder


def model_alone(model: migrate.LoadedModel, inputs: dict[str, Any]) -> tuple[Cost, Any]:
    started, used = time.perf_counter(), time.process_time()
    starts = range(0, len(inputs["keys"]), _BATCH)
    scores = [model.predict({name: array[at : at + _BATCH] for name, array in inputs.items()}) for at in starts]
    cost = Cost(time.perf_counter() - started, 0, 0, time.process_time() - used)
    return cost, np.concatenate([each["label"][:, 0] for each in scores])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    rows, few = arguments.rows, arguments.rows // 4
    inputs: dict[str, Any] = {
        "dense": rng.random((rows, BOTTOM[0]), np.float32),
        "keys": rng.integers(0, _TABLE_ROWS, (rows, SLOTS)),
    }
    readers = {"parquet": pq.read_table, "csv": pyarrow.csv.read_csv}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        checkpoint = write_dlrm(scratch / "checkpoint", _TABLE_ROWS)
        repository = migrate.convert(checkpoint, scratch / "repository", backend="cpu").repository
        large = write_data(scratch / "large", inputs)
        small = write_data(scratch / "small", {name: array[:few] for name, array in inputs.items()})

        def score(folder: Path, kind: str) -> Cost:
            files = ["--input", folder / f"data.{kind}", "-o", scratch / f"scores.{kind}"]
            return measure([*COMMAND, "predict", repository, *files, "--keep-columns", "id"])

        alone, costs = [], {kind: list[Cost]() for kind in readers}
        with migrate.load(repository) as model:
            for _ in range(arguments.rounds):
                cost, right = model_alone(model, inputs)
                alone.append(cost)
                for kind, read in readers.items():
                    costs[kind].append(score(large, kind))
                    written = read(scratch / f"scores.{kind}")
                    np.testing.assert_allclose(written["label"].to_numpy(), right, atol=1e-6)
                    np.testing.assert_array_equal(written["id"].to_numpy(), np.arange(rows) + 2**60)
        base = typical(alone)
        print(
            f"{f'the model alone, {rows:,} rows':44} {base.seconds:7.2f} s {base.processor_seconds:7.2f} s of processor"
        )
        for kind in readers:
            whole, part = typical(costs[kind]), score(small, kind)
            describe(f"{kind} to {kind}, {rows:,} rows", whole)
            describe(f"{kind} to {kind}, {few:,} rows", part)
            print(
                f"  {whole.seconds / base.seconds:.2f}x the model's time (target {_TARGET}x), and "
                f"{whole.processor_seconds / base.processor_seconds:.2f}x in processor time. Four times the rows take "
                f"{whole.peak_anonymous / part.peak_anonymous:.2f}x the memory (target {_GROWTH}x)."
            )


if __name__ == "__main__":
    main()
