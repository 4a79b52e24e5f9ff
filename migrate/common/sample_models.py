"""The sample models that the manual uses, in an installed package and in a checkout."""

import shutil
import tempfile
from pathlib import Path

from migrate.errors import InputError, MachineError, os_errors_as


def copy_sample_models(folder: Path) -> None:
    package = Path(__file__).resolve().parents[1]
    source = next(filter(Path.is_dir, (package / "_sample_models", package.parent / "sample_models")), None)
    if source is None:
        raise MachineError(f"The sample models are missing from {package}. Install hps-migrate again.")
    with os_errors_as(InputError, f"write {folder}"):
        if folder.is_symlink() or folder.exists():
            raise InputError(f"{folder} already exists, and was left as it is. Give -o the name of a new folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".samples-") as staging:
            # Without the installed files' modes and times: they may be read-only, and times choose among snapshots.
            for file in sorted(source.rglob("*")):
                if file.is_file() and "__pycache__" not in file.relative_to(source).parts:
                    copy = Path(staging, "samples", file.relative_to(source))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
            Path(staging, "samples").rename(folder)
