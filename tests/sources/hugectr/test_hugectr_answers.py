"""Answers computed by the CPU inference code of HugeCTR 23.08. docs/tested.md says what they cover."""

import numpy as np
import pytest

import migrate
from tests.support.cases import assert_same
from tests.support.converting import convert
from tests.support.environment import shared

TOLERANCES = {
    "batchnorm-batch-statistics": 1e-5,
    "dcn": 1e-5,
    "deepfm": 1e-5,
    "dlrm": 1e-5,
    "dlrm-innerproduct": 2e-4,  # That code rounds the interaction's products to float16.
    "dlrm-multihot-mean": 1e-5,
    "elu": 1e-5,
    "mean-with-unknown-keys": 1e-5,
    "multi-hot-sum": 1e-5,
    "selected-slots": 1e-5,
    "two-tasks-no-batchnorm": 1e-5,
    "wdl": 1e-5,
}


def test_every_case_is_listed():
    assert {path.parent.name for path in shared("hugectr-answers").glob("*/checkpoint")} == set(TOLERANCES)


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
@pytest.mark.parametrize("name", TOLERANCES)
def test_the_converted_model_answers_as_hugectr_did(name, lookup, repo):
    folder = shared("hugectr-answers", name)
    convert(folder / "checkpoint", repo, lookup=lookup)
    outputs = migrate.predict(repo, folder / "inputs.npz").outputs
    assert_same(outputs, dict(np.load(folder / "expected.npz")), TOLERANCES[name])
