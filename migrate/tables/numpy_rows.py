"""A table's index and rows where there is no native store. It has the methods of NativeRows, and ignores `threads`."""

from migrate.common.arrays import Array
from migrate.tables.key_index import index_keys
from migrate.tables.mapped_rows import take_mapped
from migrate.tables.pooling import Pooling, pool_vectors
from migrate.tables.table import Table
from migrate.tables.tally import TableTally


class NumpyRows:
    def __init__(self, table: Table, keys: Array, stored: Array, default: float, *, may_shrink: bool) -> None:
        """`stored` has a row for each key. `may_shrink` says that it maps a file which others may cut short."""
        self._table, self._index, self._stored = table, index_keys(keys), stored
        self._default, self._may_shrink = default, may_shrink

    def find(self, keys: Array) -> Array:
        return self._index.find(keys)

    def lookup(self, keys: Array, threads: int = 1, counter: TableTally | None = None) -> Array:
        rows = self.find(keys)
        absent = rows < 0
        if counter:
            counter.add(keys, ~absent)
        if self._may_shrink:
            taken = take_mapped(self._stored, rows, self._table.vectors.path)
        else:
            taken = self._stored.take(rows, axis=0, mode="clip")
        vectors = self._table.row_format.decode(taken)
        vectors[absent] = self._default
        return vectors

    def pool(self, pooling: Pooling, threads: int = 1) -> None:
        pool_vectors(pooling, self.lookup)
