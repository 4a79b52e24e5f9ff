"""The CPU's local tier: rows that Redis has lately given."""

import numpy as np

from migrate.common.arrays import Array
from migrate.tables.key_index import mixed

MOST_BYTES = 1 << 30


class RowCache:
    """Each key has one place, and takes it over from whichever was there. Memory is touched only as rows arrive."""

    def __init__(self, rows: int, width: int) -> None:
        self._capacity = min(rows, MOST_BYTES // (4 * width + 9))
        self._used = np.zeros(self._capacity, bool)
        self._keys = np.zeros(self._capacity, np.int64)
        self._vectors = np.zeros((self._capacity, width), np.float32)

    def read(self, keys: Array, vectors: Array) -> Array:
        """Fill in the vectors that it has, and return which those are."""
        if not self._capacity:
            return np.zeros(len(keys), bool)
        places = self._places(keys)
        hits: Array = self._used[places] & (self._keys[places] == keys)
        vectors[hits] = self._vectors[places[hits]]
        return hits

    def keep(self, keys: Array, vectors: Array) -> None:
        if self._capacity:
            places, chosen = np.unique(self._places(keys), return_index=True)
            self._used[places] = False
            self._keys[places], self._vectors[places] = keys[chosen], vectors[chosen]
            self._used[places] = True

    def _places(self, keys: Array) -> Array:
        places: Array = ((mixed(keys) >> np.uint64(32)) % np.uint64(self._capacity)).astype(np.intp)
        return places
