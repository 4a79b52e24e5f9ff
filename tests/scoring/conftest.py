import pytest

from migrate.verification import column_file, request_batches
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert
from tests.support.ensembles import convert_day_1


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    """Two dense values, a slot of up to two keys, and a slot of one."""
    folder = tmp_path_factory.mktemp("scoring")
    return convert(write_checkpoint(folder / "c", graphs.dlrm((2, 1), dense_dim=2)), folder / "repo").repository


@pytest.fixture(scope="package")
def clicks(tmp_path_factory):
    return convert_day_1(tmp_path_factory.mktemp("clicks") / "repo").repository


@pytest.fixture
def small_batches(monkeypatch):
    for module in column_file, request_batches:
        monkeypatch.setattr(module, "BATCH_ROWS", 2)
