"""Keys are counted in Redis as they are in files."""

import pytest

import migrate
from tests.support.cases import Case
from tests.tables.test_tally import counted, with_strays

pytestmark = pytest.mark.xdist_group("redis")


@pytest.mark.parametrize("name", ["dlrm", "dlrm-multihot-mean"])
def test_keys_count_whether_they_come_from_redis_or_the_cache(name, cluster, repo):
    Case(name).convert(repo, "--backend", "cpu", "--redis", cluster.addresses, "--gpu-cache", 0.2)
    migrate.push_tables(repo)
    request, right = with_strays(Case(name), repo)
    assert counted(repo, request) == right
