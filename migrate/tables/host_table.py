"""The CPU's stand-in for HPS: exact lookups in a table folder."""

from pathlib import Path

import numpy as np

from migrate.common.arrays import Array
from migrate.common.row_formats import FLOAT32, RowFormat
from migrate.tables.file_watch import FileWatch
from migrate.tables.huge_pages import prefer_huge_pages
from migrate.tables.native_library import native_library
from migrate.tables.native_rows import NativeRows
from migrate.tables.numpy_rows import NumpyRows
from migrate.tables.pooling import Pooling, pool_vectors
from migrate.tables.scan import SCANS_WORTH_AN_INDEX, ScanningLookup
from migrate.tables.table import KEY_FILE, open_folder
from migrate.tables.tally import TableTally

_SMALL_BYTES = 32 << 20
_KEYS_WORTH_AN_INDEX = 1 << 21


class HostTable:
    """A large table answers its first few lookups by scanning, so one-off use never pays for an index."""

    def __init__(
        self,
        folder: Path,
        width: int,
        default: float = 0.0,
        watch: FileWatch | None = None,
        *,
        rows: RowFormat = FLOAT32,
        shared: bool = False,
    ) -> None:
        """`shared` files are another program's too, which may cut them short in the middle of a lookup."""
        self._table = open_folder(folder, width, rows)
        self._watch = watch or FileWatch([folder / KEY_FILE, folder / rows.file])
        self._default = default
        self._scanner = ScanningLookup(self._table)
        self._indexed: NativeRows | NumpyRows | None = None
        self._small = rows.table_bytes(self._table.records, width) <= _SMALL_BYTES
        self._shared = shared
        if self._small:
            self.build_index()

    def build_index(self) -> None:
        """Index every key, at up to 20 bytes each, and map the vectors. A small table's are read."""
        if self._indexed is None:
            table = self._table
            with self._watch.reading(by_name=True):
                keys = np.concatenate([block.keys for block in table.key_blocks()])
                if self._small:
                    vectors = table.vectors.read(0, table.records)
                else:
                    shape = table.records, table.vectors.width
                    vectors = np.memmap(table.vectors.path, table.vectors.dtype, "r", shape=shape)
                    prefer_huge_pages(vectors)
            stored, may_shrink = np.asarray(vectors), self._shared and not self._small
            if library := native_library():
                self._indexed = NativeRows(table, keys, stored, self._default, library)
            else:
                self._indexed = NumpyRows(table, keys, stored, self._default, may_shrink=may_shrink)
            self._scanner = ScanningLookup(table)

    def holds(self, keys: Array) -> Array:
        indexed = self._index_for(keys)
        with self._watch.reading(by_name=not indexed):
            return (indexed or self._scanner).find(keys) >= 0

    def lookup(self, keys: Array, threads: int = 1, counter: TableTally | None = None) -> Array:
        if not (indexed := self._index_for(keys)):
            with self._watch.reading(by_name=True):
                if counter:
                    counter.add(keys, self._scanner.find(keys) >= 0)
                return self._scanner.lookup(keys, self._default)
        with self._watch.reading():
            return indexed.lookup(keys, threads, counter)

    def pool(self, pooling: Pooling, threads: int = 1) -> None:
        if not (indexed := self._index_for(pooling.keys)):
            pool_vectors(pooling, self.lookup)
            return
        with self._watch.reading():
            indexed.pool(pooling, threads)

    def _index_for(self, keys: Array) -> NativeRows | NumpyRows | None:
        if self._scanner.scans >= SCANS_WORTH_AN_INDEX or keys.size >= _KEYS_WORTH_AN_INDEX:
            self.build_index()
        return self._indexed
