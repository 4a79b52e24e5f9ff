"""Writing a table as an HPS folder. Each byte is checked, checksummed and copied or rounded in one pass."""

import ctypes
import fcntl
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from migrate.common.arrays import Array
from migrate.common.checksums import RunningChecksum, checksum, reading_threads, write_exactly
from migrate.common.object_paths import ObjectPath
from migrate.common.progress import Advance, progress
from migrate.common.row_formats import FLOAT16, FLOAT32, RowFormat
from migrate.errors import InputError
from migrate.tables.table import KEY_FILE, VECTOR_FILE, Column, Table

_FICLONE = 0x40049409
_KEEP_SIZE = 1
_SPOT_CHECKS = 256
_ENCODED_BYTES = 1 << 20
"""At once, by one thread. Rounding makes several passes, which a block of this size spends in the processor's cache."""


def write_folder(table: Table, rows: int, folder: Path, row_format: RowFormat = FLOAT32) -> dict[str, str]:
    """Write the table's `rows` rows, and return each file's checksum."""
    folder.mkdir(parents=True)
    with progress(f"Copying {table.path.name}", row_format.table_bytes(rows, table.width)) as advance:
        if row_format.rounds or not (table.is_hps_folder or _is_plain_matrix(table)):
            return _rewrite(table, rows, folder, row_format, advance)

        def check_vectors(offset: int, block: memoryview) -> None:
            finite = np.isfinite(np.frombuffer(block, "<f4"))
            if not finite.all():
                raise _not_finite(table, f"row {(offset // 4 + int(finite.argmin())) // table.width:,}")

        if not table.is_hps_folder:
            vectors = table.vectors
            part = range(vectors.offset, vectors.offset + table.records * vectors.row_bytes)
            return {
                KEY_FILE: _write_keys(table, folder / KEY_FILE, advance),
                VECTOR_FILE: _copy(vectors.path, folder / VECTOR_FILE, check_vectors, advance, part),
            }
        return {
            KEY_FILE: _copy(table.path / KEY_FILE, folder / KEY_FILE, lambda offset, block: None, advance),
            VECTOR_FILE: _copy(table.path / VECTOR_FILE, folder / VECTOR_FILE, check_vectors, advance),
        }


def spot_check(table: Table) -> str:
    """For a table left in place: check evenly spread rows, and return a checksum of them."""
    fingerprint = RunningChecksum()
    run = max(1, (256 << 10) // table.vectors.row_bytes)
    for start in range(0, table.records, max(run, table.records // _SPOT_CHECKS)):
        stop = min(start + run, table.records)
        vectors = table.vectors.read(start, stop)
        if not (finite := np.isfinite(vectors).all(axis=1)).all():
            raise _not_finite(table, f"row {start + int(finite.argmin()):,}")
        fingerprint.update(_bytes(vectors))
        if table.keys:
            fingerprint.update(_bytes(table.keys.read(start, stop)))
    return fingerprint.result()


def space_needed(table: Table, rows: int, destination: Path, row_format: RowFormat) -> int:
    """Nothing, where the file system can share the source's blocks."""
    if table.is_hps_folder and not row_format.rounds and not isinstance(table.path, ObjectPath):
        with (table.path / KEY_FILE).open("rb") as original, tempfile.TemporaryFile(dir=destination) as trial:
            if _clone(original.fileno(), trial.fileno()):
                return 0
    return row_format.table_bytes(rows, table.width)


def _clone(source: int, target: int) -> bool:
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True


def _reserve(target: int, size: int) -> None:
    """Threads that fill one file out of order take several times as long on ext4 unless it has its blocks already.

    A file system that can't do this says no, where os.posix_fallocate would write to every block instead.
    """
    ctypes.CDLL(None).fallocate(target, _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))


def _is_plain_matrix(table: Table) -> bool:
    """Whether one stretch of a file has the very bytes of the vector file, as in an ONNX model or a .npy file."""
    column, is_whole = table.vectors, table.records > 0 and table.keys is None and table.only_slots is None
    return is_whole and type(column) is Column and column.dtype == "<f4" and column.stride == column.row_bytes


def _write_keys(table: Table, target: Path, advance: Advance) -> str:
    running = RunningChecksum()
    with target.open("wb") as file:
        for keys, _, _ in table.key_blocks():
            file.write(_bytes(keys))
            running.update(_bytes(keys))
            advance(keys.nbytes)
    return running.result()


def _copy(
    source: Path, target: Path, check: Callable[[int, memoryview], None], advance: Advance, part: range | None = None
) -> str:
    with source.open("rb") as original, target.open("wb", buffering=0) as copy:
        cloned = part is None and not isinstance(source, ObjectPath) and _clone(original.fileno(), copy.fileno())
        if not cloned:
            _reserve(copy.fileno(), len(part) if part else source.stat().st_size)

        def visit(offset: int, block: memoryview) -> None:
            check(offset, block)
            if not cloned:
                write_exactly(copy.fileno(), block, offset)
            advance(block.nbytes)

        return checksum(target if cloned else source, visit, part)


def _rewrite(table: Table, rows: int, folder: Path, row_format: RowFormat, advance: Advance) -> dict[str, str]:
    # HPS refuses empty files. A row of zeros answers just as a missing key does.
    zeros = np.zeros(1, "<i8"), row_format.encode(np.zeros((1, table.width), "<f4"))[0]
    sums = {KEY_FILE: RunningChecksum(), row_format.file: RunningChecksum()}
    with (folder / KEY_FILE).open("wb") as key_file, (folder / row_format.file).open("wb") as row_file:
        for block in _encoded_blocks(table, row_format) if rows else [zeros]:
            for file, running, array in zip((key_file, row_file), sums.values(), block, strict=True):
                file.write(_bytes(array))
                running.update(_bytes(array))
                advance(array.nbytes)
    return {name: running.result() for name, running in sums.items()}


def _encoded_blocks(table: Table, row_format: RowFormat) -> Iterator[tuple[Array, Array]]:
    """Keys and stored rows, in order. Threads work a few blocks ahead, so that memory stays flat."""

    def encoded(start: int, stop: int) -> tuple[Array, Array]:
        keys, vectors = table.row_block(start, stop)
        stored, unfit = row_format.encode(vectors)
        if unfit is not None:
            raise _unfit(table, row_format, int(keys[unfit]), vectors[unfit])
        return keys, stored

    threads, waiting = reading_threads(), deque[Future[tuple[Array, Array]]]()
    with ThreadPoolExecutor(threads) as pool:
        for span in table.spans(table.vectors.stride, _ENCODED_BYTES):
            waiting.append(pool.submit(encoded, *span))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _unfit(table: Table, row_format: RowFormat, key: int, vector: Array) -> InputError:
    if not np.isfinite(vector).all():
        return _not_finite(table, f"the vector of key {key}")
    limit, advice = (
        ("its values end at 65,504", "int8 or fp32")
        if row_format is FLOAT16
        else ("its range overflows float32", "fp32")
    )
    return InputError(
        f"{table.vectors.path} has {vector[np.abs(vector).argmax()]:g} in the vector of key {key}, which --rows "
        f"{row_format.name} can't hold: {limit}. Convert with --rows {advice}."
    )


def _bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _not_finite(table: Table, place: str) -> InputError:
    return InputError(
        f"{table.vectors.path} has NaN or infinity in {place}. Training diverged or the file is damaged: "
        "use another snapshot (--iteration) or export."
    )
