"""Finds which places of a request hold keys, and which values they may have, by changing one at a time."""

from dataclasses import dataclass

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.graph_tables import GraphTable
from migrate.sources.onnx.layout_search import USUAL
from migrate.sources.onnx.request_layout import RequestLayout
from migrate.tables.scan import sample_keys

_POOL_KEYS = 4096


@dataclass(frozen=True)
class KeyRange:
    highest: int
    usual: int
    """Below `highest` where the graph takes any number, as it does if it hashes or clamps them."""
    takes_negatives: bool
    is_fraction: bool
    """Whether it is a float that the graph puts in buckets."""
    stored: Array | None
    """Values that give stored keys, where a table has keys of its own."""


class KeyProbe:
    def __init__(self, export: Export, layout: RequestLayout) -> None:
        self._export, self._rng = export, np.random.default_rng(0)
        self._skeleton = layout.skeleton(2, USUAL, self._rng)
        self._zeros = layout.filled(self._skeleton, 0)
        self._base = self.keys_within_tables(self._zeros)
        self._pools: dict[str, Array] = {}

    def keys_within_tables(self, inputs: Tensors) -> Tensors | None:
        """None if any is outside a table whose keys are row numbers."""
        try:
            traced = self._export.trace_keys(inputs)
        except Exception:  # ONNX Runtime's errors have no other base.
            return None
        for table in self._export.tables:
            if (count := _row_count(table)) is not None:
                for keys in (traced[read.keys] for read in table.lookups):
                    if keys.size and not -count <= int(keys.min()) <= int(keys.max()) < count:
                        return None
        return traced

    def key_range(self, name: str, column: int) -> KeyRange | None:
        """None if the column makes no difference to any key."""
        dtype = self._zeros[name].dtype
        if self._base is None or dtype.kind == "b":
            return None

        def attempt(value: float) -> Tensors | None:
            changed = np.where(self._skeleton.columns[name] == column, dtype.type(value), dtype.type(0))
            return self.keys_within_tables(self._zeros | {name: changed})

        top = 2 ** min(np.finfo(dtype).nmant + 1, 53) if dtype.kind == "f" else min(int(np.iinfo(dtype).max), 2**62)
        one, most = attempt(1), attempt(top)
        steps = self._changes(one)
        reached = [table for table, _, _ in (*steps, *self._changes(most))]
        if one is not None and most is not None and not reached:
            return None
        highest = top
        if most is None:
            guess = min((count - 1 - start for table, start, _ in steps if (count := _row_count(table))), default=0)
            low, high = 0, top
            for middle in guess, guess + 1:
                if low < middle < high:
                    low, high = (low, middle) if attempt(middle) is None else (middle, high)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if attempt(middle) is None else (middle, high)
            highest = low
        pools = [self._pool(table) - start for table, start, step in steps if step == 1 and not _row_count(table)]
        stored = np.concatenate(pools) if pools else None
        if stored is not None:
            lowest = 0 if most is None or dtype.kind == "u" else -top if dtype.kind == "f" else np.iinfo(dtype).min
            stored = stored[(stored >= lowest) & ((stored <= highest) | (highest == 2**62))]
        return KeyRange(
            highest,
            highest
            if most is None
            else min(highest, max(_row_count(table) or 2**20 for table in reached or self._export.tables)),
            dtype.kind != "u" and attempt(-1) is not None and attempt(-highest) is not None,
            dtype.kind == "f" and (not highest or bool(self._changes(attempt(0.5)))),
            stored if stored is not None and len(stored) else None,
        )

    def _changes(self, traced: Tensors | None) -> list[tuple[GraphTable, int, int]]:
        """For each lookup whose keys differ from those of zeros: its table, such a key before, and by how much."""
        found = []
        for table in self._export.tables if traced and self._base else ():
            for read in table.lookups:
                before, after = (each[read.keys].ravel() for each in (self._base or {}, traced or {}))
                if before.shape == after.shape and len(places := np.flatnonzero(before != after)):
                    found.append((table, int(before[places[0]]), int(after[places[0]]) - int(before[places[0]])))
        return found

    def _pool(self, table: GraphTable) -> Array:
        assert table.rows
        if table.name not in self._pools:
            keys, wrap = sample_keys(table.rows.table, table.rows.keys.rows, _POOL_KEYS, self._rng), table.rows.wrap
            self._pools[table.name] = np.where(keys >= 2**31, keys - wrap, keys)
        return self._pools[table.name]


def _row_count(table: GraphTable) -> int | None:
    """None for a table that takes any key."""
    return table.row_count if table.rows is None or table.rows.is_numbered else None


def key_ranges(probe: KeyProbe, layout: RequestLayout) -> dict[str, dict[int, KeyRange]]:
    """By input and column."""
    columns = layout.skeleton(2, USUAL, np.random.default_rng(0)).columns
    return {
        spec.name: {
            n: found for n in np.unique(columns[spec.name]).tolist() if (found := probe.key_range(spec.name, n))
        }
        for spec in layout.inputs
        if spec.holds_keys
    }
