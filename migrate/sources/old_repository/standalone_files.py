"""Copies the standalone models into a version folder."""

import re
from importlib.resources import files
from pathlib import Path

from migrate import serving
from migrate.sources.old_repository import standalone

MODEL_FILE = "model.py"
OLD_MODEL_FILE = "model.py.old"
"""A workflow step's own code, once ours has taken its place."""
_ALWAYS = ("stub_check.py", "old_protocol.py")


def standalone_names() -> set[str]:
    """Those that `write_standalone_model` may give to a file."""
    return {MODEL_FILE, *(file.name for package in (serving, standalone) for file in files(package).iterdir())}


def write_standalone_model(folder: Path, source: str, *more: str) -> None:
    """Triton puts the folder on Python's path, so the files import one another by their bare names."""
    folder.mkdir(parents=True, exist_ok=True)
    for target, name in {MODEL_FILE: source, **{each: each for each in (*_ALWAYS, *more)}}.items():
        file = files(serving if (files(serving) / name).is_file() else standalone) / name
        code = re.sub(r"from migrate\.[\w.]+\.(\w+) import", r"from \1 import", file.read_text(encoding="utf-8"))
        (folder / target).write_text(code, encoding="utf-8")
