"""Fits an NVTabular workflow and trains a small model on two days of made-up clicks, and exports both days.

It needs NVTabular 23.04 and not hps-migrate. Run it with `python sample_models/make_ensemble.py`.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import nvtabular as nvt  # type: ignore[import-not-found]
import pandas as pd  # type: ignore[import-not-found, import-untyped, unused-ignore]
from numpy.typing import NDArray

Array = NDArray[Any]
CATS, CONTS = ["user", "item", "site"], ["age", "price"]
TYPES = {"user": "INT64", "item": "INT64", "site": "STRING", "age": "INT32", "price": "FP32"}
OLD_INPUTS = {"DES": "FP32", "CATCOLUMN": "INT64", "ROWINDEX": "INT32"}
WIDTH = 4
GRAPH = [
    {
        "type": "Data",
        "label": {"top": "label", "label_dim": 1},
        "dense": {"top": "dense", "dense_dim": len(CONTS)},
        "sparse": [{"top": "keys", "slot_num": len(CATS), "nnz_per_slot": [1] * len(CATS), "is_fixed_length": True}],
    },
    {
        "type": "LocalizedSlotSparseEmbeddingHash",
        "bottom": "keys",
        "top": "vectors",
        "sparse_embedding_hparam": {"embedding_vec_size": WIDTH, "combiner": "sum"},
    },
    {"type": "Reshape", "bottom": "vectors", "top": "flat", "leading_dim": WIDTH * len(CATS)},
    {"type": "Concat", "bottom": ["flat", "dense"], "top": "features"},
    {"type": "InnerProduct", "bottom": "features", "top": "logit", "fc_param": {"num_output": 1}},
    {"type": "BinaryCrossEntropyLoss", "bottom": ["logit", "label"], "top": "loss"},
]


def clicks(day: int, rows: int, seed: int) -> Any:
    """Tastes stay. Who and what is frequent changes by the day, and so do the ids that Categorify gives."""
    tastes, today, rng = (np.random.default_rng(each) for each in ([0], [day], [day, seed]))
    price = rng.gamma(2, 10, rows)
    columns: dict[str, Array] = {"age": rng.integers(18, 80, rows).astype(np.int32)}
    logit = (20 - price) / 20
    for name, count in ("user", 40 + 10 * day), ("item", 20 + 5 * day), ("site", 6):
        shares = today.permutation(np.arange(1.0, count + 1))
        chosen = rng.choice(count, rows, p=shares / shares.sum())
        logit += tastes.normal(0, 1.5, 100)[chosen]
        columns[name] = np.char.add("site-", chosen.astype(str)) if name == "site" else 1000 + 7 * chosen
    columns["price"] = np.where(rng.random(rows) < 0.05, np.nan, price).astype(np.float32)
    columns["label"] = (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.float32)
    return pd.DataFrame(columns)


class Model:
    def __init__(self, sizes: list[int]) -> None:
        rng = np.random.default_rng(0)
        self.sizes, self.offsets = sizes, np.cumsum([0, *sizes[:-1]])
        self.table = rng.normal(0, 0.1, (sum(sizes), WIDTH))
        self.weights = rng.normal(0, 0.5, WIDTH * len(CATS) + len(CONTS) + 1)

    def forward(self, transformed: Any) -> tuple[Array, Array, Array]:
        keys = transformed[CATS].to_numpy() + self.offsets
        vectors = self.table[keys].reshape(len(keys), -1)
        features = np.hstack([vectors, transformed[CONTS].to_numpy(), np.ones((len(keys), 1))])
        return keys, features, 1 / (1 + np.exp(-features @ self.weights))

    def fit(self, transformed: Any, labels: Array) -> None:
        for _ in range(300):
            keys, features, scores = self.forward(transformed)
            errors = (scores - labels) / len(labels)
            np.add.at(
                self.table, keys, -10 * errors[:, None, None] * self.weights[: -len(CONTS) - 1].reshape(-1, WIDTH)
            )
            self.weights -= 0.5 * errors @ features

    def save(self, folder: Path) -> None:
        (table := folder / "0_sparse_300.model").mkdir(parents=True)
        np.arange(len(self.table), dtype="<i8").tofile(table / "key")
        np.repeat(np.arange(len(CATS), dtype="<u8"), self.sizes).tofile(table / "slot_id")
        self.table.astype("<f4").tofile(table / "emb_vector")
        self.weights.astype("<f4").tofile(folder / "_dense_300.model")
        (folder / "clicks.json").write_text(json.dumps({"layers": GRAPH}, indent=2) + "\n")


def write_configs(repository: Path) -> None:
    def tensors(side: str, types: dict[str, str]) -> list[str]:
        return [f'{side} {{ name: "{name}" data_type: TYPE_{kind} dims: -1 }}' for name, kind in types.items()]

    def parameter(key: str, value: str) -> str:
        return f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(value)} }} }}'

    def step(name: str, inputs: dict[str, str], outputs: dict[str, str]) -> list[str]:
        sides = ("input", inputs), ("output", outputs)
        maps = [f'    {side}_map {{ key: "{a}" value: "{b}" }}' for side, own in sides for a, b in own.items()]
        return ["  step {", f'    model_name: "{name}"', "    model_version: -1", *maps, "  }"]

    raw, scores = tensors("input", TYPES), tensors("output", {"OUTPUT0": "FP32"})
    inner = {name: f"{name}_nvt" for name in OLD_INPUTS}
    steps = [*step("clicks_nvt", {n: n for n in TYPES}, inner), *step("clicks", inner, {"OUTPUT0": "OUTPUT0"})]
    columns = [parameter("cats", json.dumps(CATS)), parameter("conts", json.dumps(CONTS))]
    graph = parameter("config", "/model/clicks/1/clicks.json")
    configs = {
        "clicks": ['backend: "hugectr"', *tensors("input", OLD_INPUTS), *scores, graph],
        "clicks_nvt": ['backend: "python"', *raw, *tensors("output", OLD_INPUTS), *columns],
        "clicks_ens": ['platform: "ensemble"', *raw, *scores, "ensemble_scheduling {", *steps, "}"],
    }
    for name, lines in configs.items():
        (repository / name).mkdir(exist_ok=True)
        text = "\n".join([f'name: "{name}"', "max_batch_size: 64", *lines, ""])
        (repository / name / "config.pbtxt").write_text(text)


def write_day(day: int, folder: Path) -> None:
    training, held_out = clicks(day, 8000, 0), clicks(day, 1000, 1)
    dense = CONTS >> nvt.ops.FillMissing() >> nvt.ops.Clip(min_value=0) >> nvt.ops.Normalize()
    workflow = nvt.Workflow((CATS >> nvt.ops.Categorify(out_path=f"day{day}")) + dense)
    workflow.fit(nvt.Dataset(training, cpu=True))

    def transformed(frame: Any) -> Any:
        return workflow.transform(nvt.Dataset(frame, cpu=True)).to_ddf().compute(scheduler="synchronous")

    model = Model([workflow.output_schema[name].properties["embedding_sizes"]["cardinality"] for name in CATS])
    model.fit(transformed(training), training["label"].to_numpy())
    request = clicks(2, 48, 2)
    np.savez(folder / f"day{day}_expected.npz", OUTPUT0=model.forward(transformed(request))[2].astype(np.float32))
    np.savez(folder / "request.npz", **{n: request[n].to_numpy("S" if n == "site" else None) for n in TYPES})
    held_out.to_parquet(folder / f"day{day}_heldout.parquet", index=False)

    shutil.rmtree(repository := folder / f"day{day}", ignore_errors=True)
    model.save(repository / "clicks" / "1")
    workflow.save(f"saved{day}")
    shutil.copytree(f"saved{day}", repository / "clicks_nvt" / "1" / "workflow")
    write_configs(repository)
    print(f"Day {day} has the slot sizes {model.sizes}.")


if __name__ == "__main__":
    target = (Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("ensemble")).absolute()
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # A saved workflow records the paths that it was fitted in.
        for number in 1, 2:
            write_day(number, target)
