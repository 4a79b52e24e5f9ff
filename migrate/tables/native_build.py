"""Compiles the native store. `pip install` calls this, so it imports nothing from outside the standard library.

`python -m migrate.tables.native_build` builds it later, for an install that lacks it or whose sources have changed.
"""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from migrate.common.cxx_sources import plugin_sources
from migrate.common.files import replacing
from migrate.errors import MachineError, os_errors_as

HOME = Path(__file__).resolve().parent
ANY_LIBRARY = "libhps_host-*.so"
SOURCES = ("host/library.cpp", "host/pooling.cpp", "host/interaction.cpp", "host/bus_errors.cpp", "hps/index.cpp")
FLAGS = ("-std=c++17", "-O2", "-ffp-contract=off", "-pthread", "-fPIC", "-shared", "-fvisibility=hidden")

_EXPORTS = "host/exports.map"
_INCLUDE = re.compile(rb'^#include "(.+)"', re.MULTILINE)
# Triton's Python backend and conda may load an older libstdc++ than the compiler's. Not every system has a static one.
_RUNTIMES = (("-static-libstdc++",), ())


def library_name() -> str:
    """It holds a digest of all that the library is built from, so one from other sources is never loaded."""
    root, contents, waiting = plugin_sources(), dict[str, bytes](), [*SOURCES, _EXPORTS]
    with os_errors_as(MachineError, "read the native store's sources"):
        while waiting:
            if (name := waiting.pop()) not in contents:
                contents[name] = (root / name).read_bytes()
                waiting += map(os.fsdecode, _INCLUDE.findall(contents[name]))
    digest = hashlib.sha256(repr((FLAGS, sorted(contents.items()))).encode()).hexdigest()
    return ANY_LIBRARY.replace("*", f"{platform.machine()}-{digest[:16]}")


def find_compiler() -> list[str]:
    if named := os.environ.get("CXX"):
        return shlex.split(named)
    if found := next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), None):
        return [found]
    raise MachineError("The native store needs a C++17 compiler (apt-get install g++), or one named in CXX.")


def build_library(folder: Path = HOME) -> Path:
    """Build it in `folder`, where it appears whole or not at all, and remove those of other sources."""
    library = folder / library_name()
    with os_errors_as(MachineError, "build the native store"):
        with replacing(library) as temporary:
            _compile(temporary.absolute())
        for other in set(folder.glob(ANY_LIBRARY)) - {library}:
            other.unlink(missing_ok=True)
    return library


def _compile(target: Path) -> None:
    command = [*find_compiler(), *FLAGS, "-I.", *SOURCES, f"-Wl,--version-script={_EXPORTS}", "-s", "-o", str(target)]
    for runtime in _RUNTIMES:
        result = subprocess.run(
            [*command, *runtime], cwd=plugin_sources(), stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
        if result.returncode == 0:
            return
    raise MachineError(
        "\n".join([f"{command[0]} could not compile the native store.", *result.stderr.splitlines()[:30]])
    )


def main() -> None:
    try:
        present = HOME / library_name()
        print(f"The native store is {present if present.is_file() else build_library()}")
    except MachineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
