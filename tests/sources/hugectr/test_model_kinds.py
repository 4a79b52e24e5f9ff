"""Each kind of recommender as a whole, on checkpoints of our own, against its formula."""

import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest

import migrate
from tests.sources.hugectr.capture.scripts import write
from tests.support import graphs
from tests.support.cases import assert_same
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import DENSE, TABLE, convert
from tests.support.graphs import data, embedding, fc, graph, layer, loss
from tests.support.triton import serving

ROWS = 6
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(1, 4, (ROWS, 3)).astype(np.float32)
IDS = RANDOM.integers(0, 10, (ROWS, 3))
KEYS = IDS + np.array([0, 10, 20])
REQUEST = {"dense": X, "keys": KEYS}


class Weights:
    """Reads a checkpoint's files with no help from the converter."""

    def __init__(self, folder):
        self.folder, self.rest = folder, np.fromfile(folder / DENSE, "<f4").astype(float)

    def take(self, *shape):
        taken, self.rest = np.split(self.rest, [np.prod(shape)])
        return taken.reshape(shape)

    def fc(self, x, width):
        return x @ self.take(x.shape[-1], width) + self.take(width)

    def lookup(self, keys, number=0):
        table = self.folder / f"model{number}_sparse_1000.model"
        stored = np.fromfile(table / "key", "<i8")
        return np.fromfile(table / "emb_vector", "<f4").reshape(len(stored), -1)[np.argsort(stored)][keys]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def flat(*parts):
    return np.hstack([part.reshape(ROWS, -1) for part in parts])


