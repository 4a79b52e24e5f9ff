import pytest

from tests.sources.hugectr.capture.scripts import recorder


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "my modèle" / "checkpoint"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def record(folder):
    return recorder(folder)
