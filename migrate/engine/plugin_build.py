"""Compile the bundled HPS_TRT plugin."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import xxhash

from migrate.common.cxx_sources import plugin_sources
from migrate.common.files import replacing
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.graph.pooled_nodes import POOLED_OP_TYPE
from migrate.repository.versions import PLUGIN_FILE

SUPPORTED_MAJORS = (10, 11)

# Defined in plugins/tensorrt/registration.cpp.
_BUILD_MARK = re.compile(rb"hps-migrate plugin for TensorRT (\d+)\0(?:from sources (\w+)( with Redis)?\0)?")
_LOAD = "import ctypes, sys\ntry: ctypes.CDLL(sys.argv[1])\nexcept OSError as error: sys.exit(str(error))"
_SOURCE_PLACES = ("CMakeLists.txt", "cmake", "hps", "redis", "tensorrt")
_SOURCE_SUFFIXES = (".txt", ".cmake", ".cpp", ".hpp", ".cu", ".cuh", ".map")
_HEADER_MAJOR = re.compile(r"^#define\s+(?:NV_TENSORRT_MAJOR|TRT_MAJOR_ENTERPRISE)\s+(\d+)", re.MULTILINE)
_HEADERS = ("NvInferRuntime.h", "NvInferVersion.h")
_SYSTEM_INCLUDES = (
    Path(f"/usr/include/{platform.machine()}-linux-gnu"),
    Path("/usr/include"),
    Path("/usr/local/include"),
    Path("/usr/local/tensorrt/include"),
    Path("/opt/tensorrt/include"),
)
_SYSTEM_CUDA = Path("/usr/local/cuda")
_WHERE_TO_GET_HEADERS = (
    "They come with NVIDIA's libnvinfer-headers-dev package, the TensorRT SDK and include/ of "
    "github.com/NVIDIA/TensorRT, but not with the Python wheels. Take those of the TensorRT that will load "
    "the plugin, and name their folder with --tensorrt-include or TENSORRT_INCLUDE."
)


def build_plugin(output: Path, tensorrt_include: Path | None = None, *, redis: bool | None = None) -> Path:
    """Build `output`/libhps_plugin.so, which appears whole or not at all, and return its path.

    `redis` says whether it will read from Redis, where that is known. HPS_REDIS wins over it.
    """
    with os_errors_as(MachineError, "build the plugin"):
        if output.exists() and not output.is_dir():
            raise InputError(f"{output} is a file. Name a folder for {PLUGIN_FILE}.")
        headers = find_tensorrt_headers(tensorrt_include)
        cmake, nvcc = _find_tools()
        with tempfile.TemporaryDirectory(prefix="hps-plugin-") as build:
            options = [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DTENSORRT_INCLUDE={headers}"]
            options += [f"-DHPS_REDIS={_redis_choice(redis)}", f"-DHPS_SOURCES={sources_digest()}"]
            _run([cmake, "-S", str(plugin_sources()), "-B", build, *options], "configure")
            jobs = str(min(os.cpu_count() or 1, 8))
            _run([cmake, "--build", build, "--target", "hps_plugin", "--parallel", jobs], "compile")
            output.mkdir(parents=True, exist_ok=True)
            # By rename, also because writing over a library that a server has loaded would crash it.
            with replacing(output / PLUGIN_FILE) as temporary:
                shutil.copy(Path(build, PLUGIN_FILE), temporary)
    return output / PLUGIN_FILE


def plugin_tensorrt_major(library: Path) -> int | None:
    """The major version of TensorRT that a library was built for, or None if it isn't our plugin."""
    return int(mark[1]) if (mark := _mark(library)) else None


def is_current(library: Path) -> bool:
    """Whether it was built from the sources that this package has."""
    return bool((mark := _mark(library)) and mark[2] == sources_digest().encode())


def plugin_fault(library: Path, major: int, *, redis: bool) -> str | None:
    """Why it can't serve on this machine, as the end of a sentence."""
    if (mark := _mark(library)) is None:
        return "is not the bundled plugin"
    if int(mark[1]) != major:
        return f"was built for TensorRT {int(mark[1])}, and this machine has TensorRT {major}"
    # The first release's mark doesn't say, but a library without Redis holds its own refusal.
    if redis and not (mark[3] if mark[2] else b"built without Redis" not in mark.string):
        return "was built without Redis, which takes libhiredis-dev and libssl-dev"
    # In another process, since a library that has registered itself can't be unloaded.
    command = [sys.executable, "-I", "-c", _LOAD, str(library.absolute())]
    trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if trial.returncode:
        return f"doesn't load here ({(trial.stderr.splitlines() or [f'status {trial.returncode}'])[-1]})"
    return None


