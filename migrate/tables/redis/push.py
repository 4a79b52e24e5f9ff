"""Loads a version's tables into Redis. A partition is sealed only once it has as many rows as the files give it."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property

import numpy as np

from migrate.common.arrays import Array
from migrate.common.checksums import checksum
from migrate.common.progress import progress
from migrate.common.schema import Schema
from migrate.errors import CheckError, InputError, MachineError, MigrateError, os_errors_as
from migrate.repository.manifest import FileStamp
from migrate.repository.ps_config import find_entry, local_folder, read_ps
from migrate.repository.volatile_db import check_connections, redis_block
from migrate.tables.integrity import stamps
from migrate.tables.key_index import mixed
from migrate.tables.redis.cluster import Cluster, OutageError, SlotCommands
from migrate.tables.redis.layout import KeyLayout
from migrate.tables.redis.protocol import command
from migrate.tables.redis.remainder import Remainder, undo
from migrate.tables.redis.removal import remove_partitions
from migrate.tables.redis.room import require_room
from migrate.tables.redis.seals import check_table, inspecting
from migrate.tables.redis.settings import RedisTables
from migrate.tables.table import KEY_FILE, Table, open_folder
from migrate.tables.writer import spot_check

BLOCK_BYTES = 4 << 20
"""For every 64 partitions, up to 16 times this, so that commands stay long."""
COUNTED_KEYS = 1 << 24
"""The most keys held at once while repeated ones are counted."""
_ROUNDS = 2


class PushedTable(Schema):
    model: str
    version: int
    tag: str
    """Its name in Redis."""
    rows: int
    sent_rows: int
    """Fewer than `rows` where an earlier push had done some or all of the work."""


def push_version(tables: RedisTables) -> list[PushedTable]:
    """A push that fails takes its rows out again. After a kill or an outage they stay, for the next one to go on."""
    version = tables.version
    if version.target.runs_hps:
        check_connections(redis_block(read_ps(version.repository) or {}) or {}, tables.settings.ps_file)
    with closing(Cluster(tables.settings)) as cluster:
        pushes = [_Push(cluster, tables, number) for number in range(len(tables.layouts))]
        require_room(cluster, {key: count for push in pushes for key, count in push.remainder.growth().items()})
        try:
            with os_errors_as(InputError, "read a table"):
                sent = [push.run() for push in pushes]
            # To make room for a later table, Redis may have evicted an earlier one.
            for layout in tables.layouts:
                try:
                    check_table(cluster, version, layout)
                except CheckError:
                    raise _losing_rows(layout) from None
        except MigrateError as error:
            begun = [push.remainder for push in pushes if push.remainder.is_begun]
            if isinstance(error, OutageError) or not begun:
                raise
            raise type(error)(f"{error} {undo(tables, begun)}") from None
    return [
        PushedTable(model=version.name, version=version.number, tag=layout.tag, rows=record.rows, sent_rows=count)
        for layout, record, count in zip(tables.layouts, version.manifest.tables, sent, strict=True)
    ]


class _Push:
    def __init__(self, cluster: Cluster, tables: RedisTables, number: int) -> None:
        self._cluster, self._settings, self._layout = cluster, tables.settings, tables.layouts[number]
        self._version, self._record = tables.version, tables.version.manifest.tables[number]
        entry = find_entry(self._version.repository, self._version.ps_name)
        if number >= len(entry.sparse_files):
            raise InputError(f"{self._settings.ps_file} lists too few sparse_files for {self._version.ps_name!r}.")
        self._folder = local_folder(self._version, entry.sparse_files[number])
        self.remainder = Remainder(cluster, tables, number)

    def run(self) -> int:
        """Return the number of rows sent."""
        starts, sent = self.remainder.starts, 0
        if not starts:
            return 0
        if not self._folder.is_dir():
            raise InputError(f"{self._folder} is missing. Push from a machine that has the tables of {self._version}.")
        table, before = open_folder(self._folder, self._layout.width, self._layout.row_format), self._stamps()
        self._check_files(table)
        self.remainder.clear_other_layout()
        counts = _RowCounts(table, self._layout)
        for _ in range(_ROUNDS):
            sent += self._send(table, starts, before)
            if not (starts := dict.fromkeys(self._seal(list(starts), counts), 0)):
                return sent
        raise _losing_rows(self._layout)

    def _check_files(self, table: Table) -> None:
        """The seal vouches for the table that was verified, so nothing else may go in under it."""
        record, checksums = self._record, self._version.manifest.checksums
        if record.stamps:
            if self._stamps() != record.stamps or spot_check(table) != record.spot_checksum:
                raise self._changed()
            return
        for name in KEY_FILE, table.row_format.file:
            with progress(f"Checking {name} of {self._layout.tag}", (self._folder / name).stat().st_size) as advance:
                found = checksum(self._folder / name, lambda offset, block: advance(block.nbytes))
            if found != checksums[f"{record.folder}/{name}"]:
                raise self._changed()

    def _stamps(self) -> dict[str, FileStamp]:
        return stamps(self._folder, self._layout.row_format)

    def _changed(self) -> CheckError:
        return CheckError(f"{self._folder} has changed since {self._version} was converted. Restore it and push again.")

    def _send(self, table: Table, starts: dict[int, int], checked: dict[str, FileStamp]) -> int:
        layout, sent = self._layout, 0
        with progress(f"Pushing {layout.tag}", table.records) as advance:
            advance(first := min(starts.values()))
            for start, keys, vectors in _blocks(table, first, layout.partitions):
                stored, stop = layout.stored(keys), start + len(keys)
                groups = [(n, own[own >= starts[n] - start]) for n, own in layout.by_partition(stored) if n in starts]
                writes = [self._writing(n, stored[own], vectors[own]) for n, own in groups if len(own)]
                # Once a changed row is in Redis, a cursor or an earlier seal vouches for it.
                if self._stamps() != checked:
                    raise self._changed()
                # Others may be filling the cluster too.
                require_room(self._cluster, self.remainder.growth())
                self.remainder.is_begun = True
                self._cluster.run(writes)
                self.remainder.advance([n for n, own in groups if len(own)], stop)
                sent += sum(len(own) for _, own in groups)
                advance(len(keys))
        return sent

    def _writing(self, partition: int, stored: Array, vectors: Array) -> SlotCommands:
        layout, policy = self._layout, self._settings.database.overflow_policy.removeprefix("evict_")
        commands = [command("HSET", layout.values_key(partition), rows=(stored, vectors))]
        if policy != "random":
            # HPS keeps the time of the last use as a time_t, or the number of uses as text.
            usage = np.array(int(time.time()), "<i8") if policy == "oldest" else np.array(b"1")
            commands.append(command("HSET", layout.usage_key(partition), rows=(stored, np.full(len(stored), usage))))
        return SlotCommands(layout.values_key(partition), commands)

    def _seal(self, partitions: list[int], counts: "_RowCounts") -> list[int]:
        """Return those that have lost or gained rows, and must start again."""
        layout, batches, failed = self._layout, [], []
        for partition, (_, rows) in zip(
            partitions, self._cluster.run([inspecting(layout, n) for n in partitions]), strict=True
        ):
            commands = [command("UNLINK", layout.cursor_key(partition))]
            if counts.is_right(partition, rows):
                commands.insert(0, command("SET", layout.seal_key(partition), layout.mark(rows)))
            else:
                failed.append(partition)
                # With too few rows it is only filled up: Merlin's plugin may be serving them.
                if rows > counts.distinct[partition]:
                    remove_partitions(self._cluster, layout, [partition])
            batches.append(SlotCommands(layout.values_key(partition), commands))
        self._cluster.run(batches)
        return failed


class _RowCounts:
    """How many rows the key file gives each partition."""

    def __init__(self, table: Table, layout: KeyLayout) -> None:
        self._table, self._layout = table, layout

    def is_right(self, partition: int, rows: int) -> bool:
        return bool(rows == self._listed[partition] or rows == self.distinct[partition])

    @cached_property
    def _listed(self) -> Array:
        return np.array(sum(self._count(block.keys) for block in self._table.key_blocks()))

    @cached_property
    def distinct(self) -> Array:
        """Slower, and needed only where keys repeat or rows were lost. Each pass takes a share of the keys."""
        passes, total = -(-self._table.records // COUNTED_KEYS), np.zeros(self._layout.partitions, np.int64)
        with progress(f"Counting the keys of {self._layout.tag}", passes) as advance:
            for share in range(passes):
                blocks = (block.keys for block in self._table.key_blocks())
                own = [np.unique(keys[(mixed(keys) >> np.uint64(32)) % np.uint64(passes) == share]) for keys in blocks]
                total += self._count(np.unique(np.concatenate(own)))
                advance(1)
        return total

    def _count(self, keys: Array) -> Array:
        return np.bincount(self._layout.partition_of(self._layout.stored(keys)), minlength=self._layout.partitions)


def _blocks(table: Table, first: int, partitions: int) -> Iterator[tuple[int, Array, Array]]:
    assert table.keys
    step = max(1, BLOCK_BYTES * min(16, -(-partitions // 64)) // (table.vectors.row_bytes + 24))
    for start in range(first, table.records, step):
        stop = min(start + step, table.records)
        yield start, table.keys.read(start, stop)[:, 0], table.vectors.read(start, stop)


def _losing_rows(layout: KeyLayout) -> MachineError:
    return MachineError(
        f"Redis lost rows of {layout.tag} while the tables were being pushed. Give every node enough memory and "
        "maxmemory-policy noeviction, then push again."
    )