def standard(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def scored(*layers):
    return [*layers, fc(layers[-1]["top"], "logit", 1), loss("logit")]


def fused_dlrm(w):
    bottom = w.fc(np.maximum(w.fc(np.log1p(X), 5), 0), 4)
    rows = [bottom, *w.lookup(KEYS).swapaxes(0, 1)]
    pairs = [(rows[i] * rows[j]).sum(1) for i in range(4) for j in range(i)]
    return {"label": sigmoid(w.fc(flat(bottom, *pairs, np.zeros(ROWS)), 1))}


def wide_and_deep(w):
    return {"label": sigmoid(w.fc(flat(w.lookup(KEYS, 1), X), 1) + w.lookup(KEYS[:, :2]).sum(1))}


def deepfm(w):
    vectors = w.lookup(KEYS)
    factors = np.hstack([vectors[:, :, :3], X[:, :, None] * w.take(3, 3)])
    pairs = sum(factors[:, i] * factors[:, j] for i in range(6) for j in range(i))
    return {"label": sigmoid(w.fc(flat(pairs, vectors[:, :, 3].sum(1)), 1))}


def dcn(w, rank=0):
    x = first = flat(w.lookup(KEYS), X)
    for _ in range(2):
        if rank:
            x = first * (x @ w.take(15, rank) @ w.take(rank, 15) + w.take(15)) + x
        else:
            x = first * (x @ w.take(15, 1)) + w.take(15) + x
    return {"label": sigmoid(w.fc(x, 1))}


def two_tasks(w):
    (saved,) = json.loads((w.folder / f"{DENSE}.ntp.json").read_text())["layers"]
    x = (flat(w.lookup(KEYS), X) - saved["mean"]) / np.sqrt(np.add(saved["var"], 1e-5)) * w.take(15) + w.take(15)
    x = np.where(x < 0, 0.5 * np.expm1(x), x)
    return {"click": sigmoid(w.fc(x, 1)), "buy": sigmoid(w.fc(x, 1))}


def din(w):
    history, item = np.split(w.lookup(KEYS), [2], axis=1)
    x = (softmax(w.fc(history * item, 1)[:, :, 0])[:, None] @ history)[:, 0]
    gate = sigmoid(standard(x, 0))
    return {"label": sigmoid(w.fc(x * (gate + 0.2 * (1 - gate)), 1))}


def attention(w):
    x, length = w.lookup(KEYS), X[:, :1, None]
    inside = (np.arange(3)[:, None] < length) & (np.arange(3) < length)
    seen = inside | ~inside.any(2, keepdims=True)  # A row that is all masked counts as unmasked.
    heads = [softmax(np.where(seen, h @ h.swapaxes(1, 2) / 2**0.5, -np.inf)) @ h for h in np.split(x, 2, axis=2)]
    return {"label": sigmoid(w.fc(flat((standard(np.dstack(heads) + x, 2) * w.take(4) + w.take(4)).mean(1)), 1))}


@dataclass(frozen=True)
class Kind:
    layers: list
    formula: object
    request: dict
    options: tuple = ()

    def write(self, folder):
        """The checkpoint, and its answers to the request."""
        weights = Weights(write_checkpoint(folder, graph(*self.layers)))
        expected = self.formula(weights)
        assert not len(weights.rest)
        return folder, expected


START = [data(keys=[1] * 3), embedding()]
JOINED = [layer("Reshape", "emb", "flat", leading_dim=12), layer("Concat", ["flat", "dense"], "x")]
HEAD = ["head", "mask", "dRelu", "db"]
KINDS = {
    "fused-dlrm": Kind(
        scored(
            START[0],
            embedding(kind="LocalizedSlotSparseEmbeddingOneHot"),
            layer("FusedInnerProduct", "dense", HEAD, fc_param={"num_output": 5}, position="Head"),
            layer("FusedInnerProduct", HEAD, "tail", fc_param={"num_output": 4}, position="Tail", activation="None"),
            layer("Interaction", ["tail", "emb"], "pairs"),
        ),
        fused_dlrm,
        {"dense": X, "keys": IDS},
        (("dense_log1p", True), ("slot_sizes", [10] * 3)),
    ),
    "wide-and-deep": Kind(
        [
            data(keys=[1] * 3, wide=[1] * 2),
            embedding("wide", "weights", width=1),
            embedding(),
            *JOINED,
            fc("x", "deep", 1),
            layer("Reshape", "weights", "row", leading_dim=2),
            layer("ReduceSum", "row", "sum", axis=1),
            layer("Add", ["deep", "sum"], "logit"),
            loss("logit"),
        ],
        wide_and_deep,
        REQUEST | {"wide": KEYS[:, :2]},
    ),
    "deepfm": Kind(
        scored(
            *START,
            layer("Reshape", "emb", "slots", leading_dim=4),
            layer("Slice", "slots", ["factors", "linear"], ranges=[[0, 3], [3, 4]]),
            layer("Reshape", "factors", "sparse factors", leading_dim=9),
            layer("WeightMultiply", "dense", "dense factors", weight_dims=[3, 3]),
            layer("Concat", ["sparse factors", "dense factors"], "all"),
            layer("FmOrder2", "all", "pairs", out_dim=3),
            layer("Reshape", "linear", "row", leading_dim=3),
            layer("ReduceSum", "row", "sum", axis=1),
            layer("Concat", ["pairs", "sum"], "x"),
        ),
        deepfm,
        REQUEST,
    ),
    "dcn": Kind(scored(*START, *JOINED, layer("MultiCross", "x", "y", mc_param={"num_layers": 2})), dcn, REQUEST),
    "dcn-v2": Kind(
        scored(*START, *JOINED, layer("MultiCross", "x", "y", mc_param={"num_layers": 2, "projection_dim": 3})),
        lambda w: dcn(w, 3),
        REQUEST,
    ),
    "two-tasks": Kind(
        [
            START[0] | {"label": {"top": ["buy", "click"], "label_dim": [1, 1]}},
            embedding(),
            *JOINED,
            layer("BatchNorm", "x", "norm"),
            layer("ELU", "norm", "y", elu_param={"alpha": 0.5}),
            *(
                part
                for label in ("click", "buy")
                for part in (fc("y", f"{label} logit", 1), loss(f"{label} logit", label))
            ),
        ],
        two_tasks,
        REQUEST,
    ),
    "din": Kind(
        scored(
            data(0, keys=[1] * 3),
            embedding(),
            layer("FusedReshapeConcat", "emb", ["history", "item"]),
            layer("Scale", "item", "items", scale_param={"axis": 1, "factor": 2}),
            layer("ElementwiseMultiply", ["history", "items"], "match"),
            fc("match", "score", 1),
            layer("Reshape", "score", "scores", leading_dim=2, time_step=1),
            layer("Softmax", "scores", "shares"),
            layer("Reshape", "history", "steps", leading_dim=4, time_step=2),
            layer("MatrixMultiply", ["shares", "steps"], "interest"),
            layer("Reshape", "interest", "x", leading_dim=4),
            layer("PReLU_Dice", "x", "y", prelu_dice_param={"alpha": 0.2}),
        ),
        din,
        {"keys": KEYS},
    ),
    "attention": Kind(
        scored(
            *START,
            layer("Slice", "dense", "length", ranges=[[0, 1]]),
            layer("SequenceMask", ["length"] * 2, "mask", max_sequence_len_from=3, max_sequence_len_to=3),
            layer("MultiHeadAttention", ["emb", "emb", "emb", "mask"], "attended", num_attention_heads=2),
            layer("Add", ["attended", "emb"], "sum"),
            layer("LayerNorm", "sum", "norm"),
            layer("ReduceMean", "norm", "mean", axis=1),
            layer("Reshape", "mean", "x", leading_dim=4),
        ),
        attention,
        REQUEST,
    ),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, 1e-5), ({"lookup": "embedded"}, 1e-5), ({"plugin": "merlin"}, 1e-5), ({"precision": "fp16"}, 1e-2)],
    ids=["hps", "embedded", "merlin", "fp16"],
)
def test_each_kind_follows_its_formula_and_builds(name, options, tolerance, tmp_path, repo):
    kind = KINDS[name]
    folder, expected = kind.write(tmp_path / "c")
    convert(folder, repo, **dict(kind.options), **options)
    assert_same(migrate.predict(repo, kind.request).outputs, expected, tolerance)
    if "lookup" in options:
        assert migrate.build(repo, runtime="rtx").engine_bytes > 1000


