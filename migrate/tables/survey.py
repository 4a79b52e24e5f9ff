"""What a table's keys look like, found without holding them all."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from migrate.common.arrays import Array
from migrate.common.checksums import read_exactly
from migrate.common.object_paths import ObjectPath
from migrate.common.progress import progress
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.options import Options
from migrate.tables.key_index import COMPACT
from migrate.tables.scan import rows_with_keys
from migrate.tables.table import KeyBlock, Table
from migrate.targets import INT32_MAX

SORT_KEYS = 1 << 23
"""The most keys sorted at once. More go through a temporary file."""
_COMPARE_BYTES = 16 << 20
_INT64 = np.iinfo(np.int64)


class SlotSpan(NamedTuple):
    lowest: int
    highest: int
    first_row: int
    last_row: int
    rows: int


@dataclass(frozen=True)
class Survey:
    rows: int
    lowest: int
    highest: int
    ascending: bool
    slots: dict[int, SlotSpan]
    """By the `slot_id` column, where there is one."""
    repeated: int
    """How many keys have more than one row."""
    conflict: int | None
    """A key whose rows differ."""


def index_bytes(keys: Survey) -> int:
    """The size of the index that plugins/hps/index.cpp builds for them."""
    span = keys.highest - keys.lowest + 1
    if not keys.rows or (keys.ascending and span == keys.rows):
        return 0
    return 4 * span if span <= COMPACT * keys.rows else 20 * keys.rows


def survey(table: Table, slot_count: int = 0) -> Survey:
    rows, lowest, highest, ascending = 0, _INT64.max, _INT64.min, True
    spans = _SlotSpans(table, slot_count)
    with progress(f"Reading the keys of {table.path.name}", table.records) as advance:
        for block in table.key_blocks(with_slots=bool(slot_count)):
            if not len(keys := block.keys):
                continue
            ascending = ascending and (not rows or int(keys[0]) > highest) and bool((keys[1:] > keys[:-1]).all())
            rows += len(keys)
            lowest, highest = min(lowest, int(keys.min())), max(highest, int(keys.max()))
            spans.add(block)
            advance(len(keys))

    repeated, conflict = 0, None
    for keys in () if ascending else _repeated_keys(table, rows):
        repeated += len(keys)
        if conflict is None and len(keys):
            conflict = _conflict(table, keys)
    return Survey(rows, lowest if rows else 0, highest if rows else 0, ascending, spans.result(), repeated, conflict)


def holds_key(table: Table, found: Survey, key: int) -> bool:
    return found.lowest <= key <= found.highest and any((block.keys == key).any() for block in table.key_blocks())


class _SlotSpans:
    def __init__(self, table: Table, count: int) -> None:
        self._table, self._count = table, count
        self._low = np.full((2, count), _INT64.max)
        self._high = np.full((2, count), _INT64.min)
        self._rows = np.zeros(count, np.int64)

    def add(self, block: KeyBlock) -> None:
        if block.slots is None or not self._count:
            return
        if len(strays := block.slots[(block.slots < 0) | (block.slots >= self._count)]):
            raise InputError(
                f"{self._table.path} has a row for slot {strays[0]}, but its layer has {self._count} slots. "
                "Check that the table and the graph belong together."
            )
        self._rows += np.bincount(block.slots, minlength=self._count)
        for low, high, values in zip(self._low, self._high, (block.keys, block.rows), strict=True):
            np.minimum.at(low, block.slots, values)
            np.maximum.at(high, block.slots, values)

    def result(self) -> dict[int, SlotSpan]:
        columns = np.stack([self._low[0], self._high[0], self._low[1], self._high[1], self._rows], axis=1).tolist()
        return {slot: SlotSpan(*span) for slot, span in enumerate(columns) if span[3] >= 0}


def _repeated_keys(table: Table, rows: int) -> Iterator[Array]:
    with progress(f"Looking for repeated keys in {table.path.name}"):
        for keys in _sorted_runs(table) if rows <= SORT_KEYS else _sorted_ranges(table):
            yield np.unique(keys[1:][keys[1:] == keys[:-1]])


def _sorted_runs(table: Table) -> Iterator[Array]:
    buffer, filled = np.empty(min(table.records, SORT_KEYS), np.int64), 0
    for keys, _, _ in table.key_blocks():
        while len(keys):
            count = min(len(keys), len(buffer) - filled)
            buffer[filled : filled + count], keys = keys[:count], keys[count:]
            filled = (filled + count) % len(buffer)
            if not filled:
                buffer.sort()
                yield buffer
    if filled:
        buffer[:filled].sort()
        yield buffer[:filled]


def _sorted_ranges(table: Table) -> Iterator[Array]:
    """All keys in order, a range at a time, so that the rows of any one key come together."""
    step = max(1, SORT_KEYS >> 11)
    with os_errors_as(MachineError, "sort keys in the temporary folder (TMPDIR)"), tempfile.TemporaryFile() as file:
        runs = []
        for run in _sorted_runs(table):
            runs.append((file.tell(), len(run), run[::step].copy()))
            file.write(run.data)
        file.flush()

        marks = np.sort(np.concatenate([run_marks for _, _, run_marks in runs]))
        edges = [_INT64.min, *np.unique(marks[:: max(1, SORT_KEYS // step // 2)]).tolist(), _INT64.max + 1]
        for low, end in pairwise(edges):
            if low == end:
                continue
            pieces = []
            for offset, length, run_marks in runs:
                start = max(0, int(np.searchsorted(run_marks, low)) - 1) * step
                stop = min(length, int(np.searchsorted(run_marks, end - 1, "right")) * step)
                piece = np.empty(max(0, stop - start), np.int64)
                read_exactly(file.fileno(), piece.view(np.uint8).data, offset + start * 8, Path("a temporary file"))
                pieces.append(piece[np.searchsorted(piece, low) : np.searchsorted(piece, end - 1, "right")])
            keys = np.concatenate(pieces)
            keys.sort()
            yield keys


def _conflict(table: Table, repeated: Array) -> int | None:
    keys, rows = rows_with_keys(table, repeated)
    pairs = np.flatnonzero(keys[1:] == keys[:-1])
    step = max(1, _COMPARE_BYTES // table.vectors.row_bytes)
    for start in range(0, len(pairs), step):
        some = pairs[start : start + step]
        differs = (table.vectors.take(rows[some]) != table.vectors.take(rows[some + 1])).any(axis=1)
        if differs.any():
            return int(keys[some[differs][0]])
    return None


@dataclass(frozen=True)
class SurveyedTable:
    table: Table
    keys: Survey
    default: float = 0.0
    """Each value in the vector of a key that isn't stored."""
    keys_per_row: int = 0
    """The most that one lookup asks for, for each row of a request. 0 where the model's slots tell."""

    @cached_property
    def largest_value(self) -> float:
        """The greatest magnitude that a lookup can give. Finding it reads the whole table."""
        largest = np.float64(abs(self.default))
        with progress(f"Finding the range of {self.table.path.name}", self.keys.rows) as advance:
            for keys, vectors in self.table.row_blocks():
                largest = np.max([largest, vectors.max(initial=0), -vectors.min(initial=0)])
                advance(len(keys))
        return float(np.nan_to_num(largest, nan=np.inf, posinf=np.inf))


def storage_obstacles(table: Table, keys: Survey, options: Options, name: object) -> Iterator[str]:
    """What keeps a source's table, called `name`, from being stored as the options ask."""
    if options.target.key_dtype == "int32" and not 0 <= keys.lowest <= keys.highest <= INT32_MAX:
        yield (
            f"{table.path} has keys from {keys.lowest:,} to {keys.highest:,}. Merlin's plugin takes INT32 keys "
            f"and would truncate those outside 0 to {INT32_MAX:,}. Use --plugin bundled."
        )
    if options.tables == "reference" and isinstance(table.path, ObjectPath):
        yield f"{name} is in object storage, where no server can map it, so --tables reference can't apply."
    elif options.tables == "reference" and not table.is_hps_folder:
        yield f"{name} must be rewritten for HPS, so --tables reference can't apply. Use --tables copy."
