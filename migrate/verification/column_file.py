"""Named columns that are read a batch of rows at a time, whatever holds them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.manifest import Manifest

BATCH_ROWS = 16_384
ArrowColumns = dict[str, Any]
"""An Arrow array for each name, all of one length."""


def batch_rows(manifest: Manifest) -> int:
    return manifest.options.max_batch_size if manifest.mixes_samples else BATCH_ROWS


@dataclass(frozen=True)
class Cells:
    """What a column is wanted as. The model decides that, so a type is never guessed from text."""

    kind: Literal["integers", "numbers", "text"]
    may_be_missing: bool = False
    are_lists: bool = False


class ColumnFile(ABC):
    path: Path | None = None
    names: list[str]
    """The stored columns, in order."""
    rows: int | None = None
    """None where only reading them all would tell."""
    partitions: Mapping[str, str] = {}
    """The columns that the writer moved into folder names, as in day=3/label=1."""
    types: Mapping[str, Any] = {}
    """Arrow's, where the file declares them."""

    def __str__(self) -> str:
        return str(self.path or "The table")

    def has(self, columns: Sequence[str]) -> bool:
        return all(name in self.names or name in self.partitions for name in columns)

    def require(self, columns: Sequence[str], advice: str = "") -> None:
        if absent := [name for name in columns if not self.has([name])]:
            has = listing([*self.names, *self.partitions], 50)
            raise InputError(f"{self} has no column {listing(absent)}. It has: {has}. {advice}".strip())
        if repeated := [name for name in columns if self.names.count(name) > 1]:
            raise InputError(f"{self} has more than one column named {listing(repeated)}. Rename or drop one.")

    @abstractmethod
    def batches(self, columns: Sequence[str], rows: int) -> Iterator[ArrowColumns]:
        """As they are stored. No batch is empty."""

    def typed(self, batch: ArrowColumns, wanted: Mapping[str, Cells], start: int) -> ArrowColumns:
        """The `wanted` columns of the batch that begins at row `start`. Those that have a type keep it."""
        return {name: batch[name] for name in wanted}

    def as_written(self, batch: ArrowColumns, name: str) -> Any:
        """For copying to another file, so text stays text."""
        return batch[name]

    def notes(self) -> list[str]:
        """What was decided for the user in the rows that have been read."""
        return []
