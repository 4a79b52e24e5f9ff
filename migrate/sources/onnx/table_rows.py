"""The rows behind one of a graph's tables, and what its keys mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from migrate.common.arrays import Array
from migrate.tables.scan import ScanningLookup
from migrate.tables.survey import Survey, survey
from migrate.tables.table import Table


@dataclass
class TableRows:
    table: Table
    replaces: bool = False
    """Whether they come from outside the graph, which has only a stand-in."""
    default: float = 0.0
    unsigned: bool = False
    """Whether a request's INT32 keys are read as unsigned, as NVIDIA's plugin reads them."""
    adopted: bool = False
    """Whether an HPS_TRT node read them, to which a negative key is just another key."""

    @property
    def is_numbered(self) -> bool:
        """Whether a row's number is its key."""
        return self.table.keys is None

    @property
    def counts_from_end(self) -> bool:
        return self.is_numbered and not self.adopted

    @cached_property
    def keys(self) -> Survey:
        count = self.table.records
        return Survey(count, 0, count - 1, True, {}, 0, None) if self.is_numbered else survey(self.table)

    @property
    def wrap(self) -> int:
        """What is added to a negative key."""
        if self.counts_from_end:
            return self.table.records
        return 2**32 if self.unsigned and self.keys.highest >= 2**31 else 0

    def find(self, keys: Array) -> Array:
        """The row of each key of a request, or -1."""
        keys = keys.astype(np.int64)
        return self.find_stored(np.where(keys < 0, keys + self.wrap, keys))

    def find_stored(self, keys: Array) -> Array:
        if self.is_numbered:
            return np.where((keys >= 0) & (keys < self.table.records), keys, -1)
        return self._scanner.find(keys)

    def vectors(self, rows: Array) -> Array:
        distinct, inverse = np.unique(rows.ravel(), return_inverse=True)
        vectors = np.full((len(distinct), self.table.width), self.default, np.float32)
        vectors[distinct >= 0] = self.table.vectors.take(distinct[distinct >= 0])
        return vectors[inverse].reshape(*rows.shape, self.table.width)

    @cached_property
    def _scanner(self) -> ScanningLookup:
        return ScanningLookup(self.table)
