"""A few megabytes that tell a table's file from another day's. plugins/hps/identity.cpp follows the same rule."""

import os
import zlib
from pathlib import Path

_WINDOWS, _WINDOW_BYTES = 256, 16 << 10


def fingerprint(path: Path) -> str:
    """The CRC-32 of the size and of evenly spread windows, from the first byte to the last. A small file is one."""
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        count, length = (1, size) if size <= _WINDOWS * _WINDOW_BYTES else (_WINDOWS, _WINDOW_BYTES)
        crc = zlib.crc32(size.to_bytes(8, "little"))
        for number in range(count):
            crc = zlib.crc32(os.pread(file.fileno(), length, number * (size - length) // (_WINDOWS - 1)), crc)
    return f"{crc:08x}"
