"""Finds and opens unlabelled requests: Parquet as for `--data`, CSV, .npz, or what a program holds in memory."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from numpy.typing import ArrayLike

from migrate.common.arrays import NpzFile
from migrate.common.files import absolute, visible_entries
from migrate.common.text import listing
from migrate.errors import InputError, os_errors_as
from migrate.verification.column_file import ColumnFile
from migrate.verification.data_files import FILE_LIST, PARQUET_EXTENSIONS, PARQUET_START, DataFiles, find_files

DecimalMark = Literal["point", "comma"]
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class DataTable(Protocol):
    """A pandas DataFrame, an Arrow table, or another that Arrow can read, such as Polars'."""

    def __arrow_c_stream__(self) -> object: ...


@dataclass(frozen=True)
class Requests:
    """Either tables, with a row for each sample, or sets of arrays by name."""

    tables: Sequence[ColumnFile] = ()
    archives: Sequence[Mapping[str, ArrayLike]] = ()
    files: DataFiles | None = None
    """None for what a program gave from its memory. Otherwise `archives` go with its paths."""
    path: Path | None = None
    """The one that was given."""

    @property
    def may_exceed_memory(self) -> bool:
        """The scores of one .npz file are held, as they always were."""
        return self.path is not None and (bool(self.tables) or self.path.is_dir())

    @property
    def rows(self) -> int | None:
        """Where that is known before they are read."""
        counts = [table.rows for table in self.tables]
        return sum(filter(None, counts)) if counts and None not in counts else None


def open_requests(given: object, flag: str, decimal_mark: DecimalMark | None = None) -> Requests:
    """`given` is a path, arrays by name, or a pandas or Arrow table."""
    if decimal_mark not in (None, "point", "comma"):
        raise InputError(f"--decimal-mark should be point or comma, not {decimal_mark!r}.")
    if isinstance(given, str | os.PathLike):
        return _open_files(absolute(given), flag, decimal_mark)
    return requests_in_memory(given)


def requests_in_memory(given: object) -> Requests:
    if isinstance(given, Mapping):
        return Requests(archives=[given])
    from migrate.verification.memory_table import MemoryTable

    if not (table := MemoryTable(given)).rows:
        raise InputError("The table has no rows.")
    return Requests(tables=[table])


def _open_files(path: Path, flag: str, decimal_mark: DecimalMark | None) -> Requests:
    with os_errors_as(InputError, f"read {flag}"):
        kind, found = _find_in_folder(path, flag) if path.is_dir() else _find_one(path, flag)
    if kind == "npz":
        return Requests(archives=[NpzFile(each) for each in found.paths], files=found, path=path)
    from migrate.verification.csv_file import CsvFile
    from migrate.verification.parquet import open_files

    tables = [CsvFile(each, decimal_mark) for each in found.paths] if kind == "csv" else open_files(found)
    if not tables:
        raise InputError(f"{flag} {path} has no rows.")
    return Requests(tables=tables, files=found, path=path)


def _find_one(path: Path, flag: str) -> tuple[str, DataFiles]:
    if not path.is_file():
        return "parquet", find_files(path, flag)  # It says what is wrong.
    if (kind := kind_of(path)) is None and path.suffix.lower() != ".txt":
        raise InputError(
            f"{flag} {path} is not an .npz file, Parquet, or a file list that ends in .txt. "
            "If it is CSV, give it a name that ends in .csv or .tsv."
        )
    return (kind, DataFiles(path.parent, [path])) if kind else ("parquet", find_files(path, flag))


def _find_in_folder(folder: Path, flag: str) -> tuple[str, DataFiles]:
    """Its Parquet, as for `--data`. If it has none, the .npz or CSV files directly in it."""
    entries = visible_entries(folder)
    named = {path: _kind_by_name(path) for path in entries if not path.name.startswith("_")}
    kinds = {kind for kind in named.values() if kind}
    if not kinds or "parquet" in kinds or (folder / FILE_LIST).exists() or any(folder.rglob("*.parquet")):
        return "parquet", find_files(folder, flag)
    with suppress(InputError):
        return "parquet", find_files(folder, flag)
    if len(kinds) > 1:
        raise InputError(f"{flag} {folder} has both .npz and CSV files. Give one file, or a folder of one kind.")
    (kind,) = kinds
    if inner := [path.name for path in entries if path.is_dir() and any(path.iterdir())]:
        raise InputError(
            f"{flag} {folder} has subfolders ({listing(inner)}), where only Parquet is looked for, so rows could be "
            "missed. Give one file, or a folder of files alone."
        )
    paths, others = [path for path in named if named[path]], [path for path in named if not named[path]]
    return kind, DataFiles(folder, paths, others)


def kind_of(path: Path) -> str | None:
    """An .npz file may have any name, and so may Parquet."""
    with path.open("rb") as file:
        if file.read(len(PARQUET_START)) == PARQUET_START:
            return "parquet"
        return "npz" if zipfile.is_zipfile(file) else _kind_by_name(path)


def _kind_by_name(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if (Path(path.stem).suffix.lower() if suffix in COMPRESSIONS else suffix) in (".csv", ".tsv"):
        return "csv"
    return "npz" if suffix == ".npz" else "parquet" if suffix in PARQUET_EXTENSIONS else None
