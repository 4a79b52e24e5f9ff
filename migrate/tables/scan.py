"""Finding a few keys by reading through all of them, which needs no index until it is done often."""

import numpy as np

from migrate.common.arrays import Array
from migrate.common.row_formats import FLOAT32, RowFormat
from migrate.tables.key_index import KeyIndex, index_keys, mixed
from migrate.tables.table import Table

SCANS_WORTH_AN_INDEX = 8


def rows_with_keys(table: Table, wanted: Array) -> tuple[Array, Array]:
    """Every (key, row) whose key is in the sorted array `wanted`, ordered by key and then by row."""
    bits = min(27, len(wanted).bit_length() + 6)
    shift = np.uint64(64 - bits)
    maybe = np.zeros(1 << bits, bool)
    maybe[(mixed(wanted) >> shift).view(np.int64)] = True

    found_keys, found_rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for keys, rows, _ in table.key_blocks():
        likely = np.flatnonzero(maybe.take((mixed(keys) >> shift).view(np.int64)))
        hits = likely[wanted.take(np.searchsorted(wanted, keys[likely]), mode="clip") == keys[likely]]
        found_keys.append(keys[hits])
        found_rows.append(rows[hits])
    keys, rows = np.concatenate(found_keys), np.concatenate(found_rows)
    order = np.argsort(keys, kind="stable")
    return keys[order], rows[order]


def sample_keys(table: Table, rows: int, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` different stored keys, the first and last rows' among them. The table has `rows` rows."""
    picks = np.arange(rows) if rows <= count else np.unique([0, rows - 1, *rng.integers(0, rows, count - 2)])
    if table.only_slots is None:
        return table.keys.take(picks)[:, 0].astype(np.int64) if table.keys else picks
    sampled, seen = [], 0
    for keys, _, _ in table.key_blocks():
        sampled.append(keys[picks[(picks >= seen) & (picks < seen + len(keys))] - seen])
        seen += len(keys)
    return np.concatenate(sampled)


class ScanningLookup:
    """Looks vectors up with one pass over the key file for each call that brings new keys."""

    def __init__(self, table: Table) -> None:
        self.scans = 0
        self._table = table
        self._rows: dict[int, int] = {}

    def find(self, keys: Array) -> Array:
        """The row of each key, or -1. A repeated key has its last row, as in HPS."""
        distinct, inverse = np.unique(keys.astype(np.int64).ravel(), return_inverse=True)
        if new := [key for key in distinct.tolist() if key not in self._rows]:
            self.scans += 1
            found_keys, found_rows = rows_with_keys(self._table, np.array(new, np.int64))
            self._rows.update(dict.fromkeys(new, -1))
            self._rows.update(zip(found_keys.tolist(), found_rows.tolist(), strict=True))
        return np.array([self._rows[key] for key in distinct.tolist()], np.int64)[inverse].reshape(keys.shape)

    def lookup(self, keys: Array, default: float = 0.0, rounding: RowFormat = FLOAT32) -> Array:
        """Each row comes back as it would once `rounding` had stored it."""
        rows, inverse = np.unique(self.find(keys).ravel(), return_inverse=True)
        vectors = np.full((len(rows), self._table.width), default, np.float32)
        stored = self._table.vectors.take(rows[rows >= 0])
        vectors[rows >= 0] = rounding.rounded(self._table.row_format.decode(stored).astype(np.float32))
        return vectors[inverse].reshape(*keys.shape, self._table.width)


class SourceTable(ScanningLookup):
    """A table as its source has it. It turns to an index once it has scanned often, as it will for a data set."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._indexed: tuple[KeyIndex, Array] | None = None

    def find(self, keys: Array) -> Array:
        if self._indexed is None and self.scans == SCANS_WORTH_AN_INDEX:
            stored, rows = map(np.concatenate, zip(*(block[:2] for block in self._table.key_blocks()), strict=True))
            self._indexed = (index_keys(stored), rows) if len(stored) else None
        if self._indexed is None:
            return super().find(keys)
        index, rows = self._indexed
        places = index.find(keys)
        return np.where(places < 0, -1, rows[places])
