"""Five rows for the `model` fixture, as columns and as its own inputs."""

import numpy as np

import migrate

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
