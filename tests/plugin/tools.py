"""Building and running the C++ code."""

import os
import shutil
import subprocess

from migrate.engine.plugin_build import find_nvcc
from tests.support.environment import PROJECT, require

PLUGINS = PROJECT / "plugins"


def run(*command, env=None, timeout=600, **options):
    return subprocess.run(
        [str(part) for part in command],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        **options,
    )


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def require_compiler():
    require(shutil.which("c++"), "no C++ compiler (see .ci/install-plugin-tools)")


def require_nvcc():
    require_compiler()
    nvcc = find_nvcc()
    require(nvcc, "no nvcc (see .ci/install-plugin-tools)")
    return nvcc


def require_cmake():
    require_compiler()
    require(shutil.which("cmake"), "no cmake (see .ci/install-plugin-tools)")
    for header in ("nlohmann/json.hpp", "doctest/doctest.h"):
        found = run("c++", "-E", "-xc++", "-", input=f"#if !__has_include(<{header}>)\n#error\n#endif\n")
        require(found.returncode == 0, f"no {header} (see .ci/install-plugin-tools)")


def cmake_build(folder, targets, **options):
    """Unoptimised, which compiles fastest and hides nothing from the sanitizers."""
    require_cmake()
    settings = {"HPS_TESTS": "ON", "CMAKE_BUILD_TYPE": "None", **options}
    succeed("cmake", "-S", PLUGINS, "-B", folder, *(f"-D{name}={value}" for name, value in settings.items()))
    succeed("cmake", "--build", folder, "--parallel", min(os.cpu_count(), 4), "--target", *targets)
    return folder


def without_address_randomisation():
    """A command prefix. GCC 12's sanitizers crash at random on kernels that randomise 32 address bits."""
    prefix = ["setarch", "--addr-no-randomize"]
    return prefix if shutil.which("setarch") and run(*prefix, "true").returncode == 0 else []


def run_doctest(program, env=None):
    output = succeed(*without_address_randomisation(), program, env=env).stdout
    assert "Status: SUCCESS" in output
    assert " 0 passed" not in output
