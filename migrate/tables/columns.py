"""Columns that are not one stretch of one file."""

from dataclasses import dataclass, field

import numpy as np

from migrate.common.arrays import Array
from migrate.tables.table import Column


@dataclass(frozen=True)
class ArrayColumn(Column):
    """Values that are in memory. `path` is the file that they came from."""

    values: Array = field(kw_only=True, compare=False)

    def read(self, start: int, stop: int) -> Array:
        return self.values[start:stop]

    def take(self, rows: Array) -> Array:
        taken: Array = self.values[rows]
        return taken


@dataclass(frozen=True)
class ShardedColumn(Column):
    """The rows of several columns, one after the other. `path` is the folder that holds them."""

    shards: tuple[tuple[Column, int], ...] = field(kw_only=True)
    """Each with its number of rows."""

    def read(self, start: int, stop: int) -> Array:
        parts = []
        for column, rows in self.shards:
            if max(start, 0) < min(stop, rows):
                parts.append(column.read(max(start, 0), min(stop, rows)))
            start, stop = start - rows, stop - rows
        return np.concatenate(parts)

    def take(self, rows: Array) -> Array:
        taken = np.empty((len(rows), self.width), self.dtype)
        for column, count in self.shards:
            own = (rows >= 0) & (rows < count)
            taken[own] = column.take(rows[own])
            rows = rows - count
        return taken
