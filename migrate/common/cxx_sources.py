"""Where the C++ sources are, in an installed package and in a checkout."""

from pathlib import Path

from migrate.errors import MachineError


def plugin_sources() -> Path:
    package = Path(__file__).resolve().parents[1]
    for folder in (package / "_plugins", package.parent / "plugins"):
        if (folder / "CMakeLists.txt").is_file():
            return folder
    raise MachineError(f"The plugin's sources are missing from {package}. Install hps-migrate again.")
