"""Divides `--gpu-memory` among a model's tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from migrate.common.text import size
from migrate.errors import InputError
from migrate.options import Options
from migrate.tables.key_counts import Ranking
from migrate.tables.survey import SurveyedTable, index_bytes

_SMALL_PART = 10
"""Where requests decide, a table is still taken whole if it needs at most a tenth of the budget."""
_HPS_SLOT_BYTES = 16
"""NVIDIA's cache keeps a key and a counter with each vector."""


@dataclass(frozen=True)
class Footprint:
    """What one table takes of a GPU."""

    rows: int
    row_bytes: int
    index_bytes: int

    @property
    def vector_bytes(self) -> int:
        return self.rows * self.row_bytes


def footprints(tables: Sequence[SurveyedTable], options: Options, *, ranked: bool = False) -> list[Footprint]:
    found = []
    for stored in tables:
        rows, row_bytes = max(1, stored.keys.rows), options.row_format.row_bytes(stored.table.width)
        if options.target.writes_for_hps:
            found.append(Footprint(rows, row_bytes + _HPS_SLOT_BYTES, 0))
        elif options.redis:
            found.append(Footprint(rows, row_bytes, 0))
        else:
            # Consecutive keys need an index too, once their rows have moved.
            found.append(Footprint(rows, row_bytes, max(index_bytes(stored.keys), 4 * rows * ranked)))
    return found


def room_for_vectors(tables: Sequence[Footprint], budget: int) -> int:
    if (indexes := sum(table.index_bytes for table in tables)) > budget:
        raise InputError(
            f"--gpu-memory {size(budget)} is too little: the tables' indexes are always on the GPU, and take "
            f"{indexes:,} bytes. Give at least that, or keep the tables in Redis with --redis."
        )
    return budget - indexes


def equal_shares(tables: Sequence[Footprint], budget: int) -> list[int]:
    """How many of each table's rows fit, where all must have the same share."""
    room, whole = room_for_vectors(tables, budget), sum(table.vector_bytes for table in tables)
    return [min(table.rows, table.rows * room // whole) for table in tables]


def divide(tables: Sequence[Footprint], budget: int, rankings: Sequence[Ranking] = ()) -> list[int]:
    """How many of each table's rows fit. Small tables are whole.

    The others get equal room or, with rankings, the rows that answer the most lookups for their bytes.
    """
    room, taken = room_for_vectors(tables, budget), [0] * len(tables)
    waiting = sorted(range(len(tables)), key=lambda number: tables[number].vector_bytes)
    while waiting:
        table, fair = tables[waiting[0]], room // len(waiting)
        if rankings and table.vector_bytes > min(fair, budget // _SMALL_PART):
            break
        taken[waiting.pop(0)] = rows = min(table.rows, fair // table.row_bytes)
        room -= rows * table.row_bytes

    offers = [(*offer, number) for number in waiting for offer in _offers(tables[number], rankings[number])]
    for _, rows, number in sorted(offers, reverse=True):
        rows = min(rows, room // tables[number].row_bytes)
        taken[number] += rows
        room -= rows * tables[number].row_bytes
    return taken


def _offers(table: Footprint, ranking: Ranking) -> Iterator[tuple[float, int]]:
    """Lookups for each byte, and how many rows promise that."""
    rows_with = dict(ranking.levels.tolist())
    yield from ((count / table.row_bytes, rows) for count, rows in rows_with.items())
    if unseen := table.rows - sum(rows_with.values()):
        # Good and Turing: together, unseen keys are asked for about as often as those seen once.
        yield min(0.5, rows_with.get(1, 0) / unseen) / table.row_bytes, unseen
