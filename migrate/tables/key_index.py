"""Exact indexes from keys to rows, for whole batches at a time."""

import numpy as np

from migrate.common.arrays import Array

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PROBES = 3
COMPACT = 4
"""A direct map with up to this many entries for each row is no larger than a hashed index."""


def mixed(keys: Array) -> Array:
    """Spread int64 keys over uint64. The multiplier is odd, so different keys stay different."""
    result: Array = keys.view(np.uint64) * _ODD_MULTIPLIER
    return result


class DirectIndex:
    """One entry for each value from the lowest key to the highest, and one more for all others."""

    def __init__(self, keys: Array, lowest: int, span: int) -> None:
        self._lowest = np.int64(lowest)
        self._rows = np.full(span + 1, -1, np.int32)
        # A repeated key keeps its last row, as in HPS.
        np.maximum.at(self._rows, keys - self._lowest, np.arange(len(keys), dtype=np.int32))

    def find(self, keys: Array) -> Array:
        """The row of each key, or -1."""
        # Read as unsigned, a key below the lowest wraps round to beyond the highest.
        places = (keys.astype(np.int64, copy=False) - self._lowest).view(np.uint64)
        rows: Array = self._rows.take(np.minimum(places, np.uint64(len(self._rows) - 1)).view(np.int64))
        return rows


class HashedIndex:
    """Mixed keys in sorted order, with a directory of where each run of leading bits starts."""

    def __init__(self, keys: Array) -> None:
        hashes = mixed(keys)
        order = np.argsort(hashes)
        hashes = hashes[order]
        starts = np.flatnonzero(np.concatenate([[True], hashes[1:] != hashes[:-1]]))
        if len(starts) < len(keys):
            # A repeated key keeps its last row, as in HPS.
            hashes, order = hashes[starts], np.maximum.reduceat(order, starts)
        position_type = np.int32 if len(keys) < 2**31 else np.int64
        self._hashes: Array = hashes
        self._rows: Array = order.astype(position_type)
        del order, starts

        bits = len(hashes).bit_length()
        self._shift = np.uint64(64 - bits)
        prefixes = np.arange(1 << bits, dtype=np.uint64) << self._shift
        self._directory: Array = np.searchsorted(hashes, prefixes).astype(position_type)

    def find(self, keys: Array) -> Array:
        """The row of each key, or -1."""
        wanted = mixed(np.ascontiguousarray(keys, np.int64).ravel())
        positions = self._directory.take((wanted >> self._shift).view(np.int64))
        behind = np.flatnonzero(self._hashes.take(positions, mode="clip") < wanted)
        for _ in range(_PROBES):
            positions[behind] += 1
            behind = behind[self._hashes.take(positions[behind], mode="clip") < wanted[behind]]
        positions[behind] = np.searchsorted(self._hashes, wanted[behind])
        found = self._hashes.take(positions, mode="clip") == wanted
        return np.where(found, self._rows.take(positions, mode="clip"), -1).reshape(keys.shape)


KeyIndex = DirectIndex | HashedIndex


def index_keys(keys: Array) -> KeyIndex:
    lowest = int(keys.min())
    span = int(keys.max()) - lowest + 1
    return DirectIndex(keys, lowest, span) if span <= COMPACT * len(keys) < 2**31 else HashedIndex(keys)
