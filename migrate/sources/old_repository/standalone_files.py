"""Copies the standalone models into a version folder."""

import re
from importlib.resources import files
from pathlib import Path

from migrate import serving
from migrate.sources.old_repository import standalone

MODEL_FILE = "model.py"


def write_standalone_model(folder: Path, source: str, *more: str) -> None:
    """Triton puts the folder on Python's path, so the files import one another by their bare names."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = {MODEL_FILE: files(standalone) / source, "stub_check.py": files(serving) / "stub_check.py"}
    sources |= {name: files(standalone) / name for name in ("old_protocol.py", *more)}
    for target, file in sources.items():
        code = re.sub(r"from migrate\.[\w.]+\.(\w+) import", r"from \1 import", file.read_text(encoding="utf-8"))
        (folder / target).write_text(code, encoding="utf-8")
