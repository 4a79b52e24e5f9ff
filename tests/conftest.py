import os
import socket

import pytest
from hypothesis import HealthCheck, settings

from migrate.deploy import engines
from migrate.engine.toolkit import Gpu, Toolkit
from migrate.tables.native_library import NATIVE_VARIABLE, why_not_native
from tests.plugin.tools import cmake_build
from tests.support import graphs
from tests.support.build_tools import CpuTools
from tests.support.checkpoints import write_checkpoint
from tests.support.environment import require
from tests.support.s3 import Bucket, client_environment, s3_server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def checkpoint(tmp_path):
    """A small DLRM with three one-hot slots."""
    return write_checkpoint(tmp_path / "checkpoint", graphs.dlrm())


@pytest.fixture
def retrained(tmp_path):
    return write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=1)


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def use_tools(monkeypatch, tmp_path):
    def use(fault=None, library=b"first", tensorrt="10.3.0"):
        (tmp_path / "plugin.so").write_bytes(library)
        tools = CpuTools(Toolkit(tensorrt), Gpu("A100", "8.0"), tmp_path / "plugin.so", fault)
        monkeypatch.setattr(engines, "find_build_tools", lambda *arguments: tools)

    use()
    return use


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


@pytest.fixture(scope="session", autouse=True)
def no_cloud():
    """Whatever the developer has set, no test reaches their account or an instance's metadata."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in client_environment(f"http://127.0.0.1:{closed.getsockname()[1]}").items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    return Bucket(s3_endpoint)
