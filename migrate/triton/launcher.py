"""How to start tritonserver for a repository."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from migrate.errors import MachineError, install_extra


@dataclass(frozen=True)
class Launcher:
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    """What to add to this process's."""
    python_only: bool = False


def find_launcher(scratch: Path) -> Launcher:
    """`tritonserver` from PATH, or the one in the `triton` extra, which keeps files in `scratch`."""
    if found := shutil.which("tritonserver"):
        return Launcher([found])
    package = importlib.util.find_spec("pytriton")
    if package is None or package.origin is None:
        raise MachineError(
            "There is no tritonserver on PATH. Run this inside a Triton image, or for --backend cpu, use Python 3.10 "
            f"to 3.12. {install_extra('triton')}"
        )
    if int(np.__version__.split(".")[0]) >= 2:
        raise MachineError(
            f"The `triton` extra's server corrupts tensors under NumPy {np.__version__}. Install 'numpy<2'."
        )

    home = Path(package.origin).parent / "tritonserver"
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    stub = home / "python_backend_stubs" / python / "triton_python_backend_stub"
    if not stub.is_file():
        raise MachineError(f"The `triton` extra's server doesn't support Python {python}.")
    backend = scratch / "backends" / "python"
    backend.mkdir(parents=True)
    for file in {path.name: path for path in (*(home / "backends" / "python").iterdir(), stub)}.values():
        (backend / file.name).symlink_to(file)
    # The stub ignores PYTHONPATH. The first python3 on PATH chooses its packages.
    environment = {
        "PATH": _before("PATH", Path(sys.executable).parent),
        "LD_LIBRARY_PATH": _before(
            "LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR"), home.parents[1] / "nvidia_pytriton.libs"
        ),
    }
    return Launcher([str(home / "bin" / "tritonserver"), f"--backend-directory={backend.parent}"], environment, True)


def _before(variable: str, *folders: object) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))
