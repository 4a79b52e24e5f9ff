import pytest

from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.tables.redis.clusters import Cluster, clear_environment, unused_address


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    clear_environment(monkeypatch)


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("redis")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.everywhere("CONFIG", "SET", "maxmemory", 0, "maxmemory-policy", "noeviction")
    shared_cluster.everywhere("FLUSHALL", "SYNC")
    return shared_cluster


@pytest.fixture
def nowhere():
    with unused_address() as address:
        yield address


@pytest.fixture
def retrained(tmp_path):
    return write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=1)
