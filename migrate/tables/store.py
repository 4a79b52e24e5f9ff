"""Where a version's rows are kept. Nothing else asks whether they are copied, referenced or in Redis."""

import os
from contextlib import suppress
from pathlib import Path

from migrate.errors import CheckError, InputError
from migrate.options import Options
from migrate.repository.manifest import TableRecord
from migrate.repository.ps_config import PsEntry, local_folder
from migrate.repository.versions import Version
from migrate.tables import integrity
from migrate.tables.host_table import HostTable
from migrate.tables.redis.push import PushedTable, push_version
from migrate.tables.redis.removal import has_readers, remove_tables
from migrate.tables.redis.seals import check_pushed
from migrate.tables.redis.settings import RedisTables, redis_tables
from migrate.tables.redis.table import RedisTable
from migrate.tables.survey import SurveyedTable
from migrate.tables.writer import space_needed, spot_check, write_folder

FILES_VARIABLE = "HPS_TABLES_FROM_FILES"
_UNLOAD_SECONDS = 10

OpenTable = HostTable | RedisTable


class TableStore:
    """Rows copied into the version's folder. The other stores say what they do differently."""

    addresses: tuple[str, ...] = ()
    """Of the database that holds the rows, if one does."""

    def __init__(self, version: Version, options: Options | None = None) -> None:
        self.version, self.rows = version, (options or version.manifest.options).row_format

    def space_needed(self, source: SurveyedTable) -> int:
        return space_needed(source.table, source.keys.rows, self.version.folder, self.rows)

    def place(self, source: SurveyedTable, folder: str, checksums: dict[str, str]) -> TableRecord:
        """Take in a table of a version that is being written, and add the checksums of any new files."""
        written = write_folder(source.table, source.keys.rows, self.version.folder / folder, self.rows)
        checksums.update({f"{folder}/{name}": digest for name, digest in written.items()})
        return _record(source, folder)

    @property
    def bytes(self) -> int:
        return sum(self.rows.table_bytes(table.rows, table.width) for table in self.version.manifest.tables)

    def open(self, number: int, entry: PsEntry | None = None) -> OpenTable:
        """As `entry` describes the table, or else as the manifest does."""
        record = self.version.manifest.tables[number]
        if entry is None:
            return HostTable(self.version.folder / record.folder, record.width, record.default, rows=self.rows)
        return HostTable(
            local_folder(self.version, entry.sparse_files[number]), record.width, entry.default(number), rows=self.rows
        )

    def check_files(self) -> None:
        """Cheap enough for every load."""

    def check(self) -> None:
        """Raise unless a server could load the rows now."""
        self.check_files()

    def changed_files(self) -> list[Path]:
        """Any of the version's, read in full."""
        return integrity.changed_files(self.version)

    def push(self) -> list[PushedTable]:
        return []

    def remove(self, *, was_served: bool, loaded: bool) -> str | None:
        """Remove what lies outside the version's folder, or say why that must stay.

        `loaded` says that Triton has been seen to take up a newer version.
        """
        return None


class ReferencedStore(TableStore):
    """Rows left in the checkpoint."""

    def space_needed(self, source: SurveyedTable) -> int:
        return 0

    def place(self, source: SurveyedTable, folder: str, checksums: dict[str, str]) -> TableRecord:
        marks = {"stamps": integrity.stamps(source.table.path), "spot_checksum": spot_check(source.table)}
        return _record(source, str(source.table.path.resolve())).model_copy(update=marks)

    def check_files(self) -> None:
        for table in filter(integrity.has_changed, self.version.manifest.tables):
            raise CheckError(
                f"{table.folder} has changed or gone since {self.version} was converted with --tables reference, so "
                "it no longer belongs with the dense weights. Restore it with its modification times, or convert again."
            )


class RedisStore(TableStore):
    """Rows pushed into Redis from their files, which a server then needs only if it runs NVIDIA's HPS."""

    def __init__(self, tables: RedisTables) -> None:
        super().__init__(tables.version)
        self._tables, self._needs_files = tables, tables.version.target.writes_for_hps
        self.addresses = tuple(map(str, tables.settings.seeds))

    def open(self, number: int, entry: PsEntry | None = None) -> OpenTable:
        if entry is None:
            return RedisTable(self._tables, number, self.version.manifest.tables[number].default)
        share = min(1.0, max(0.0, entry.gpucacheper)) if entry.gpucache else 0.0
        return RedisTable(self._tables, number, entry.default(number), share)

    def check_files(self) -> None:
        if self._needs_files:
            file_store(self.version).check_files()

    def check(self) -> None:
        self.check_files()
        check_pushed(self._tables)

    def changed_files(self) -> list[Path]:
        """Tables that are there must still be right, needed or not."""
        folders = [self.version.folder / table.folder for table in self.version.manifest.tables]
        absent = {folder for folder in folders if not (self._needs_files or folder.exists())}
        return [path for path in super().changed_files() if absent.isdisjoint((path, path.parent))]

    def push(self) -> list[PushedTable]:
        return push_version(self._tables)

    def remove(self, *, was_served: bool, loaded: bool) -> str | None:
        # After a changeover, the old version is still finishing its requests.
        if read := has_readers(self._tables, _UNLOAD_SECONDS if loaded else 0):
            return "A running server still reads its tables from Redis."
        if (read is None or self.version.target.runs_hps) and was_served and not loaded:
            return "A running Triton may still read its tables from Redis."
        remove_tables(self._tables)
        return None


def file_store(version: Version, options: Options | None = None) -> TableStore:
    """The files, even of rows that are served from Redis. A version that has no manifest yet needs `options`."""
    options = options or version.manifest.options
    return (ReferencedStore if options.tables == "reference" else TableStore)(version, options)


def open_store(version: Version) -> TableStore:
    """The one that ps.json names."""
    return RedisStore(tables) if (tables := redis_tables(version)) else file_store(version)


def store_to_read(version: Version) -> TableStore:
    """The same, unless the user has set FILES_VARIABLE."""
    return file_store(version) if os.environ.get(FILES_VARIABLE) == "1" else open_store(version)


def changed_files(version: Version) -> list[Path]:
    """Also where ps.json can't be read, which is reported by whatever needs it."""
    store = file_store(version)
    with suppress(InputError):
        store = store_to_read(version)
    return store.changed_files()


def _record(source: SurveyedTable, folder: str) -> TableRecord:
    keys = source.keys
    return TableRecord(
        folder=folder,
        rows=max(1, keys.rows),
        width=source.table.width,
        highest_key=keys.highest,
        default=source.default,
        keys_per_row=source.keys_per_row,
    )
