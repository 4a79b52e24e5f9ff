"""Trains the sample DLRM on synthetic clicks with NumPy, and saves it in HugeCTR's format.

It imports nothing from `migrate`, so its predictions are an independent check.
Run it with `python sample_models/train_dlrm.py`.
"""

import json
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Array = NDArray[Any]

FOLDER = Path(__file__).parent / "dlrm"
SLOT_SIZES = [1500, 400, 170, 74, 200, 3, 71, 150, 63, 1300, 900, 400, 10]
SLOT_SIZES += [220, 119, 155, 4, 97, 14, 1100, 800, 600, 58, 129, 108, 36]
OFFSETS = np.cumsum([0, *SLOT_SIZES[:-1]])
DENSE, WIDTH = 13, 16
PAIRS = np.tril_indices(len(SLOT_SIZES) + 1, -1)
BOTTOM, TOP = [DENSE, 64, WIDTH], [WIDTH + len(PAIRS[0]) + 1, 64, 32, 1]
BATCH, SNAPSHOTS, HELD_OUT = 512, (1000, 2000), 4096


@dataclass
class Clicks:
    dense: Array
    ids: Array
    labels: Array


class World:
    """Clicks follow hidden effects of each id and each count, and two hidden affinities between slots."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.effects = rng.normal(0, 0.25, sum(SLOT_SIZES))
        self.tastes = rng.normal(0, 0.6, (sum(SLOT_SIZES), 2))
        self.slopes = rng.normal(0, 0.15, DENSE)

    def draw(self, rows: int) -> Clicks:
        ids = (self.rng.random((rows, len(SLOT_SIZES))) ** 3 * SLOT_SIZES).astype(np.int64)
        dense = np.log1p(np.floor(self.rng.lognormal(1, 1.2, (rows, DENSE)))).astype(np.float32)
        tastes = self.tastes[ids + OFFSETS]
        affinity = (tastes[:, 3] * tastes[:, 8] + tastes[:, 12] * tastes[:, 18]).sum(axis=1)
        logits = self.effects[ids + OFFSETS].sum(axis=1) + (dense - 1.3) @ self.slopes + affinity - 1
        return Clicks(dense, ids, (self.rng.random(rows) < sigmoid(logits)).astype(np.float32))


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def mlp_forward(x: Array, weights: list[Array], *, last_relu: bool) -> list[Array]:
    activations = [x]
    for stage in range(0, len(weights), 2):
        x = x @ weights[stage] + weights[stage + 1]
        x = np.maximum(x, 0) if last_relu or stage + 2 < len(weights) else x
        activations.append(x)
    return activations


def mlp_backward(
    gradient: Array, activations: list[Array], weights: list[Array], *, last_relu: bool
) -> tuple[Array, list[Array]]:
    gradients: list[Array] = []
    for stage in reversed(range(len(weights) // 2)):
        if last_relu or gradients:
            gradient = gradient * (activations[stage + 1] > 0)
        gradients = [activations[stage].T @ gradient, gradient.sum(axis=0), *gradients]
        gradient = gradient @ weights[2 * stage].T
    return gradient, gradients


class Dlrm:
    def __init__(self, rng: np.random.Generator) -> None:
        self.bottom, self.top = (
            [w for n, m in pairwise(widths) for w in (rng.normal(0, n**-0.5, (n, m)), np.zeros(m))]
            for widths in (BOTTOM, TOP)
        )
        self.table = rng.normal(0, 0.03, (sum(SLOT_SIZES), WIDTH))
        self.parameters = [*self.bottom, *self.top, self.table]

    def forward(self, clicks: Clicks) -> tuple[list[Array], Array, list[Array]]:
        bottom = mlp_forward(clicks.dense.astype(np.float64), self.bottom, last_relu=True)
        features = np.concatenate([bottom[-1][:, None], self.table[clicks.ids + OFFSETS]], axis=1)
        dots = (features @ features.transpose(0, 2, 1))[:, PAIRS[0], PAIRS[1]]
        joined = np.concatenate([bottom[-1], dots, np.zeros((len(dots), 1))], axis=1)
        return bottom, features, mlp_forward(joined, self.top, last_relu=False)

    def gradients(self, clicks: Clicks) -> list[Array]:
        bottom, features, top = self.forward(clicks)
        error = (sigmoid(top[-1]) - clicks.labels[:, None]) / len(clicks.labels)
        joined, top_gradients = mlp_backward(error, top, self.top, last_relu=False)
        dots = np.zeros((len(features), features.shape[1], features.shape[1]))
        dots[:, PAIRS[0], PAIRS[1]] = joined[:, WIDTH:-1]
        by_feature = (dots + dots.transpose(0, 2, 1)) @ features
        _, bottom_gradients = mlp_backward(joined[:, :WIDTH] + by_feature[:, 0], bottom, self.bottom, last_relu=True)
        table_gradient = np.zeros_like(self.table)
        np.add.at(table_gradient, clicks.ids + OFFSETS, by_feature[:, 1:])
        return [*bottom_gradients, *top_gradients, table_gradient]


def train(model: Dlrm, world: World) -> None:
    """Adam on fresh clicks, with a snapshot at each of SNAPSHOTS."""
    means, squares = ([np.zeros_like(parameter) for parameter in model.parameters] for _ in range(2))
    for step in range(1, SNAPSHOTS[-1] + 1):
        gradients = model.gradients(world.draw(BATCH))
        for parameter, gradient, mean, square in zip(model.parameters, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            parameter -= 1e-3 * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        if step in SNAPSHOTS:
            save_snapshot(model, step)


def save_snapshot(model: Dlrm, iteration: int) -> None:
    for parameter in model.parameters:
        parameter[...] = parameter.astype(np.float32)
    dense = np.concatenate([weight.ravel() for weight in (*model.bottom, *model.top)])
    dense.astype("<f4").tofile(FOLDER / f"dlrm_dense_{iteration}.model")
    table = FOLDER / f"dlrm0_sparse_{iteration}.model"
    table.mkdir(exist_ok=True)
    keys = np.random.default_rng(iteration).permutation(len(model.table))
    keys.astype("<i8").tofile(table / "key")
    (np.searchsorted(OFFSETS, keys, "right") - 1).astype("<u8").tofile(table / "slot_id")
    model.table[keys].astype("<f4").tofile(table / "emb_vector")


def save_graph() -> None:
    slots = len(SLOT_SIZES)
    bottom = {"activation": "Relu", "num_output": 1, "num_outputs": BOTTOM[1:], "use_bias": True}
    top = {"activations": ["Relu", "Relu", "None"], "num_output": 1, "num_outputs": TOP[1:], "use_bias": True}
    layers = [
        {
            "type": "Data",
            "label": {"top": "label", "label_dim": 1},
            "dense": {"top": "dense", "dense_dim": DENSE},
            "sparse": [{"top": "keys", "slot_num": slots, "nnz_per_slot": [1] * slots, "is_fixed_length": True}],
        },
        {
            "type": "LocalizedSlotSparseEmbeddingHash",
            "bottom": "keys",
            "top": "embedding",
            "sparse_embedding_hparam": {"combiner": "sum", "embedding_vec_size": WIDTH},
        },
        {"type": "MLP", "bottom": "dense", "top": "bottom", "mlp_param": bottom},
        {"type": "Interaction", "bottom": ["bottom", "embedding"], "top": "interaction"},
        {"type": "MLP", "bottom": "interaction", "top": "top", "mlp_param": top},
        {"type": "BinaryCrossEntropyLoss", "bottom": ["top", "label"], "top": "loss"},
    ]
    (FOLDER / "dlrm.json").write_text(json.dumps({"layers": layers}, indent=2, sort_keys=True) + "\n")
    (FOLDER / "slot_sizes.txt").write_text(",".join(map(str, SLOT_SIZES)) + "\n")


def save_held_out(model: Dlrm, clicks: Clicks) -> None:
    folder = FOLDER / "heldout"
    folder.mkdir(exist_ok=True)
    np.savez_compressed(folder / "inputs.npz", dense=clicks.dense, keys=clicks.ids + OFFSETS)
    np.savez_compressed(folder / "slot_ids.npz", dense=clicks.dense, keys=clicks.ids)
    np.savez_compressed(folder / "expected.npz", label=sigmoid(model.forward(clicks)[2][-1]).astype(np.float32))

    groups = {
        "labels": {"label": clicks.labels},
        "conts": {f"I{number + 1}": column for number, column in enumerate(clicks.dense.T)},
        "cats": {f"C{number + 1}": column for number, column in enumerate(clicks.ids.T)},
    }
    columns = {name: column for group in groups.values() for name, column in group.items()}
    pq.write_table(pa.table(columns), folder / "part_0.parquet")
    metadata: dict[str, Any] = {"file_stats": [{"file_name": "part_0.parquet", "num_rows": HELD_OUT}]}
    for role, group in groups.items():
        metadata[role] = [{"col_name": name, "index": list(columns).index(name)} for name in group]
    (folder / "_metadata.json").write_text(json.dumps(metadata) + "\n")
    (folder / "_file_list.txt").write_text("1\npart_0.parquet\n")


def main() -> None:
    rng = np.random.default_rng(0)
    world, model = World(rng), Dlrm(rng)
    FOLDER.mkdir(exist_ok=True)
    train(model, world)
    save_graph()
    save_held_out(model, world.draw(HELD_OUT))


if __name__ == "__main__":
    main()
