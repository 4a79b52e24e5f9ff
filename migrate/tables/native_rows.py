"""A table's index and rows in the native store."""

import ctypes
import os
import weakref

import numpy as np

from migrate.common.arrays import Array
from migrate.errors import MachineError
from migrate.tables.native_library import NativeLibrary, PoolRequest
from migrate.tables.pooling import Bag, Bags, Pooling
from migrate.tables.table import Table
from migrate.tables.tally import TableTally

_ROW_FORMATS = ("fp32", "fp16", "int8")
"""In the order of plugins/hps/row_format.hpp."""
_EACH_KEY = Bags([Bag(0, 1, 0)])
_UNCOUNTED = TableTally(None, 0)
_MOST_INDEXING_THREADS = 16


class NativeRows:
    """Any number of threads may use it at once, and none holds Python's lock meanwhile."""

    def __init__(self, table: Table, keys: Array, stored: Array, default: float, library: NativeLibrary) -> None:
        """`stored` has a row for each key. If it maps a file, that may shrink without harm to the process."""
        assert stored.flags.c_contiguous
        assert stored.nbytes == len(keys) * table.row_format.row_bytes(table.width)
        self._functions, self._instructions = library.functions, library.chosen_instructions()
        self._stored, self._path, self._width = stored, table.vectors.path, table.width
        keys, self._index = np.ascontiguousarray(keys, np.int64), ctypes.c_void_p()
        threads = min(len(os.sched_getaffinity(0)), _MOST_INDEXING_THREADS)
        if failure := self._functions.hps_index_build(keys.ctypes.data, len(keys), threads, self._index):
            raise MachineError(f"Could not index {table.path}. {failure.decode()}")
        # Not at exit, when another thread may still be reading it.
        weakref.finalize(self, self._functions.hps_index_free, self._index).atexit = False
        row_format = _ROW_FORMATS.index(table.row_format.name)
        self._table = self._index, stored.ctypes.data, len(keys), table.width, row_format, default

    def find(self, keys: Array) -> Array:
        """The row of each key, or -1."""
        wanted, rows = np.ascontiguousarray(keys, np.int64), np.empty(keys.shape, np.int64)
        self._functions.hps_index_find(self._index, wanted.ctypes.data, keys.size, rows.ctypes.data)
        return rows

    def lookup(self, keys: Array, threads: int = 1, counter: TableTally | None = None) -> Array:
        vectors = np.empty((keys.size, 1, self._width), np.float32)
        self.pool(Pooling(_EACH_KEY, keys.reshape(-1, 1), vectors, counter=counter), threads)
        return vectors.reshape(*keys.shape, self._width)

    def pool(self, pooling: Pooling, threads: int = 1) -> None:
        pooling.check(self._width)
        keys = np.require(pooling.keys, np.int32 if pooling.keys.dtype == np.int32 else np.int64, ["C", "A"])
        weights, divisors = _floats(pooling.weights), _floats(pooling.divisors)
        request = PoolRequest(
            keys=keys.ctypes.data,
            weights=None if weights is None else weights.ctypes.data,
            divisors=None if divisors is None else divisors.ctypes.data,
            bags=pooling.bags.packed.ctypes.data,
            output=pooling.output.ctypes.data,
            samples=keys.shape[0],
            columns=keys.shape[1],
            divisor_columns=0 if divisors is None else divisors.shape[1],
            bag_count=len(pooling.bags.items),
            places=pooling.output.shape[1],
            keys_are_int64=keys.itemsize == 8,
            mean=pooling.bags.mean,
        )
        totals, padding_key, real, _ = pooling.counter or _UNCOUNTED
        real = None if real is None else np.ascontiguousarray(real.reshape(keys.shape), bool)
        counting = totals, padding_key, None if real is None else real.ctypes.data
        if failure := self._functions.hps_pool(*self._table, request, self._instructions, threads, *counting):
            raise MachineError(f"Could not read {self._path}: {failure.decode()}")


def _floats(array: Array | None) -> Array | None:
    return None if array is None else np.require(array, np.float32, ["C", "A"])
