"""Copies the standalone models into a version folder."""

from importlib.resources import files
from pathlib import Path

from migrate.legacy import standalone

MODEL_FILE = "model.py"


def write_standalone_model(folder: Path, source: str, *more: str) -> None:
    """Triton puts the folder on Python's path, so the files import one another by their bare names."""
    folder.mkdir(parents=True, exist_ok=True)
    helpers = {name: name for name in ("old_protocol.py", "stub_check.py", *more)}
    for target, name in {MODEL_FILE: source, **helpers}.items():
        code = files(standalone).joinpath(name).read_text(encoding="utf-8")
        (folder / target).write_text(code.replace(f"from {standalone.__name__}.", "from "), encoding="utf-8")
