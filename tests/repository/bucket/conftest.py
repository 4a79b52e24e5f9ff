import tempfile

import pytest

from tests.support import graphs
from tests.support.checkpoints import write_checkpoint


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def days(tmp_path):
    return [write_checkpoint(tmp_path / f"day{seed}", graphs.dlrm(), seed) for seed in range(3)]