def sources_digest() -> str:
    root, digest = plugin_sources(), xxhash.xxh3_64()
    with os_errors_as(MachineError, "read the plugin's sources"):
        for path in sorted(root.rglob("*")):
            if path.suffix in _SOURCE_SUFFIXES and (name := path.relative_to(root)).parts[0] in _SOURCE_PLACES:
                digest.update(repr((str(name), path.read_bytes())).encode())
    return digest.hexdigest()


def _mark(library: Path) -> re.Match[bytes] | None:
    with os_errors_as(InputError, "read the plugin library"), library.open("rb") as file:
        return _BUILD_MARK.search(file.read()) if file.read(4) == b"\x7fELF" else None


def checks_tables(library: Path) -> bool:
    """False for the first release's plugin, which loads whichever tables ps.json names."""
    with os_errors_as(InputError, "read the plugin library"):
        return b"table_identity" in library.read_bytes()


def pools_lookups(library: Path) -> bool:
    """False for the first release's plugin, which has only HPS_TRT."""
    with os_errors_as(InputError, "read the plugin library"):
        return POOLED_OP_TYPE.encode() in library.read_bytes()


def find_nvcc() -> str | None:
    """CUDACXX if it is set, otherwise the first in CUDA_HOME, on PATH or in the usual folder."""
    if named := os.environ.get("CUDACXX"):
        return shutil.which(named)
    home = os.environ.get("CUDA_HOME")
    candidates = [f"{home}/bin/nvcc"] if home else []
    return next(filter(None, map(shutil.which, [*candidates, "nvcc", f"{_SYSTEM_CUDA}/bin/nvcc"])), None)


def find_tensorrt_headers(named: Path | None = None) -> Path:
    """The folder with usable headers: the one named, else TENSORRT_INCLUDE, else the system's."""
    if named is None and os.environ.get("TENSORRT_INCLUDE"):
        named = Path(os.environ["TENSORRT_INCLUDE"])
    candidates = _SYSTEM_INCLUDES if named is None else (named, named / "include")
    folder = next((path for path in candidates if all((path / name).is_file() for name in _HEADERS)), None)
    if folder is None and named is None:
        raise MachineError(f"TensorRT's headers were not found. {_WHERE_TO_GET_HEADERS}")
    if folder is None:
        raise InputError(f"{named} lacks TensorRT's headers ({', '.join(_HEADERS)}). {_WHERE_TO_GET_HEADERS}")

    major = header_major(folder)
    if major not in SUPPORTED_MAJORS:
        found = "no known version" if major is None else f"TensorRT {major}"
        raise (MachineError if named is None else InputError)(
            f"The headers in {folder} are for {found}, and the bundled plugin needs TensorRT 10 or 11. "
            "Name other headers with --tensorrt-include, or for TensorRT 8.6 convert with --plugin merlin."
        )
    return folder.resolve()


def header_major(folder: Path) -> int | None:
    found = _HEADER_MAJOR.search((folder / "NvInferVersion.h").read_text(errors="replace"))
    return int(found[1]) if found else None


def _redis_choice(needed: bool | None) -> str:
    choice = (os.environ.get("HPS_REDIS") or {None: "AUTO", True: "ON", False: "OFF"}[needed]).upper()
    if choice not in ("AUTO", "ON", "OFF"):
        raise InputError("HPS_REDIS chooses whether the plugin is built with Redis, and should be AUTO, ON or OFF.")
    return choice


def _find_tools() -> tuple[str, str]:
    cmake, nvcc = shutil.which("cmake"), find_nvcc()
    needs = {
        "a C++17 compiler (apt-get install g++)": os.environ.get("CXX") or shutil.which("c++"),
        "make (apt-get install make)": os.environ.get("CMAKE_GENERATOR") or shutil.which("make"),
        "CMake 3.18 or later (apt-get install cmake)": cmake,
        "nvcc (install the CUDA Toolkit, then put nvcc on PATH or its path in CUDACXX)": nvcc,
    }
    missing = [need for need, found in needs.items() if not found]
    if missing or cmake is None or nvcc is None:
        raise MachineError(f"Building the plugin needs {'; '.join(missing)}.")
    return cmake, str(Path(nvcc).absolute())


def _run(command: list[str], step: str) -> None:
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        lines = (result.stderr.strip() or result.stdout.strip()).splitlines()
        shown = lines if len(lines) <= 40 else [*lines[:25], "...", *lines[-15:]]
        raise MachineError(f"Could not {step} the plugin:\n" + "\n".join(shown))
