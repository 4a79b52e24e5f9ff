"""Counts the keys that each table is asked for, and those that it lacks. plugins/host/pooling.cpp counts alike."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from migrate.common.arrays import Array

_ADDING = threading.Lock()


class TableTally(NamedTuple):
    """Goes with one lookup."""

    totals: Any
    """Its table's keys and unknown keys, as a C array."""
    padding_key: int
    """It is padding unless the table stores it."""
    real: Array | None = None
    """As the keys. False for those that are padding, whatever their value."""
    used: Array | None = None
    """Places along the first axis of the keys, where not each is used exactly once."""

    def add(self, keys: Array, found: Array) -> None:
        real = self.real
        if self.used is not None:
            keys, found, real = keys[self.used], found[self.used], None if real is None else real[self.used]
        if real is None:
            asked, known = keys.size, np.count_nonzero(found)
        else:
            asked, known = np.count_nonzero(real), np.count_nonzero(found & real)
        if known < asked:
            padding = (keys == self.padding_key) > found
            asked -= np.count_nonzero(padding if real is None else padding & real)
        with _ADDING:
            self.totals[0] += asked
            self.totals[1] += asked - known


class KeyTally:
    """Any number of threads may count at once."""

    def __init__(self, totals: Sequence[int], padding_key: int) -> None:
        """It goes on from `totals`, which has each table's keys and then its unknown keys."""
        self._totals, pair = (ctypes.c_uint64 * len(totals))(*totals), ctypes.c_uint64 * 2
        starts = range(0, ctypes.sizeof(self._totals), ctypes.sizeof(pair))
        self.counters = [TableTally(pair.from_buffer(self._totals, start), padding_key) for start in starts]

    def totals(self) -> list[int]:
        return self._totals[:]
