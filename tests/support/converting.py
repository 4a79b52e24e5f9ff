"""Shorthand for converting and asking."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import migrate
from tests.support.cases import cli
from tests.support.environment import PROJECT

SAMPLE = PROJECT / "sample_models" / "dlrm"
SAMPLE_SLOT_SIZES = [int(size) for size in (SAMPLE / "slot_sizes.txt").read_text().split(",")]
TABLE = "model0_sparse_1000.model"
DENSE = "model_dense_1000.model"


def convert(checkpoint, repository, **options):
    return migrate.convert(checkpoint, repository, **({"name": "m", "engine": "skip", "max_batch_size": 64} | options))


def answers(checkpoint, inputs, **options):
    with tempfile.TemporaryDirectory() as scratch:
        convert(checkpoint, Path(scratch, "repo"), **options)
        return migrate.predict(Path(scratch, "repo"), inputs).outputs


def requests(rows=5, seed=1):
    """For the `checkpoint` fixture."""
    rng = np.random.default_rng(seed)
    return {"dense": rng.random((rows, 3), np.float32), "keys": rng.integers(0, 10, (rows, 3)) + np.array([0, 10, 20])}


def refusal(*words, status=2):
    """Run a command that must fail with a short message, and return that."""
    result = cli(*words)
    assert result.exit_code == status, result.output
    assert result.stderr.startswith("Error: ")
    assert len(result.stderr.splitlines()) < 12
    return result.stderr


def load_onnx(repository):
    return onnx.load(repository / "m" / "1" / "model.onnx", load_external_data=False)


def op_types(repository):
    return [node.op_type for node in load_onnx(repository).graph.node]
