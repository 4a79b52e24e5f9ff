import pytest


@pytest.fixture
def old(tmp_path):
    return tmp_path / "deployment" / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"
