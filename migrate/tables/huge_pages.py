"""Asks Linux to map a table with 2 MB pages. With 4 kB ones, nearly every row read at random misses the TLB."""

import ctypes
import mmap
import os
import time

import numpy as np

from migrate.common.arrays import Array

_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE, _MADV_COLLAPSE = 14, 25
_MOST_SECONDS = 10


def prefer_huge_pages(mapped: Array) -> None:
    """For a whole mapped file. A kernel or file system that can't do it says no."""
    # A table that can't stay in memory would be read 2 MB for a row, again and again.
    if 2 * mapped.nbytes > os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE:
        return
    libc, first, deadline = ctypes.CDLL(None), mapped.ctypes.data, time.monotonic() + _MOST_SECONDS
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    if libc.madvise(first, mapped.nbytes, _MADV_HUGEPAGE):
        return
    # That covers what is yet to be read. A stretch that the page cache has begun in small pages must be joined.
    cached = np.empty(_HUGE_PAGE // mmap.PAGESIZE, np.uint8)
    for address in range(first, first + mapped.nbytes - _HUGE_PAGE + 1, _HUGE_PAGE):
        if time.monotonic() > deadline or libc.mincore(address, _HUGE_PAGE, cached.ctypes.data):
            return
        if (cached & 1).any():
            libc.madvise(address, _HUGE_PAGE, _MADV_COLLAPSE)
