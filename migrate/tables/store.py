"""Where a version's rows are kept. Nothing else opens, checks, pushes or removes them by where they are."""

import os
from contextlib import suppress
from pathlib import Path

from migrate.common.checksums import checksum
from migrate.common.working_copies import fetch
from migrate.errors import CheckError, InputError, os_errors_as
from migrate.options import Options
from migrate.repository.manifest import TableRecord
from migrate.repository.ps_binding import entry_for, foreign_entry, is_in_place, is_own, table_folder
from migrate.repository.ps_config import PsEntry, table_identities
from migrate.repository.versions import ONNX_FILE, PLAN_FILE, PS_FILE, Version
from migrate.tables import integrity
from migrate.tables.file_watch import FileWatch
from migrate.tables.host_table import HostTable
from migrate.tables.integrity import file_names
from migrate.tables.redis.push import PushedTable, push_version
from migrate.tables.redis.removal import has_readers, remove_tables
from migrate.tables.redis.seals import check_pushed
from migrate.tables.redis.settings import RedisTables, redis_tables
from migrate.tables.redis.table import RedisTable
from migrate.tables.survey import SurveyedTable
from migrate.tables.writer import space_needed, spot_check, write_folder
from migrate.targets import WHOLE_REPOSITORY

FILES_VARIABLE = "HPS_TABLES_FROM_FILES"
_UNLOAD_SECONDS = 10

OpenTable = HostTable | RedisTable


class TableStore:
    """Rows copied into the version's folder. The other stores say what they do differently."""

    addresses: tuple[str, ...] = ()
    """Of the database that holds the rows, if one does."""
    allows_changes = False
    """For `verify`, which has found changed files and goes on to show what they do to the answers."""
    _shared = False
    _remedy = "Restore the version's files from a copy, or convert the checkpoint again."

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
        folder, record = table_folder(self.version, number, entry), self.version.manifest.tables[number]
        default = entry.default(number) if entry else record.default
        return HostTable(
            folder, record.width, default, self.watch({number: folder}), rows=self.rows, shared=self._shared
        )

    def watch(self, folders: dict[int, Path]) -> FileWatch:
        """Check these tables' files, and hold them to that from now on."""
        manifest = self.version.manifest
        for folder in folders.values():
            fetch(folder)
        paths = [each / name for n, each in folders.items() for name in file_names(manifest, manifest.tables[n])]
        with os_errors_as(InputError, "read a table"):
            watch = FileWatch(filter(Path.is_file, paths))
            for number, folder in folders.items():
                self._check_table(number, folder, thorough=False)
        return watch

    def check_files(self, *, thorough: bool = False) -> None:
        """Cheap enough for every load. `thorough` reads in full any large file that has no fingerprint."""
        entry = entry_for(self.version) if self.version.needs_ps_entry else None
        with os_errors_as(InputError, "read a table"):
            for number in range(len(self.version.manifest.tables)):
                self._check_table(number, table_folder(self.version, number, entry), thorough=thorough)

    def check_network(self, name: str) -> None:
        """The dense weights, in model.onnx or model.plan, are the other half of the pair."""
        manifest, path = self.version.manifest, self.version.folder / name
        recorded = manifest.engine.checksum if manifest.engine and name == PLAN_FILE else manifest.checksums.get(name)
        with os_errors_as(InputError, "read a model"):
            if recorded and not self.allows_changes and not (path.is_file() and checksum(path) == recorded):
                remedy = "Run hps-migrate build" if name == PLAN_FILE else "Convert the model"
                raise CheckError(f"{path} is missing or has changed since it was verified. {remedy} again.")

    def check(self) -> None:
        """Raise unless a server could load the version now, with its own rows."""
        version = self.version
        if not version.lacks_engine:
            self.check_network(PLAN_FILE if version.target.has_engine else ONNX_FILE)
        if not (version.target.has_engine and version.target.embeds_tables) or version.lacks_engine:
            self.check_files(thorough=True)

    def _check_table(self, number: int, folder: Path, *, thorough: bool) -> None:
        version, in_place = self.version, is_in_place(self.version, number, folder)
        if self.allows_changes and in_place:
            return
        # Another model's folder may hold a table that nothing cheap tells from this one.
        if (fault := self._fault(number, folder, thorough=thorough or not in_place)) is None:
            return
        if not in_place:
            raise foreign_entry(version, fault)
        if version.needs_push and not folder.exists() and not (path := version.repository / PS_FILE).exists():
            raise CheckError(
                f"{version} has its tables in Redis, and there is no {path} to name it. {WHOLE_REPOSITORY}"
            )
        raise CheckError(
            f"Table {number} of {version} no longer belongs with its dense weights: {fault}. {self._remedy}"
        )

    def _fault(self, number: int, folder: Path, *, thorough: bool) -> str | None:
        manifest = self.version.manifest
        return integrity.copy_fault(manifest, manifest.tables[number], folder, thorough=thorough)

    def identities(self) -> list[str]:
        """For an engine to know its tables by. A version with no fingerprints gets them from the files it has."""
        manifest, tables = self.version.manifest, []
        for table in manifest.tables:
            folder = self.version.folder / table.folder
            tables.append(integrity.fingerprinted(manifest, table, folder) if folder.is_dir() else table)
        return table_identities(manifest.model_copy(update={"tables": tuple(tables)}))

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

    _shared = True
    _remedy = "Mount or restore it at that path, with its modification times, or convert again."

    def space_needed(self, source: SurveyedTable) -> int:
        return 0

    def place(self, source: SurveyedTable, folder: str, checksums: dict[str, str]) -> TableRecord:
        marks = {"stamps": integrity.stamps(source.table.path), "spot_checksum": spot_check(source.table)}
        return _record(source, str(source.table.path.resolve())).model_copy(update=marks)

    def _fault(self, number: int, folder: Path, *, thorough: bool) -> str | None:
        changed = integrity.has_changed(self.version.manifest.tables[number], folder)
        return f"{folder} has changed or gone since it was converted with --tables reference" if changed else None