def test_several_tables_several_outputs_and_batch_statistics_on_triton(tmp_path, repo):
    cases = {name: KINDS[name].write(tmp_path / name) for name in ("wide-and-deep", "two-tasks", "din")}
    for name, (folder, _) in cases.items():
        convert(folder, repo, name=name, backend="cpu")
    assert "dynamic_batching" not in (repo / "din" / "config.pbtxt").read_text()
    with serving(repo) as server:
        for name, (_, expected) in cases.items():
            assert_same(migrate.predict(repo, KINDS[name].request, name=name, url=server.http_url).outputs, expected)


def test_a_hand_written_graph_with_its_table_in_one_file(tmp_path, repo):
    sparse = {"top": "keys", "type": "LocalizedSlot", "slot_num": 3, "max_feature_num_per_sample": 3}
    old = [START[0] | {"sparse": [sparse]}, embedding(combiner=0, kind=graphs.LOCALIZED), *KINDS["dcn"].layers[2:]]
    folder, expected = Kind(old, dcn, REQUEST).write(tmp_path / "c")
    records = np.zeros(30, [("key", "<i8"), ("slot_id", "<u8"), ("emb_vector", "<f4", 4)])
    for name in records.dtype.names:
        records[name] = np.fromfile(folder / TABLE / name, records.dtype[name])
    shutil.rmtree(folder / TABLE)
    records.tofile(folder / TABLE)
    convert(folder, repo)
    assert_same(migrate.predict(repo, REQUEST).outputs, expected)


def test_a_collection_with_a_shared_table_and_only_its_script(tmp_path, repo):
    body = """
        config = start_collection()
        config.embedding_lookup([table("t")] * 2, ["a", "b"], "emb", ["sum", "average"])
        model.add(config)
        finish("emb")"""
    script = write(tmp_path / "c", body)
    migrate.capture(script, tmp_path / "graph.json")
    folder = write_checkpoint(script.parent, json.loads((tmp_path / "graph.json").read_text()))
    (folder / "model.json").unlink()
    table = np.fromfile(folder / "embeddings/embedding_collection_0/weight0", "<f4", offset=128).reshape(10, 8)
    expected = sigmoid(Weights(folder).fc(flat(table[IDS].sum(1), table[IDS[:, 1:]].mean(1)), 1))
    convert(folder, repo, train_script=script)
    request = {"dense": np.zeros((ROWS, 6)), "a": IDS, "b": IDS[:, 1:]}
    assert_same(migrate.predict(repo, request).outputs, {"label": expected})
