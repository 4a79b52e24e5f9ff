"""Writing a table as an HPS folder. Each byte is checked, checksummed and copied in one pass."""

import fcntl
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from migrate.common.arrays import Array
from migrate.common.checksums import RunningChecksum, checksum
from migrate.common.progress import Advance, progress
from migrate.errors import InputError
from migrate.tables.table import FLOAT32, KEY_FILE, VECTOR_FILE, Table

_FICLONE = 0x40049409
_SPOT_CHECKS = 256


def write_folder(table: Table, rows: int, folder: Path) -> dict[str, str]:
    """Write the table's `rows` rows, and return each file's checksum."""
    folder.mkdir(parents=True)
    with progress(f"Copying {table.path.name}", FLOAT32.table_bytes(rows, table.width)) as advance:
        if not table.is_hps_folder:
            return _rewrite(table, rows, folder, advance)

        def check_vectors(offset: int, block: memoryview) -> None:
            finite = np.isfinite(np.frombuffer(block, "<f4"))
            if not finite.all():
                raise _not_finite(table, f"row {(offset // 4 + int(finite.argmin())) // table.width:,}")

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


def space_needed(table: Table, rows: int, destination: Path) -> int:
    """Nothing, where the file system can share the source's blocks."""
    if table.is_hps_folder:
        with (table.path / KEY_FILE).open("rb") as original, tempfile.TemporaryFile(dir=destination) as trial:
            if _clone(original.fileno(), trial.fileno()):
                return 0
    return FLOAT32.table_bytes(rows, table.width)


def _clone(source: int, target: int) -> bool:
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError:
        return False
    return True


def _copy(source: Path, target: Path, check: Callable[[int, memoryview], None], advance: Advance) -> str:
    with source.open("rb") as original, target.open("wb", buffering=0) as copy:
        cloned = _clone(original.fileno(), copy.fileno())

        def visit(offset: int, block: memoryview) -> None:
            check(offset, block)
            written = block.nbytes if cloned else 0
            while written < block.nbytes:
                written += os.pwrite(copy.fileno(), block[written:], offset + written)
            advance(block.nbytes)

        return checksum(target if cloned else source, visit)


def _rewrite(table: Table, rows: int, folder: Path, advance: Advance) -> dict[str, str]:
    # HPS refuses empty files. A row of zeros answers just as a missing key does.
    blocks = table.row_blocks() if rows else [(np.zeros(1, "<i8"), np.zeros((1, table.width), "<f4"))]
    sums = {KEY_FILE: RunningChecksum(), VECTOR_FILE: RunningChecksum()}
    with (folder / KEY_FILE).open("wb") as key_file, (folder / VECTOR_FILE).open("wb") as vector_file:
        for keys, vectors in blocks:
            if not (finite := np.isfinite(vectors)).all():
                raise _not_finite(table, f"the vector of key {keys[finite.all(axis=1).argmin()]}")
            for name, file, array in ((KEY_FILE, key_file, keys), (VECTOR_FILE, vector_file, vectors)):
                file.write(_bytes(array))
                sums[name].update(_bytes(array))
                advance(array.nbytes)
    return {name: running.result() for name, running in sums.items()}


def _bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _not_finite(table: Table, place: str) -> InputError:
    return InputError(
        f"{table.vectors.path} has NaN or infinity in {place}. Training diverged or the file is damaged: "
        "use another snapshot (--iteration)."
    )
