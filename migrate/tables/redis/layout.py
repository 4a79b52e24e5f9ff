"""Where HPS 24.06 keeps a table's rows in Redis, and the seal that says that they are all there."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from migrate.common.arrays import Array
from migrate.common.row_formats import FLOAT32, RowFormat


@dataclass(frozen=True)
class KeyLayout:
    """plugins/redis/rows.cpp follows the same rules."""

    tag: str
    table_id: str
    """Stands for the table's content."""
    width: int
    key_bytes: int
    partitions: int
    row_format: RowFormat = FLOAT32

    @property
    def row_bytes(self) -> int:
        return self.row_format.row_bytes(self.width)

    def values_key(self, partition: int) -> str:
        return self._key(partition, "v")

    def usage_key(self, partition: int) -> str:
        """The hash of times or counts from which HPS chooses what to evict."""
        return self._key(partition, "t")

    def seal_key(self, partition: int) -> str:
        return self._key(partition, "seal")

    def cursor_key(self, partition: int) -> str:
        return self._key(partition, "cursor")

    def all_keys(self, partition: int) -> list[str]:
        return [key(partition) for key in (self.seal_key, self.cursor_key, self.values_key, self.usage_key)]

    def mark(self, count: int) -> bytes:
        """A seal, with the partition's rows, or a cursor, with the rows of the file that have been sent."""
        # Two formats may have rows of one length, so a reader that expects another must find no seal of its own.
        width = f"{self.width}:{self.row_format.name}" if self.row_format.rounds else self.width
        return f"{self.table_id} {width} {self.key_bytes} {self.partitions} {count}".encode()

    def count_in(self, mark: bytes | None) -> int | None:
        """None unless the mark is of this very table and layout."""
        count = (mark or b"").rpartition(b" ")[2]
        return int(count) if count.isdigit() and mark == self.mark(int(count)) else None

    def is_foreign(self, mark: bytes | None) -> bool:
        return mark is not None and not mark.startswith(f"{self.table_id} ".encode())

    def stored(self, keys: Array) -> Array:
        """Keys as the bytes of a hash's fields. HPS's 32-bit keys are unsigned."""
        return keys.astype(f"<u{self.key_bytes}")

    def partition_of(self, stored: Array) -> Array:
        partitions: Array = (mix(stored) % np.uint64(self.partitions)).astype(np.uint16)
        return partitions

    def by_partition(self, stored: Array) -> Iterator[tuple[int, Array]]:
        """The positions of each partition's keys, in their order."""
        partitions = self.partition_of(stored)
        cuts = np.cumsum(np.bincount(partitions, minlength=self.partitions))[:-1]
        groups = np.split(np.argsort(partitions, kind="stable"), cuts)
        return ((partition, positions) for partition, positions in enumerate(groups) if len(positions))

    def _key(self, partition: int, suffix: str) -> str:
        # The braces put a partition's keys in one slot, so that they stay on one node.
        return f"hps_et{{{self.tag}/p{partition}}}{suffix}"


def partitions_in(mark: bytes | None) -> int:
    words = (mark or b"").split()
    return int(words[3]) if len(words) == 5 and words[3].isdigit() else 0


def mix(stored: Array) -> Array:
    """Pelle Evensen's rrxmrrxmsx_0, by which HPS chooses a key's partition."""
    value: Array = stored.astype(np.uint64)
    for first, second, multiplier in (25, 50, 0xA24BAED4963EE407), (24, 49, 0x9FB21C651E98DF25):
        value ^= _rotated(value, first) ^ _rotated(value, second)
        value *= np.uint64(multiplier)
    value ^= value >> np.uint64(28)
    return value


def _rotated(value: Array, bits: int) -> Array:
    rotated: Array = (value >> np.uint64(bits)) | (value << np.uint64(64 - bits))
    return rotated
