import pytest
from hypothesis import HealthCheck, settings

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
