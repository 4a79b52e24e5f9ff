"""Counts the values that each of a compiled step's Categorify columns is given, and those that its vocabulary lacks."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from migrate.sources.old_repository.standalone.vocabulary import UNSEEN

_MOST_WAITING_BYTES = 1 << 16


class UnseenValues:
    """Small batches wait to be counted together, since NumPy's calls would slow each by a tenth."""

    def __init__(self, encoded: Sequence[Mapping[str, Any]]) -> None:
        """Each has its `column`, and the names of the program's `ids` for it and of any flags for its `nulls`."""
        self.columns: list[str] = [each["column"] for each in encoded]
        self._id_names = [each["ids"] for each in encoded]
        # Without flags the ids do as well, since an unseen one is never 1.
        self._null_names = [each["nulls"] or each["ids"] for each in encoded]
        self._totals, self._lock = np.zeros((len(encoded), 2), np.int64), threading.Lock()
        self._ids: list[bytes] = []
        self._nulls: list[bytes] = []
        self._waiting = 0
        self._lengths: list[int] = []

    def add(self, held: Mapping[Any, Any]) -> None:
        ids: list[Any] = list(map(held.__getitem__, self._id_names))
        with self._lock:
            self._ids.append(b"".join(ids))
            self._nulls.append(b"".join(map(held.__getitem__, self._null_names)))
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
        ids, nulls = (np.frombuffer(b"".join(parts), np.int64) for parts in (self._ids, self._nulls))
        unseen = (ids == UNSEEN) & (nulls != 1)
        ends = np.array([0, *self._lengths]).cumsum()
        before = np.array([ends, unseen.nonzero()[0].searchsorted(ends)]).T
        self._totals += (before[1:] - before[:-1]).reshape(-1, *self._totals.shape).sum(axis=0)
        self._ids, self._nulls, self._lengths, self._waiting = [], [], [], 0
