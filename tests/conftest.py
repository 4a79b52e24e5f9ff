import pytest
from hypothesis import HealthCheck, settings

from tests.plugin.tools import cmake_build
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint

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


@pytest.fixture(scope="session")
def sanitized_build(tmp_path_factory):
    """The plugin's store, over host memory. Its tests are in the group `plugin`, so that it is built once."""
    folder = tmp_path_factory.mktemp("asan")
    targets = ["store_test", "host_lookup", "host_server"]
    return cmake_build(folder, targets, HPS_CUDA="OFF", HPS_SANITIZE="address,undefined")
