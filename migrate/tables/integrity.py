"""Whether a version's files are still the ones that were verified."""

from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.progress import progress
from migrate.common.row_formats import FLOAT32, RowFormat
from migrate.common.working_copies import readable
from migrate.errors import InputError
from migrate.repository.manifest import FileStamp, Manifest, TableRecord
from migrate.repository.versions import PLAN_FILE, Version
from migrate.tables.fingerprint import fingerprint
from migrate.tables.table import KEY_FILE, open_folder
from migrate.tables.writer import spot_check

_WHOLE_BYTES = 16 << 20
"""A file of up to this size is checked in full at every load, in a few milliseconds."""


def stamps(folder: Path, rows: RowFormat = FLOAT32) -> dict[str, FileStamp]:
    stats = {name: (folder / name).stat() for name in (KEY_FILE, rows.file)}
    return {name: FileStamp(bytes=stat.st_size, mtime_ns=stat.st_mtime_ns) for name, stat in stats.items()}


def file_names(manifest: Manifest, table: TableRecord) -> list[str]:
    """Those in a table's folder. An embedded table has its index there too."""
    copied = (Path(name) for name in manifest.checksums if name.startswith(f"{table.folder}/"))
    return sorted({KEY_FILE, manifest.options.row_format.file, *(path.name for path in copied)})


def fingerprinted(manifest: Manifest, table: TableRecord, folder: Path) -> TableRecord:
    found = table.fingerprints or {name: fingerprint(folder / name) for name in file_names(manifest, table)}
    return table.model_copy(update={"fingerprints": found})


def copy_fault(manifest: Manifest, table: TableRecord, folder: Path, *, thorough: bool) -> str | None:
    """What shows that `folder` isn't the table that was copied. `thorough` reads all of a file with no fingerprint."""
    rows = manifest.options.row_format
    sizes = {KEY_FILE: 8 * table.rows, rows.file: rows.row_bytes(table.width) * table.rows}
    for name in file_names(manifest, table):
        if not (path := readable(folder / name)).is_file():
            return f"{path} is missing"
        if (size := path.stat().st_size) != sizes.get(name, size):
            return f"{path} has {size:,} bytes, where it had {sizes[name]:,}"
        if size <= _WHOLE_BYTES or (thorough and name not in table.fingerprints):
            if checksum(path) != manifest.checksums.get(f"{table.folder}/{name}"):
                return f"{path} has changed"
        elif name in table.fingerprints and fingerprint(path) != table.fingerprints[name]:
            return f"{path} has changed"
    return None


def changed_files(version: Version) -> list[Path]:
    """Reads every copied table in full."""
    manifest = version.manifest
    recorded = {readable(version.folder / name): digest for name, digest in manifest.checksums.items()}
    if manifest.engine and (version.folder / PLAN_FILE).exists():
        recorded[version.folder / PLAN_FILE] = manifest.engine.checksum
    present = [path for path in recorded if path.is_file()]
    with progress("Checking files", sum(path.stat().st_size for path in present)) as advance:
        found = {path: checksum(path, lambda offset, block: advance(block.nbytes)) for path in present}
    changed = [path for path, digest in recorded.items() if found.get(path) != digest]
    return changed + [Path(table.folder) for table in manifest.tables if has_changed(table)]


def has_changed(table: TableRecord, folder: Path | None = None) -> bool:
    if table.stamps is None:
        return False
    folder = folder or Path(table.folder)
    try:
        return stamps(folder) != table.stamps or spot_check(open_folder(folder, table.width)) != table.spot_checksum
    except (OSError, InputError):
        return True
