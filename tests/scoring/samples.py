"""Five rows for the `model` fixture, as columns and as its own inputs, and five for an ONNX model."""

import numpy as np

import migrate
from tests.sources.onnx import models

IDS = [2**63 - 1, 2**53 + 1, 3, 4, 5]
COLUMNS = {
    "id": IDS,
    "x": [0.5, 1.25, -2.0, 1234.0, 0.0],
    "y": [1, 2, 3, 4, 5],
    "tags": [[1, 2], [], [3], [4, 4], [0]],
    "user": [10, 11, 12, 13, 14],
}
INPUTS = {
    "dense": np.array([COLUMNS["x"], COLUMNS["y"]], np.float32).T,
    "keys": np.array([[1, 2, 10], [-1, -1, 11], [3, -1, 12], [4, 4, 13], [0, -1, 14]]),
}
NAMED = {"dense_columns": ["x", "y"], "key_columns": ["tags", "user"]}
FLAGS = ["--dense-columns", "x,y", "--key-columns", "tags,user"]


def assert_right(model, scores):
    right = migrate.predict(model, INPUTS).outputs["label"].reshape(-1)
    assert len(set(right)) == len(right)
    assert_close(scores, right)


def assert_close(scores, right):
    np.testing.assert_allclose(np.asarray(scores, float).reshape(-1), np.reshape(right, -1), rtol=0, atol=1e-6)


def onnx_model(path):
    graph = models.Graph()
    table = graph.random("items", 300, 4)
    history = graph.op("Flatten", graph.op("Gather", table, graph.input("history", "int64", "batch", 2, 3)))
    item = graph.op("Gather", table, graph.input("item", "int32", "batch"))
    joined = graph.op("Concat", history, item, graph.input("dense", "float32", "batch", 2), axis=1)
    return graph.save(path, graph.head(joined, 30))


ONNX_INPUTS = {
    "history": np.arange(30).reshape(5, 2, 3),
    "item": np.arange(5, dtype=np.int32),
    "dense": INPUTS["dense"] / 1000,
}
ONNX_COLUMNS = {name: array.tolist() for name, array in ONNX_INPUTS.items()}
