"""The instructions and arrays of a compiled step, as they are being written."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from migrate.sources.old_repository.standalone.compiled_step import ARRAYS_FOLDER
from migrate.sources.old_repository.standalone.old_protocol import Array


@dataclass(frozen=True)
class Operand:
    """A column that the program holds."""

    name: str
    dtype: str
    """Its type in training, or TEXT."""
    lengths: str | None = None
    """For a column of lists, the name of their lengths."""
    cardinality: int | None = None


class Program:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / ARRAYS_FOLDER
        self.instructions: list[dict[str, Any]] = []
        self.encoded: list[tuple[str, str]] = []
        """Each Categorify column, and the result that is UNSEEN for its unseen values."""
        self._arrays = 0

    def add(self, operation: Callable[..., Array], *sources: str, **constants: Any) -> str:
        """Returns the name of the result."""
        name = str(len(self.instructions))
        self.instructions.append({"to": name, "do": operation.__name__, "of": list(sources), "with": constants})
        return name

    def store(self, array: Array) -> dict[str, str]:
        """Returns the constant that stands for the array."""
        self.folder.mkdir(exist_ok=True)
        self._arrays += 1
        np.save(self.folder / f"{self._arrays}.npy", array, allow_pickle=False)
        return {"array": f"{self._arrays}.npy"}
