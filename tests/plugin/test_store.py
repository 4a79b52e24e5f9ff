"""The store's C++ tests, on the host."""

import sys

import pytest

from tests.plugin.tools import cmake_build, require_cmake, run_doctest, succeed
from tests.support.environment import PROJECT

pytestmark = pytest.mark.xdist_group("plugin")


def test_under_address_and_undefined_behaviour_sanitizers(sanitized_build):
    run_doctest(sanitized_build / "tests/store_test")


def test_under_thread_sanitizer(tmp_path):
    cmake_build(tmp_path, ["store_test"], HPS_CUDA="OFF", HPS_SANITIZE="thread")
    run_doctest(tmp_path / "tests/store_test", env={"TSAN_OPTIONS": "halt_on_error=1"})


def test_the_benchmark_runs_and_checks_its_answers():
    require_cmake()
    result = succeed(sys.executable, PROJECT / "benchmarks/store.py", "--keys=5000", "--batches=1", "--rounds=1")
    assert "million keys/s" in result.stdout
    assert result.stdout.count("ns/key, store") == 4
