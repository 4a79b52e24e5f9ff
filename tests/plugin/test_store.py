"""The store's C++ tests, on the host."""

import pytest

from tests.plugin.tools import cmake_build, run, run_doctest, without_address_randomisation
from tests.support.converting import convert
from tests.tables.redis.clusters import unused_address

pytestmark = pytest.mark.xdist_group("plugin")


def test_under_address_and_undefined_behaviour_sanitizers(sanitized_build):
    run_doctest(sanitized_build / "tests/store_test")


@pytest.fixture(scope="module")
def build_without_redis(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tsan")
    return cmake_build(folder, ["store_test", "host_lookup"], HPS_CUDA="OFF", HPS_REDIS="OFF", HPS_SANITIZE="thread")


def test_under_thread_sanitizer(build_without_redis):
    run_doctest(build_without_redis / "tests/store_test", env={"TSAN_OPTIONS": "halt_on_error=1"})


@pytest.mark.parametrize("from_files", ["", "1"])
def test_a_build_without_redis_refuses_a_model_that_needs_it(build_without_redis, checkpoint, repo, from_files):
    with unused_address() as address:
        convert(checkpoint, repo, redis=address)
        command = [build_without_redis / "tests/host_lookup", repo / "ps.json", "m-v1", 0, repo / "m/1/tables/0/key"]
        result = run(*without_address_randomisation(), *command, env={"HPS_TABLES_FROM_FILES": from_files})
    assert result.returncode == 1
    assert "built without Redis. Install libhiredis-dev" in result.stderr
