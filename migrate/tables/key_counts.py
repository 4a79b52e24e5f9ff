"""Counts how often requests ask for each row of a table, and ranks the rows.

The counts are exact, and wait in files. Keys are divided by a hash into parts, and one part is in memory at a time.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from migrate.common.arrays import Array
from migrate.tables.key_index import index_keys, mixed
from migrate.tables.table import Table

PART_KEYS = 1 << 20
_FILE_SPANS = 1024
"""Rows that no request asked for take the file's order, which is followed in this many steps."""


@dataclass(frozen=True)
class Ranking:
    """One table's. The keys themselves are in a file, hottest first."""

    levels: Array
    """Pairs of a count and how many keys have it, highest count first."""
    held_out: Array
    """Pairs of rows and the held-out lookups that they answer, in the order that the other requests give."""

    @property
    def lookups(self) -> int:
        return int(self.levels.prod(axis=1).sum())

    @property
    def held_out_lookups(self) -> int:
        return int(self.held_out[:, 1].sum())

    def held_out_hits(self, gpu_rows: int) -> float:
        rows, hits = np.cumsum([(0, 0), *self.held_out], axis=0).T
        return float(np.interp(gpu_rows, rows, hits))


class KeyCounter:
    def __init__(self, table: Table, scratch: Path) -> None:
        self._table, self._scratch, self._parts = table, scratch, -(-table.records // PART_KEYS)
        scratch.mkdir()

    def add(self, keys: Array, counts: Array | None = None, *, held_out: bool = False) -> None:
        if counts is None:
            keys, counts = np.unique(keys, return_counts=True)
        self._set_aside("held-out" if held_out else "asked", keys.astype(np.int64), counts)

    def rank(self, target: Path) -> Ranking:
        """Write the stored keys that were asked for, held out or not."""
        for block in self._table.key_blocks():
            self._set_aside("stored", block.keys, block.rows)
        levels, rows_at, hits_at = Counter[int](), Counter[int](), Counter[int]()
        for part in range(self._parts):
            if not (stored := list(self._pairs(f"stored{part}"))):
                continue
            keys, rows = np.concatenate(stored).T
            asked, held_out = self._counts(np.ascontiguousarray(keys), part)
            priority = np.where(asked > 0, asked, -(rows * _FILE_SPANS // self._table.records))
            _tally(rows_at, priority)
            _tally(hits_at, priority, held_out)
            seen = (total := asked + held_out) > 0
            _tally(levels, total[seen])
            self._append("seen", keys[seen], total[seen])

        ordered = np.array(sorted(levels.items(), reverse=True), np.int64).reshape(-1, 2)
        self._write_in_order(ordered, target)
        steps = [(rows_at[priority], hits_at[priority]) for priority in sorted(rows_at, reverse=True)]
        return Ranking(ordered, np.array(steps, np.int64))

    def _counts(self, keys: Array, part: int) -> Iterator[Array]:
        index = index_keys(keys)
        for name in "asked", "held-out":
            # The last place takes the keys that aren't stored.
            counts = np.zeros(len(keys) + 1, np.int64)
            for pairs in self._pairs(f"{name}{part}"):
                np.add.at(counts, index.find(pairs[:, 0]), pairs[:, 1])
            yield counts[:-1]

    def _write_in_order(self, levels: Array, target: Path) -> None:
        """A counting sort: each count's keys have their own stretch of the file."""
        places = dict(zip(levels[:, 0].tolist(), (levels[:, 1].cumsum() - levels[:, 1]).tolist(), strict=True))
        with target.open("wb") as file:
            for pairs in self._pairs("seen"):
                for count, keys in _grouped(pairs[:, 1], pairs[:, 0]):
                    file.seek(8 * places[count])
                    file.write(keys.astype("<i8").tobytes())
                    places[count] += len(keys)

    def _set_aside(self, name: str, keys: Array, values: Array) -> None:
        # The index of a part goes by the hash's leading bits, so these are others.
        parts = (mixed(np.ascontiguousarray(keys)) >> np.uint64(20)).astype(np.uint32) % self._parts
        for part, places in _grouped(parts, np.arange(len(keys))):
            self._append(f"{name}{part}", keys[places], values[places])

    def _append(self, name: str, keys: Array, values: Array) -> None:
        with (self._scratch / name).open("ab") as file:
            file.write(np.stack([keys, values], axis=1).astype(np.int64, copy=False).tobytes())

    def _pairs(self, name: str) -> Iterator[Array]:
        """Each file is read once."""
        if (path := self._scratch / name).exists():
            with path.open("rb") as file:
                while len(pairs := np.fromfile(file, np.int64, 2 * PART_KEYS)):
                    yield pairs.reshape(-1, 2)
            path.unlink()


def write_levels(path: Path, ranking: Ranking) -> None:
    path.write_bytes(ranking.levels.astype("<i8").tobytes())


def read_ranked(keys_path: Path, levels_path: Path) -> Iterator[tuple[Array, Array]]:
    """An earlier ranking's keys and their counts, a piece at a time."""
    counts, lengths = np.fromfile(levels_path, "<i8").reshape(-1, 2).T
    ends, done = lengths.cumsum(), 0
    with keys_path.open("rb") as file:
        while len(keys := np.fromfile(file, "<i8", PART_KEYS)):
            yield keys, counts[np.searchsorted(ends, done + np.arange(len(keys)), "right")]
            done += len(keys)


def _grouped(labels: Array, values: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(values[order], starts[1:]), strict=False)


def _tally(sums: Counter[int], labels: Array, weights: Array | None = None) -> None:
    distinct, inverse = np.unique(labels, return_inverse=True)
    sums.update(dict(zip(distinct.tolist(), np.bincount(inverse, weights).astype(np.int64).tolist(), strict=True)))
