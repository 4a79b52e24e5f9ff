"""Whether a version's files are still the ones that were verified."""

from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.progress import progress
from migrate.common.row_formats import FLOAT32, RowFormat
from migrate.errors import InputError
from migrate.repository.manifest import FileStamp, TableRecord
from migrate.repository.versions import PLAN_FILE, Version
from migrate.tables.table import KEY_FILE, open_folder
from migrate.tables.writer import spot_check


def stamps(folder: Path, rows: RowFormat = FLOAT32) -> dict[str, FileStamp]:
    stats = {name: (folder / name).stat() for name in (KEY_FILE, rows.file)}
    return {name: FileStamp(bytes=stat.st_size, mtime_ns=stat.st_mtime_ns) for name, stat in stats.items()}


def changed_files(version: Version) -> list[Path]:
    """Reads every copied table in full."""
    manifest = version.manifest
    recorded = {version.folder / name: digest for name, digest in manifest.checksums.items()}
    if manifest.engine and (version.folder / PLAN_FILE).exists():
        recorded[version.folder / PLAN_FILE] = manifest.engine.checksum
    present = [path for path in recorded if path.is_file()]
    with progress("Checking files", sum(path.stat().st_size for path in present)) as advance:
        found = {path: checksum(path, lambda offset, block: advance(block.nbytes)) for path in present}
    changed = [path for path, digest in recorded.items() if found.get(path) != digest]
    return changed + [Path(table.folder) for table in manifest.tables if has_changed(table)]


def has_changed(table: TableRecord) -> bool:
    if table.stamps is None:
        return False
    folder = Path(table.folder)
    try:
        return stamps(folder) != table.stamps or spot_check(open_folder(folder, table.width)) != table.spot_checksum
    except (OSError, InputError):
        return True
