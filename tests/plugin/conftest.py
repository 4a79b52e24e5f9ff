import os
from pathlib import Path

import pytest

from migrate.engine.plugin_build import build_plugin, find_tensorrt_headers, header_major
from tests.plugin.tools import require_cmake, require_nvcc


@pytest.fixture(autouse=True)
def no_config_override(monkeypatch):
    monkeypatch.delenv("HPS_PS_CONFIG", raising=False)


@pytest.fixture(scope="session")
def tensorrt_include():
    if not os.environ.get("TENSORRT_INCLUDE"):
        pytest.skip("TENSORRT_INCLUDE does not name TensorRT's headers")
    return find_tensorrt_headers(Path(os.environ["TENSORRT_INCLUDE"]))


@pytest.fixture(scope="session")
def tensorrt_major(tensorrt_include):
    return header_major(tensorrt_include)


@pytest.fixture(scope="session")
def plugin_library(tensorrt_include, tmp_path_factory):
    require_cmake()
    require_nvcc()
    return build_plugin(tmp_path_factory.mktemp("plugin") / "a new folder", tensorrt_include)
