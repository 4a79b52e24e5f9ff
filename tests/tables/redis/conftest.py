import pytest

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
