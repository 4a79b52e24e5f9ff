"""A few megabytes that tell a table's file from another day's. plugins/hps/identity.cpp follows the same rule."""

import os
import zlib
from pathlib import Path

from migrate.common.object_paths import ObjectPath

_WINDOWS, _WINDOW_BYTES = 256, 16 << 10


def fingerprint(path: Path) -> str:
    """The CRC-32 of the size and of evenly spread windows, from the first byte to the last. A small file is one."""
    with path.open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        count, length = (1, size) if size <= _WINDOWS * _WINDOW_BYTES else (_WINDOWS, _WINDOW_BYTES)
        offsets = [number * (size - length) // (_WINDOWS - 1) for number in range(count)]
        local = (os.pread(file.fileno(), length, offset) for offset in offsets)
        crc = zlib.crc32(size.to_bytes(8, "little"))
        for window in path.gather(offsets, length) if isinstance(path, ObjectPath) else local:
            crc = zlib.crc32(window, crc)
    return f"{crc:08x}"
