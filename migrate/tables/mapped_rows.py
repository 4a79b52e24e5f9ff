"""Copies rows out of a mapped file that may shrink meanwhile.

Touching a page past the file's end kills the process with SIGBUS. A system call that meets one merely fails, so the
kernel gathers the rows, into a file in memory.
"""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from migrate.common.arrays import Array
from migrate.errors import MachineError, os_errors_as

_MOST_ROWS, _MOST_BYTES = 1024, 128 << 10
"""For one call: Linux's IOV_MAX, and what stays in the processor's cache."""


def take_mapped(mapped: Array, rows: Array, path: Path) -> Array:
    """As `mapped.take(rows, axis=0, mode="clip")`."""
    row_bytes = mapped.strides[0]
    pieces = np.full((rows.size, 2), row_bytes, np.intp)
    pieces[:, 0] = rows.ravel().clip(0, len(mapped) - 1).astype(np.intp) * row_bytes + mapped.ctypes.data
    taken = np.empty((rows.size, mapped.shape[1]), mapped.dtype)
    step, first = min(_MOST_ROWS, max(1, _MOST_BYTES // row_bytes)), pieces.ctypes.data
    with os_errors_as(MachineError, f"read {path}"), os.fdopen(os.memfd_create("rows"), "rb", buffering=0) as scratch:
        for start in range(0, rows.size, step):
            part = taken[start : start + step]
            if _pwritev()(scratch.fileno(), first + start * pieces.strides[0], len(part), 0) != part.nbytes:
                raise MachineError(f"Could not read {path}: it has become shorter, or its disk has failed.")
            os.preadv(scratch.fileno(), [part.data], 0)
    return taken.reshape(*rows.shape, mapped.shape[1])


@cache
def _pwritev() -> Any:
    """os.pwritev wants a Python object for each row."""
    function = ctypes.CDLL(None).pwritev
    function.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int64]
    function.restype = ctypes.c_ssize_t
    return function
