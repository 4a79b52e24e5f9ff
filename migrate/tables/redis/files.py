"""The checks on a version's files, allowing for a host that serves from Redis and so needs no tables."""

from pathlib import Path

from migrate.repository.versions import Version
from migrate.tables.integrity import changed_files, check_referenced_tables
from migrate.tables.redis.settings import is_reading_files, redis_tables


def check_needed_files(version: Version) -> None:
    if _needs_table_files(version):
        check_referenced_tables(version)


def changed_needed_files(version: Version) -> list[Path]:
    """Tables that are there must still be right, needed or not."""
    changed = changed_files(version)
    if _needs_table_files(version):
        return changed
    absent = {folder for table in version.manifest.tables if not (folder := version.folder / table.folder).exists()}
    return [path for path in changed if absent.isdisjoint((path, path.parent))]


def _needs_table_files(version: Version) -> bool:
    """Merlin's plugin loads them into Redis at every start."""
    options = version.manifest.options
    return not options.redis or options.plugin == "merlin" or is_reading_files() or not redis_tables(version)
