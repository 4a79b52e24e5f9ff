"""Counts the values that each of a compiled step's Categorify columns is given, and those that its vocabulary lacks."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from migrate.sources.old_repository.standalone.vocabulary import UNSEEN

_MOST_WAITING_BYTES = 1 << 19


class UnseenValues:
    """Small batches wait to be counted together, since NumPy's calls would slow each by a tenth."""

    def __init__(self, encoded: Sequence[Sequence[str]]) -> None:
        """Each is a column, and the name of the program's int64 ids for it."""
        self.columns, self._names = [column for column, _ in encoded], [name for _, name in encoded]
        self._totals, self._lock = np.zeros((len(encoded), 2), np.int64), threading.Lock()
        self._ids: list[bytes] = []
        self._lengths: list[int] = []
        self._waiting = 0

    def add(self, held: Mapping[Any, Any]) -> None:
        ids = list(map(held.__getitem__, self._names))
        with self._lock:
            self._ids.append(b"".join(ids))
            self._lengths += map(len, ids)
            self._waiting += len(self._ids[-1]) + len(ids)
            if self._waiting > _MOST_WAITING_BYTES:
                self._count()

    def totals(self) -> list[int]:
        """Each column's values and then its unseen ones. Any thread may ask."""
        with self._lock:
            if self._lengths:
                self._count()
            totals: list[int] = self._totals.ravel().tolist()
        return totals

    def _count(self) -> None:
        (unseen,) = (np.frombuffer(b"".join(self._ids), np.int64) == UNSEEN).nonzero()
        ends = np.array([0, *self._lengths]).cumsum()
        before = np.array([ends, unseen.searchsorted(ends)]).T
        self._totals += (before[1:] - before[:-1]).reshape(-1, *self._totals.shape).sum(axis=0)
        self._ids, self._lengths, self._waiting = [], [], 0
