"""Exact lookups in a table that lives in Redis."""

import threading
import weakref

import numpy as np

from migrate.common.arrays import Array
from migrate.errors import CheckError
from migrate.tables.redis.cluster import Cluster, SlotCommands
from migrate.tables.redis.protocol import command
from migrate.tables.redis.row_cache import RowCache
from migrate.tables.redis.seals import check_table, inspecting, require_whole
from migrate.tables.redis.settings import RedisTables
from migrate.tables.tally import TableTally

_KEYS_PER_EXCHANGE = 1 << 16


class RedisTable:
    """A key is unknown only if its partition lacks it, and is whole both just before and just after."""

    def __init__(self, tables: RedisTables, number: int, default: float = 0.0, cached_share: float = 0.0) -> None:
        self._version, self._layout, self._default = tables.version, tables.layouts[number], default
        self._cache = RowCache(round(cached_share * self._version.manifest.tables[number].rows), self._layout.width)
        self._lock = threading.Lock()
        # By this name, `update --keep` sees that the table is still in use.
        self._cluster = Cluster(tables.settings, client_name=self._layout.tag)
        weakref.finalize(self, self._cluster.close)
        check_table(self._cluster, self._version, self._layout)

    def build_index(self) -> None:
        """Redis has the index."""

    def holds(self, keys: Array) -> Array:
        return self._find(keys)[0]

    def lookup(self, keys: Array, counter: TableTally | None = None) -> Array:
        found, vectors = self._find(keys)
        if counter:
            counter.add(keys, found)
        return vectors

    def _find(self, keys: Array) -> tuple[Array, Array]:
        distinct, inverse = np.unique(keys.astype(np.int64).ravel(), return_inverse=True)
        vectors = np.full((len(distinct), self._layout.width), self._default, np.float32)
        storable = (distinct >= -(2**31)) & (distinct < 2**32) if self._layout.key_bytes == 4 else True
        with self._lock:
            found = self._cache.read(distinct, vectors)
            wanted = np.flatnonzero(~found & storable)
            for start in range(0, len(wanted), _KEYS_PER_EXCHANGE):
                self._fetch(distinct, wanted[start : start + _KEYS_PER_EXCHANGE], vectors, found)
            fetched = wanted[found[wanted]]
            self._cache.keep(distinct[fetched], vectors[fetched])
        return found[inverse].reshape(keys.shape), vectors[inverse].reshape(*keys.shape, self._layout.width)

    def _fetch(self, keys: Array, wanted: Array, vectors: Array, found: Array) -> None:
        layout = self._layout
        stored = layout.stored(keys[wanted])
        groups = list(layout.by_partition(stored))
        results = self._cluster.run([self._reading(partition, stored[own]) for partition, own in groups])
        for (partition, own), (seal, before, rows, after) in zip(groups, results, strict=True):
            for count in before, after:
                require_whole(self._version, layout, partition, seal, count)
            values = [value for value in rows if value is not None]
            if wrong := set(map(len, values)) - {layout.row_bytes}:
                raise CheckError(
                    f"{layout.values_key(partition)} in Redis has a row of {min(wrong)} bytes; expected "
                    f"{layout.row_bytes}. Something else writes there. Delete that key, and push the tables again."
                )
            present = wanted[own[[value is not None for value in rows]]]
            data = np.frombuffer(b"".join(values), np.uint8).reshape(-1, layout.row_bytes)
            vectors[present] = layout.row_format.decode(data.view(layout.row_format.dtype))
            found[present] = True

    def _reading(self, partition: int, stored: Array) -> SlotCommands:
        key = self._layout.values_key(partition)
        return inspecting(self._layout, partition, command("HMGET", key, rows=(stored,)), command("HLEN", key))
