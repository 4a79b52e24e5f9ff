import pytest
from hypothesis import HealthCheck, settings

from migrate.tables.native_library import NATIVE_VARIABLE, why_not_native
from tests.plugin.tools import cmake_build
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.environment import require

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def checkpoint(tmp_path):
    """A small DLRM with three one-hot slots."""
    return write_checkpoint(tmp_path / "checkpoint", graphs.dlrm())


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def native_store(monkeypatch):
    monkeypatch.delenv(NATIVE_VARIABLE, raising=False)
    require(not why_not_native(), why_not_native())


@pytest.fixture(params=["native", "numpy"])
def either_store(request, monkeypatch):
    if request.param == "native":
        request.getfixturevalue("native_store")
    else:
        monkeypatch.setenv(NATIVE_VARIABLE, "0")


@pytest.fixture(scope="session")
def sanitized_build(tmp_path_factory):
    """The plugin's store, over host memory. Its tests are in the group `plugin`, so that it is built once."""
    folder = tmp_path_factory.mktemp("asan")
    targets = ["store_test", "host_lookup", "host_server"]
    return cmake_build(folder, targets, HPS_CUDA="OFF", HPS_SANITIZE="address,undefined")
