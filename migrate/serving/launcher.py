"""How to start tritonserver for a repository."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from migrate.common.files import StrPath
from migrate.common.reports import command_line
from migrate.errors import MachineError, install_extra
from migrate.repository.versions import Version, model_names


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


def plugin_settings(library: StrPath | None, *, merlin: bool) -> tuple[dict[str, str], list[str]]:
    """The environment and flags that load a plugin library. NVIDIA documents only LD_PRELOAD for its own."""
    if library is None:
        return {}, []
    return ({"LD_PRELOAD": str(library)}, []) if merlin else ({}, [f"--backend-config=tensorrt,plugins={library}"])


def tritonserver_command(version: Version) -> str:
    """For the user to run where the repository is at its serve root."""
    manifest = version.manifest
    library = manifest.engine.plugin_library if manifest.engine else None
    environment, flags = plugin_settings(library, merlin=manifest.options.plugin == "merlin")
    assignments = [f"{name}={command_line(value)}" for name, value in environment.items()]
    return " ".join([*assignments, command_line("tritonserver", f"--model-repository={version.serve_root}", *flags)])


def next_command(version: Version) -> str:
    """The one that gets a newly converted version closer to being served."""
    if version.manifest.options.redis and version.manifest.tables:
        return f"{command_line('hps-migrate', 'tables', 'push', version.serve_root)} && {serving_command(version)}"
    return serving_command(version)


def serving_command(version: Version) -> str:
    """The same, for a version whose tables are in place."""
    if version.lacks_engine:
        choice = ["--name", version.name] if len(model_names(version.repository)) > 1 else []
        return command_line("hps-migrate", "build", version.serve_root, *choice)
    if version.manifest.options.backend == "cpu":
        return command_line("hps-migrate", "serve", version.serve_root)
    return tritonserver_command(version)


def _before(variable: str, *folders: object) -> str:
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))
