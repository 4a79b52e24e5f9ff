"""The GPU code: compiled everywhere, and run where there is a GPU."""

import re

import pytest

from tests.plugin.tools import PLUGINS, cmake_build, require_nvcc, run, succeed

pytestmark = pytest.mark.xdist_group("plugin")


def build_device_check(folder, *flags):
    """With nvcc alone. It reads no ps.json, so it needs no JSON library."""
    store = [path for path in PLUGINS.glob("hps/*.c[pu]*") if path.name != "config.cpp"]
    program = folder / "device_check"
    warnings = ["-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]
    sources = [PLUGINS / "tests/device_check.cu", *store]
    succeed(require_nvcc(), "-std=c++17", *warnings, *flags, "-I", PLUGINS, *sources, "-o", program)
    return program


def test_the_kernel_compiles_for_data_centre_gpus(tmp_path):
    cmake_build(tmp_path, ["hps_cuda"], CMAKE_CUDA_COMPILER=require_nvcc())
    (compiled,) = tmp_path.glob("**/device.cu.o")
    assert {b"75", b"80", b"86"} <= set(re.findall(rb"-arch sm_(\d+)", compiled.read_bytes()))


def test_the_wide_kernels_move_16_bytes_at_a_time(tmp_path):
    source, ptx = PLUGINS / "hps/device.cu", tmp_path / "device.ptx"
    succeed(require_nvcc(), "-std=c++17", "-I", PLUGINS, "-arch=compute_80", "-ptx", source, "-o", ptx)
    kernels = ptx.read_text().split(".entry ")[1:]
    wide = [kernel for kernel in kernels if "RowFormatE0ELj4E" in kernel.split("(")[0]]
    assert (len(kernels), len(wide)) == (8, 1)
    sixteen_bytes = r"\.global(\.nc)?\.(v4\.[fub]32|v2\.[ub]64)"
    for kernel in wide:
        stores = re.findall(r"\bst\.\S+", kernel)
        assert stores
        assert all(re.fullmatch("st" + sixteen_bytes, store) for store in stores), stores
        assert re.search("ld" + sixteen_bytes, kernel)
        assert not re.search(r"\bld(\.global)?(\.nc)?\.f32", kernel)
    # Local memory would mean that a thread copies all the launch's jobs, or keeps its sums outside registers.
    (pooling,) = [kernel for kernel in kernels if "pool_kernelILj4E" in kernel.split("(")[0]]
    assert all(re.fullmatch("st" + sixteen_bytes, store) for store in re.findall(r"\bst\.\S+", pooling))
    assert ".local" not in pooling


def test_the_gpu_check_compiles_and_fails_without_a_gpu(tmp_path):
    result = run(build_device_check(tmp_path), env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert "Could not find a GPU" in result.stderr


@pytest.mark.gpu
def test_the_store_on_a_gpu(tmp_path, capsys):
    output = succeed(build_device_check(tmp_path, "-O3", "-arch=native")).stdout
    with capsys.disabled():
        print("\n" + output)
    assert "Answers are exact" in output
    assert output.count("million keys/s") == 7
    assert output.count("pooled, ") == 3
