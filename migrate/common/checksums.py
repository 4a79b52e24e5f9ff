"""File checksums that several threads can compute: XXH3-128 over the digests of fixed blocks."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash

from migrate.common.object_paths import ObjectPath
from migrate.errors import InputError

BLOCK_BYTES = 1 << 20
_BLOCKS_PER_TASK = 32


def checksum(path: Path, visit: Callable[[int, memoryview], None] | None = None, part: range | None = None) -> str:
    """Read the file once, or a `part` of it.

    `visit(offset, block)` sees each block, from any thread and in any order.
    """
    if isinstance(path, ObjectPath):
        return _object_checksum(path, visit, part or range(path.stat().st_size))
    with path.open("rb", buffering=0) as file:
        first, total = (part.start, len(part)) if part else (0, os.fstat(file.fileno()).st_size)
        span = BLOCK_BYTES * _BLOCKS_PER_TASK

        def digest_span(start: int) -> bytes:
            buffer, digests = memoryview(bytearray(min(BLOCK_BYTES, total))), b""
            for offset in range(start, min(start + span, total), BLOCK_BYTES):
                block = buffer[: total - offset]
                read_exactly(file.fileno(), block, first + offset, path)
                digests += xxhash.xxh3_128_digest(block)
                if visit:
                    visit(offset, block)
            return digests

        pool = ThreadPoolExecutor(reading_threads())
        try:
            return _combined(pool.map(digest_span, range(0, total, span)))
        finally:
            pool.shutdown(cancel_futures=True)


def _object_checksum(path: ObjectPath, visit: Callable[[int, memoryview], None] | None, part: range) -> str:
    """One span is being fetched while another is visited."""
    span = BLOCK_BYTES * _BLOCKS_PER_TASK

    def digest_span(start: int) -> bytes:
        path.read_into(buffer := memoryview(bytearray(min(span, len(part) - start))), part.start + start)
        blocks = {start + at: buffer[at : at + BLOCK_BYTES] for at in range(0, len(buffer), BLOCK_BYTES)}
        for offset, block in blocks.items() if visit else ():
            visit(offset, block)  # type: ignore[misc]
        return b"".join(map(xxhash.xxh3_128_digest, blocks.values()))

    pool = ThreadPoolExecutor(2)
    try:
        return _combined(pool.map(digest_span, range(0, len(part), span)))
    finally:
        pool.shutdown(cancel_futures=True)


def copy_object(source: ObjectPath, target: Path, advance: Callable[[int], None]) -> str:
    """Returns its checksum."""
    with target.open("wb", buffering=0) as file:

        def write(offset: int, block: memoryview) -> None:
            advance(block.nbytes)
            write_exactly(file.fileno(), block, offset)

        return checksum(source, write)


def reading_threads() -> int:
    return min(8, len(os.sched_getaffinity(0)))


def write_exactly(descriptor: int, block: memoryview, offset: int) -> None:
    while block.nbytes:
        count = os.pwrite(descriptor, block, offset)
        block, offset = block[count:], offset + count


def read_exactly(descriptor: int, buffer: memoryview, offset: int, path: Path) -> None:
    while buffer.nbytes:
        count = os.preadv(descriptor, [buffer], offset)
        if not count:
            raise shortened(path)
        buffer, offset = buffer[count:], offset + count


def shortened(path: Path) -> InputError:
    return InputError(f"{path} became shorter while it was being read. Is training still writing it?")


class RunningChecksum:
    """The same checksum, for bytes that arrive in order and in pieces of any size."""

    def __init__(self) -> None:
        self._digests: list[bytes] = []
        self._block = xxhash.xxh3_128()
        self._filled = 0

    def update(self, data: memoryview) -> None:
        while data.nbytes:
            piece = data[: BLOCK_BYTES - self._filled]
            self._block.update(piece)
            self._filled += piece.nbytes
            data = data[piece.nbytes :]
            if self._filled == BLOCK_BYTES:
                self._digests.append(self._block.digest())
                self._block.reset()
                self._filled = 0

    def result(self) -> str:
        return _combined([*self._digests, self._block.digest() if self._filled else b""])


def _combined(digests: Iterable[bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(digests))