class RedisStore(TableStore):
    """Rows pushed into Redis from their files, which a server then needs only if it runs NVIDIA's HPS."""

    def __init__(self, tables: RedisTables) -> None:
        super().__init__(tables.version)
        self._tables, self._needs_files = tables, tables.version.target.writes_for_hps
        self.addresses = tuple(map(str, tables.settings.seeds))

    def open(self, number: int, entry: PsEntry | None = None) -> OpenTable:
        if entry is None:
            return RedisTable(self._tables, number, self.version.manifest.tables[number].default)
        self._check_entry(entry)
        rows = self.version.manifest.tables[number].rows
        return RedisTable(self._tables, number, entry.default(number), entry.gpu_rows(number, rows) / rows)

    def check_files(self, *, thorough: bool = False) -> None:
        self._check_entry(entry_for(self.version))
        if self._needs_files:
            file_store(self.version).check_files(thorough=thorough)

    def _check_entry(self, entry: PsEntry) -> None:
        if not is_own(self.version, entry):
            raise foreign_entry(self.version)

    def check(self) -> None:
        super().check()
        check_pushed(self._tables)

    def changed_files(self) -> list[Path]:
        """Tables that are there must still be right, needed or not."""
        folders = [self.version.folder / table.folder for table in self.version.manifest.tables]
        absent = {folder for folder in folders if not (self._needs_files or folder.exists())}
        return [path for path in super().changed_files() if absent.isdisjoint((path, path.parent))]

    def push(self) -> list[PushedTable]:
        fetch(self.version.folder)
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
    """The one that ps.json names, unless the model reads its own files."""
    if version.manifest.options.reads_own_files:
        return file_store(version)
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
