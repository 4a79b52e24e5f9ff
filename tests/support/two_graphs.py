"""Daily checkpoints without a saved graph, and two graphs that take the same weights but give other answers."""

import json
import re
from pathlib import Path

import numpy as np

import migrate
from tests.support import graphs
from tests.support.cases import cli
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import answers, refusal, requests


class Days:
    def __init__(self, folder, first=None, second=None):
        first = first or graphs.dlrm()
        self.first, self.second = folder / "first.json", folder / "second.json"
        self.first.write_text(json.dumps(first))
        self.second.write_text(json.dumps(second) if second else json.dumps(first).replace('"ReLU"', '"Sigmoid"', 1))
        self._folders = [write_checkpoint(folder / f"day{seed}", first, seed=seed) for seed in range(4)]
        for each in self._folders:
            (each / "model.json").unlink()

    def __getitem__(self, day):
        return self._folders[day]

    def update(self, repo, day, graph, *, asked, inputs=None):
        """Update as a user would whose checkpoint has `graph`, and check that the answers are that graph's."""
        flags = ["--graph", offered(refusal("update", repo, self[day]), graph)] if asked else []
        assert cli("update", repo, self[day], *flags).exit_code == 0
        inputs = inputs or requests()
        expected = answers(self[day], inputs, graph=graph)["label"]
        np.testing.assert_allclose(migrate.predict(repo, inputs).outputs["label"], expected, atol=1e-5)


def offered(message, graph):
    """Of the two graphs that the message offers, the one that is the same as `graph`."""
    paths = re.findall(r"--graph (\S+graph\.json)", message)
    assert len(paths) == 2, message
    (path,) = (path for path in paths if _read(path) == _read(graph))
    return path


def _read(path):
    return json.loads(Path(path).read_text())
