"""A table in any of HugeCTR's layouts, read a block at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from migrate.common.arrays import Array
from migrate.common.checksums import read_exactly, shortened
from migrate.common.object_paths import REQUESTS_AT_ONCE, ObjectPath
from migrate.common.row_formats import FLOAT32, RowFormat
from migrate.errors import InputError, os_errors_as

KEY_FILE = "key"
VECTOR_FILE = FLOAT32.file
_READ_BYTES = 4 << 20


@dataclass(frozen=True)
class Column:
    """`width` values in each of a file's records."""

    path: Path
    dtype: str
    width: int = 1
    offset: int = 0
    record_bytes: int | None = None
    """Given where a record holds other columns too."""

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * self.width

    @property
    def stride(self) -> int:
        return self.record_bytes or self.row_bytes

    def read(self, start: int, stop: int) -> Array:
        buffer = np.empty((stop - start - 1) * self.stride + self.row_bytes, np.uint8)
        if isinstance(self.path, ObjectPath):
            self.path.read_into(buffer.data, self.offset + start * self.stride)
        else:
            with os_errors_as(InputError, "read a table"), self.path.open("rb", buffering=0) as file:
                read_exactly(file.fileno(), buffer.data, self.offset + start * self.stride, self.path)
        strides = (self.stride, np.dtype(self.dtype).itemsize)
        return np.ndarray((stop - start, self.width), self.dtype, buffer.data, strides=strides)

    def take(self, rows: Array) -> Array:
        """Read scattered rows. A memory map would pull in their neighbours too."""
        offsets, length = (self.offset + rows * self.stride).tolist(), self.row_bytes
        if isinstance(self.path, ObjectPath):
            taken = b"".join(self.path.gather(offsets, length))
        else:
            with os_errors_as(InputError, "read a table"), self.path.open("rb", buffering=0) as file:
                descriptor = file.fileno()
                taken = b"".join([os.pread(descriptor, length, offset) for offset in offsets])
        if len(taken) != len(rows) * length:
            raise shortened(self.path)
        return np.frombuffer(taken, self.dtype).reshape(len(rows), self.width)


class KeyBlock(NamedTuple):
    keys: Array
    rows: Array
    slots: Array | None


@dataclass(frozen=True)
class Table:
    path: Path
    """The file or folder to name in messages."""
    records: int
    keys: Column | None
    """None where a row's number is its key."""
    vectors: Column
    slot_ids: Column | None = None
    only_slots: tuple[int, ...] | None = None
    """Leaves out the rows of all other slots."""
    row_format: RowFormat = FLOAT32
    """Of a table that we wrote. `vectors` then holds stored rows, for it to decode."""

    @property
    def width(self) -> int:
        return self.vectors.width - self.row_format.extra_columns

    @property
    def is_hps_folder(self) -> bool:
        return self.only_slots is None and self.vectors == Column(self.path / VECTOR_FILE, "<f4", self.width)

    def key_blocks(self, *, with_slots: bool = False) -> Iterator[KeyBlock]:
        for start, stop in self.spans(self.keys.stride if self.keys else 8):
            yield self._key_block(start, stop, with_slots)

    def row_blocks(self) -> Iterator[tuple[Array, Array]]:
        """Keys as int64 and their vectors as float32."""
        return (self.row_block(start, stop) for start, stop in self.spans(self.vectors.stride))

    def row_block(self, start: int, stop: int) -> tuple[Array, Array]:
        block = self._key_block(start, stop, with_slots=False)
        vectors = self.vectors.read(start, stop)
        if self.only_slots is not None:
            vectors = vectors[block.rows - start]
        with np.errstate(over="ignore"):
            return block.keys, np.ascontiguousarray(self.row_format.decode(vectors), "<f4")

    def spans(self, stride: int, block_bytes: int | None = None) -> Iterator[tuple[int, int]]:
        """Of as many records as are read at once, where each has `stride` bytes."""
        ranges = REQUESTS_AT_ONCE if isinstance(self.vectors.path, ObjectPath) else 1
        step = max(1, ranges * (block_bytes or _READ_BYTES) // max(stride, 8))
        return ((start, min(start + step, self.records)) for start in range(0, self.records, step))

    def _key_block(self, start: int, stop: int, with_slots: bool) -> KeyBlock:
        rows = np.arange(start, stop)
        keys = np.ascontiguousarray(self.keys.read(start, stop)[:, 0], "<i8") if self.keys else rows
        if self.slot_ids is None or not (with_slots or self.only_slots is not None):
            return KeyBlock(keys, rows, None)
        slots = self.slot_ids.read(start, stop)[:, 0]
        if self.only_slots is None:
            return KeyBlock(keys, rows, slots)
        kept = np.isin(slots, self.only_slots)
        return KeyBlock(keys[kept], rows[kept], slots[kept])


def file_size(path: Path) -> int:
    if not path.is_file():
        state = "is not a file" if path.exists() else "is a broken link" if path.is_symlink() else "is missing"
        raise InputError(f"{path} {state}.")
    return path.stat().st_size


def open_folder(folder: Path, width: int, row_format: RowFormat = FLOAT32, *, with_slot_ids: bool = False) -> Table:
    """A folder with `key` and `emb_vector`, as HugeCTR writes from v3.1 on and as HPS reads, or one of ours."""
    keys = Column(folder / KEY_FILE, "<i8")
    vectors = Column(folder / row_format.file, row_format.dtype, width + row_format.extra_columns)
    key_bytes, vector_bytes = file_size(keys.path), file_size(vectors.path)
    rows, odd_bytes = divmod(key_bytes, 8)
    if odd_bytes or not rows:
        raise InputError(f"{keys.path} has {key_bytes:,} bytes; expected one or more 8-byte keys. Copy it again.")
    if vector_bytes != rows * vectors.row_bytes:
        fitting_width, rest = divmod(vector_bytes, rows * 4)
        cause = (
            f"That fits vectors of {fitting_width} floats: check that the table and the graph belong together."
            if fitting_width and not rest and not row_format.rounds
            else "One of the two files is incomplete or from another snapshot."
        )
        raise InputError(
            f"{vectors.path} has {vector_bytes:,} bytes, but the {rows:,} keys in {keys.path} with {width} floats "
            f"each need {rows * vectors.row_bytes:,}. {cause}"
        )
    slot_ids = Column(folder / "slot_id", "<i8")
    if not (with_slot_ids and slot_ids.path.exists()):
        return Table(folder, rows, keys, vectors, row_format=row_format)
    if (slot_bytes := file_size(slot_ids.path)) != key_bytes:
        raise InputError(f"{slot_ids.path} has {slot_bytes:,} bytes; expected {key_bytes:,}, as many as the key file.")
    return Table(folder, rows, keys, vectors, slot_ids, row_format=row_format)
