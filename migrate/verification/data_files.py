"""Which files `--data` means: one Parquet file, those of a HugeCTR file list, or all under a folder."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from migrate.common.checksums import checksum
from migrate.common.files import is_file
from migrate.common.json_files import read_text
from migrate.common.object_paths import ObjectPath
from migrate.common.paths import in_storage
from migrate.common.text import counted, listing
from migrate.errors import InputError, os_errors_as

FILE_LIST = "_file_list.txt"
PARQUET_EXTENSIONS = (".parquet", ".parq", ".pq")
PARQUET_START = b"PAR1"


@dataclass
class DataFiles:
    root: Path
    """The folder that was given, or that holds the file or list that was."""
    paths: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)
    subfolders: list[Path] = field(default_factory=list)
    """Those that gave files and aren't partitions, so may be another data set."""
    stand_ins: dict[Path, str] = field(default_factory=dict)
    """Files that were taken for listed paths that don't exist."""

    def notes(self) -> list[str]:
        """Whatever was decided for the user."""
        notes = []
        if self.subfolders:
            notes.append(
                f"The data includes {counted(len(self.subfolders), 'subfolder')}: {self._names(self.subfolders)}."
            )
        if self.stand_ins:
            file, name = next(iter(self.stand_ins.items()))
            notes.append(
                f"For {counted(len(self.stand_ins), 'listed path')} that this machine lacks, the same name under the "
                f"list's folder was read: {file} for {name}."
            )
        if self.left_out:
            notes.append(
                f"Left out of {self.root}, as unlisted, hidden or not Parquet data: {self._names(self.left_out)}."
            )
        return notes

    def _names(self, paths: list[Path]) -> str:
        return listing(path.relative_to(self.root) for path in paths)


def find_files(path: Path, flag: str = "--data") -> DataFiles:
    with os_errors_as(InputError, f"read {flag}"):
        found = DataFiles(path if path.is_dir() else path.parent)
        if path.is_dir():
            _add_folder(path, found, set())
        elif not path.is_file():
            problem = "is neither a file nor a folder" if path.exists() else "doesn't exist"
            raise InputError(f"{flag} {path} {problem}.")
        elif path.suffix.lower() == ".txt":
            _add_listed(path, found, folder_given=False)
        else:
            found.paths.append(path)
    if not found.paths:
        raise InputError(" ".join([f"{path} has no Parquet files.", *found.notes()]))
    return found


def _add_folder(folder: Path, found: DataFiles, visited: set[Path]) -> None:
    if (real := folder.resolve()) in visited:
        return
    visited.add(real)
    if (folder / FILE_LIST).is_file():
        start, unlisted = len(found.paths), DataFiles(folder)
        _add_listed(folder / FILE_LIST, found, folder_given=True)
        with suppress(InputError, OSError):  # Only for a note, so no fault among the other files matters.
            _add_entries(folder, unlisted, {real})
        listed = {path.resolve() for path in found.paths[start:]}
        found.left_out += [path for path in unlisted.paths if path.resolve() not in listed]
    else:
        _check_plain(folder)
        _add_entries(folder, found, visited)


def _add_entries(folder: Path, found: DataFiles, visited: set[Path]) -> None:
    for path in sorted(folder.iterdir()):
        # Spark's rule: _SUCCESS, _metadata and checksums are no data, but a partition's column may start with _.
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            inside = path.glob("*") if path.name.startswith("_") and path.name != "_delta_log" else ()
            if any(each.suffix.lower() in PARQUET_EXTENSIONS for each in (path, *inside)):
                found.left_out.append(path)
        elif not path.is_dir():
            if not _is_parquet(path):
                found.left_out.append(path)
            elif (real := path.resolve()) not in visited:  # A link such as latest.parquet would count twice.
                visited.add(real)
                found.paths.append(path)
        elif path.name == "categories" and any(path.glob("unique.*")):
            found.left_out.append(path)  # NVTabular's vocabularies.
        else:
            before = len(found.paths)
            _add_folder(path, found, visited)
            if len(found.paths) > before and "=" not in path.name:
                found.subfolders.append(path)


def _is_parquet(path: Path) -> bool:
    """By its name, so that a damaged one is an error, or by its start, since Hive gives no extension."""
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} links to {path.readlink()}, which doesn't exist.")
    if not path.is_file():
        return False
    if path.suffix.lower() in PARQUET_EXTENSIONS:
        return True
    with path.open("rb") as file:
        return file.read(len(PARQUET_START)) == PARQUET_START


def _check_plain(folder: Path) -> None:
    """Refuse a folder whose files aren't simply its rows."""
    if any(path.is_file() for path in (folder / "_temporary").rglob("*")):
        raise InputError(
            f"{folder / '_temporary'} holds files, so the job that writes this data is still running or has failed. "
            "Wait for it, or remove that folder if the data is complete."
        )
    tables = {
        "a Delta Lake": any(path.stem.strip("0") for path in folder.glob("_delta_log/[0-9]*.json")),
        "a Hudi": (folder / ".hoodie").is_dir(),
        "an Iceberg": any(folder.glob("metadata/*.metadata.json")),
    }
    for kind in filter(tables.get, tables):
        raise InputError(
            f"{folder} is {kind} table, whose files include rows that were replaced or deleted. "
            "Write its present rows to a folder of plain Parquet, and give that."
        )


def _add_listed(path: Path, found: DataFiles, *, folder_given: bool) -> None:
    count, *names = [line.strip() for line in read_text(path).splitlines() if line.strip()] or [""]
    if count != str(len(names)):
        raise InputError(
            f"{path} should start with the number of files that follow, {len(names)}; found {count[:40]!r}."
        )
    taken: dict[Path, str] = {}
    for name in names:
        file = _listed_file(path, name, folder_given=folder_given)
        if PurePosixPath(other := taken.setdefault(file, name)) != PurePosixPath(name) and (
            file in found.stand_ins or not _as_written(path, name)
        ):
            raise InputError(f"{path} lists {other} and {name}, and only {file} is there for both. Mend the list.")
        if not _as_written(path, name):
            found.stand_ins[file] = name
        found.paths.append(file)


def _listed_file(path: Path, name: str, *, folder_given: bool) -> Path:
    """The listed path where it exists. It is often the training machine's, so else its longest end beside the list."""
    parts = [part for part in PurePosixPath(name).parts if part.strip("/.")]
    ends = (path.parent.joinpath(*parts[start:]) for start in range(len(parts)))
    written, beside = _as_written(path, name), next(filter(is_file, ends), None)
    if folder_given and written and not os.path.isabs(name) and written[0] == path.parent / name:  # noqa: PTH117
        return written[0]
    # A folder that was copied still lists the original's files, while its user means the copy.
    meant = [*written, beside] if beside and (folder_given or not written) else written
    if not meant:
        raise InputError(f"{path} lists {name}, which is neither there nor beside the list.")
    for other in meant[1:]:
        if not (other.samefile(meant[0]) or checksum(other) == checksum(meant[0])):
            raise InputError(
                f"{path} lists {name}, which could be {meant[0]} or {other}, and they differ. "
                "Give --data a list with the full paths of the right files."
            )
    return meant[0]


def _as_written(path: Path, name: str) -> list[Path]:
    """HugeCTR takes a relative path from the working folder, and people often write it from the list's."""
    if isinstance(path, ObjectPath):  # It can name objects of its own bucket, and no local file.
        url = in_storage(name)
        return list(filter(is_file, [type(path)(*url.parts) if url else path.parent / name]))
    return list(filter(is_file, dict.fromkeys([path.parent / name, Path(name).absolute()])))
