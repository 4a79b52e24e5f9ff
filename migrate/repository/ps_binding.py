"""Which entry of ps.json a version reads, and whether that entry is its own.

The entry's name alone doesn't tell: a model's folder may have been copied or renamed, and ps.json replaced.
"""

import os
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import Error as ProtobufError

from migrate.common.schema import parse
from migrate.errors import CheckError, InputError
from migrate.repository.ps_config import (
    PsEntry,
    check_row_format,
    find_entry,
    local_folder,
    ps_document,
    read_ps,
    table_identity,
    table_ids,
)
from migrate.repository.versions import ONNX_FILE, PS_FILE, Version

_DIGEST_LENGTH = 32
_ADVICE = "Put back its own ps.json and folder names, or convert the checkpoint into this repository."


def entry_name(version: Version) -> str:
    """The one that its HPS_TRT nodes ask for, and so its engine."""
    import onnx

    # A host that only serves the engine needs no model.onnx.
    with suppress(OSError, ProtobufError):
        nodes = onnx.load(version.folder / ONNX_FILE, load_external_data=False).graph.node
        for attribute in (each for node in nodes for each in node.attribute if each.name == "model_name"):
            return str(attribute.s.decode(errors="replace").rstrip("\0"))
    return version.ps_name


def entry_for(version: Version, name: str | None = None) -> PsEntry:
    """What a server would read. The CPU backend does without an entry, or with another model's in its place."""
    repository, widths = version.repository, [table.width for table in version.manifest.tables]
    if not version.target.has_engine and not has_own_entry(version):
        return parse(PsEntry, ps_document(version)["models"][0], f"The manifest of {version}")
    name = (name or entry_name(version)) if version.target.has_engine else version.ps_name
    try:
        entry = find_entry(repository, name)
    except InputError as error:
        if name == version.ps_name:
            raise
        raise InputError(f"{version} was converted as {name!r}, and its engine asks for that name. {error}") from None
    if len(entry.sparse_files) != len(widths) or list(entry.embedding_vecsize_per_table) != widths:
        raise InputError(
            f"{repository / PS_FILE} gives {name!r} {len(entry.sparse_files)} tables of widths "
            f"{list(entry.embedding_vecsize_per_table)}, but {version} has tables of widths {widths}. {_ADVICE}"
        )
    check_row_format(version, entry)
    return entry


def table_folder(version: Version, number: int, entry: PsEntry | None) -> Path:
    """The one that a server would read. A plugin knows only the entry's; the CPU backend prefers the version's own."""
    own = version.folder / version.manifest.tables[number].folder
    if entry is None or (own.is_dir() and not version.target.has_engine):
        return own
    folder = local_folder(version, entry.sparse_files[number])
    ours = table_identity(version.manifest, version.manifest.tables[number])
    for theirs in entry.table_identities[number : number + 1]:
        # The folder may have replaced another model of its name. The plugin goes on if the fingerprints can tell.
        alike = theirs[_DIGEST_LENGTH:] == ours[_DIGEST_LENGTH:]
        if theirs[:_DIGEST_LENGTH] != ours[:_DIGEST_LENGTH] and (alike or not is_in_place(version, number, folder)):
            raise foreign_entry(version)
    return folder


def stands_alone(version: Version) -> bool:
    """Whether it is for the CPU backend, and needs no more than the tables that its manifest names."""
    folders = (version.folder / table.folder for table in version.manifest.tables)
    return version.manifest.options.reads_own_files and all(folder.is_dir() for folder in folders)


def is_in_place(version: Version, number: int, folder: Path) -> bool:
    """Whether that is where the manifest has the table."""
    return os.path.realpath(folder) == os.path.realpath(version.folder / version.manifest.tables[number].folder)


def is_own(version: Version, entry: PsEntry) -> bool:
    """As far as the entry says: the first release recorded nothing of tables in files."""
    recorded = [each[:_DIGEST_LENGTH] for each in entry.table_identities or entry.redis_table_ids]
    return not recorded or recorded == table_ids(version.manifest)


def foreign_entry(version: Version, fault: str | None = None) -> CheckError:
    return CheckError(
        f"{version} asks {version.repository / PS_FILE} for {entry_name(version)!r}, and that entry doesn't "
        f"lead to its own tables{f' ({fault})' if fault else ''}. The model's folder has been copied or renamed, or "
        f"the file changed. {_ADVICE}"
    )


def has_own_entry(version: Version) -> bool:
    """Under the name that its folder has now."""
    name = version.ps_name
    entries = (read_ps(version.repository) or {"models": []})["models"]
    if not any(entry.get("model") == name for entry in entries):
        return False
    entry = find_entry(version.repository, name)
    widths = tuple(table.width for table in version.manifest.tables)
    fits = entry.embedding_vecsize_per_table == widths and len(entry.sparse_files) == len(widths)
    return fits and entry.row_format == version.manifest.options.rows and is_own(version, entry)
