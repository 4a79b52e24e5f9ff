"""The adapter in TensorRT's real plugin registry. docs/tested.md says how to run these."""

import os
import shutil
from pathlib import Path

import pytest

from tests.plugin.tools import cmake_build, require_nvcc, run_doctest, succeed

pytestmark = pytest.mark.xdist_group("plugin")

# Loading a library can't be undone, so each script gets a process.
IMPORT = "import ctypes, sys, tensorrt_lean as trt; registry = trt.get_plugin_registry()\n"
LOAD = IMPORT + "ctypes.CDLL(sys.argv[1])\n"
FIND = "creator = registry.get_creator('HPS_TRT', '1'); print(creator is not None)\n"
CREATE = """
from array import array
values = dict(ps_config_file=sys.argv[2].encode(), model_name=b'm', table_identity=b'digest:')
values.update(table_id=array('i', [0]), emb_vec_size=array('i', [2]))
fields = [trt.PluginField(field.name, values[field.name], field.type) for field in creator.field_names]
for phase in (trt.TensorRTPhase.BUILD, trt.TensorRTPhase.RUNTIME):
    print(creator.create_plugin('node', trt.PluginFieldCollection(fields), phase) is not None)
"""


class Lean:
    """A virtual environment with tensorrt-lean."""

    def __init__(self, folder):
        self.python = folder / "bin/python"
        (self.library,) = folder.glob("lib/*/site-packages/tensorrt_lean_libs/libnvinfer_lean.so.*")
        self.major = int(self.library.suffix[1:])

    def run(self, script, *arguments, env=None):
        return succeed(self.python, "-c", script, *arguments, env=env)


def find_lean(wanted, description):
    folders = filter(None, os.environ.get("TENSORRT_LEAN_VENVS", "").split(os.pathsep))
    found = next((lean for lean in (Lean(Path(folder)) for folder in folders) if wanted(lean.major)), None)
    return found or pytest.skip(f"TENSORRT_LEAN_VENVS has no tensorrt-lean of {description}")


@pytest.fixture
def lean(tensorrt_major):
    return find_lean(lambda major: major == tensorrt_major, "the headers' major version")


@pytest.fixture
def other_lean(tensorrt_major):
    return find_lean(lambda major: major != tensorrt_major, "another major version")


def test_the_plugins_whole_life(lean, tensorrt_include, tmp_path):
    cmake_build(
        tmp_path,
        ["adapter_test", "hps_host_plugin"],
        HPS_SANITIZE="address,undefined",
        TENSORRT_INCLUDE=tensorrt_include,
        CMAKE_CUDA_COMPILER=require_nvcc(),
    )
    libraries = {"HPS_TEST_TENSORRT": lean.library, "HPS_TEST_PLUGIN": tmp_path / "tests/libhps_host_plugin.so"}
    run_doctest(tmp_path / "tests/adapter_test", env=libraries)


def test_it_exports_three_symbols_and_links_no_nvidia_library(plugin_library):
    symbols = succeed("nm", "-D", "--defined-only", "--format=posix", plugin_library).stdout.splitlines()
    assert {line.split()[0] for line in symbols} == {"getCreators", "setLoggerFinder", "hps_plugin_build"}
    needed = succeed("readelf", "-d", plugin_library).stdout
    assert "libstdc++" in needed
    assert "libnv" not in needed
    assert "libcuda" not in needed


def test_a_plain_dlopen_registers_it(lean, plugin_library):
    result = lean.run(IMPORT + FIND + LOAD + FIND, plugin_library)
    assert result.stdout.split() == ["False", "True"]
    assert result.stderr == ""


def test_ld_preload_registers_it(lean, plugin_library, tmp_path):
    # The lean library stands under the full one's name, which is the one that the plugin asks for.
    (tmp_path / f"libnvinfer.so.{lean.major}").symlink_to(lean.library)
    result = lean.run(
        IMPORT + FIND, env={"LD_PRELOAD": shutil.copy(plugin_library, tmp_path), "LD_LIBRARY_PATH": tmp_path}
    )
    assert result.stdout.split() == ["True"]


def test_a_second_copy_leaves_the_first_in_place(lean, plugin_library, tmp_path):
    result = lean.run(LOAD + "ctypes.CDLL(sys.argv[2])\n" + FIND, plugin_library, shutil.copy(plugin_library, tmp_path))
    assert result.stdout.split()[-1] == "True"
    assert "already has an HPS_TRT plugin" in result.stderr


def test_load_library_leaves_it_usable(lean, plugin_library):
    result = lean.run(IMPORT + "registry.load_library(sys.argv[1])\n" + FIND, plugin_library)
    assert result.stdout.split()[-1] == "True"


@pytest.mark.parametrize("load", [LOAD, IMPORT + "registry.load_library(sys.argv[1])\n"], ids=["dlopen", "registry"])
def test_another_major_version_is_refused(other_lean, plugin_library, tensorrt_major, load):
    result = other_lean.run(load + FIND, plugin_library)
    assert result.stdout.split()[-1] == "False"
    assert f"built for TensorRT {tensorrt_major}, but" in result.stderr
    assert f"is TensorRT {other_lean.major}." in result.stderr


def test_building_and_deserializing_need_no_gpu_and_no_files(lean, plugin_library, tmp_path):
    result = lean.run(LOAD + FIND + CREATE, plugin_library, tmp_path / "ps.json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.stdout.split() == ["True", "True", "True"]
    assert "error" not in result.stderr
