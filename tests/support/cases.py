"""The acceptance cases: small checkpoints with requests and the right answers."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
from typer.testing import CliRunner

from migrate.cli.commands import app
from tests.support.environment import shared

CASE_NAMES = [
    "attention",
    "dcn",
    "dcn-v2",
    "deepfm",
    "din",
    "dlrm",
    "dlrm-fused",
    "dlrm-localized",
    "dlrm-multihot-mean",
    "dlrm-single-file",
    "dlrm-slot-sizes",
    "embedding-collection",
    "two-tasks",
    "wdl",
]
COMMAND = [sys.executable, "-m", "migrate"]


def cli(*words):
    """Run the command in this process. The result has exit_code, stdout and stderr; a traceback is raised."""
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def cli_process(*words, **keywords):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, timeout=120, **keywords)


@dataclass(frozen=True)
class Case:
    name: str

    @property
    def folder(self):
        return shared("cases", self.name)

    @property
    def checkpoint(self):
        return self.folder / "checkpoint"

    @property
    def options(self):
        words = json.loads((self.folder / "options.json").read_text())
        return [self.folder / word if word.startswith("checkpoint/") else word for word in words]

    @property
    def inputs(self):
        return dict(np.load(self.folder / "inputs.npz"))

    @property
    def expected(self):
        return dict(np.load(self.folder / "expected.npz"))

    def convert(self, repository, *more, name="m", engine="skip"):
        words = ["convert", self.checkpoint, "-o", repository, "--name", name, "--engine", engine]
        result = cli(*words, *self.options, *more)
        assert result.exit_code == 0, result.stderr
        return repository

    def check(self, outputs, tolerance=1e-5):
        assert_same(outputs, self.expected, tolerance)


def assert_same(outputs, expected, tolerance=1e-5):
    assert set(outputs) == set(expected)
    for name, array in expected.items():
        assert outputs[name].shape == array.shape
        np.testing.assert_allclose(outputs[name], array, rtol=0, atol=tolerance, equal_nan=False)
