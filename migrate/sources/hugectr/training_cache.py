"""The tables of a model trained through the embedding training cache. They are in folders that its script names."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from migrate.common.files import is_file
from migrate.common.object_paths import ObjectPath
from migrate.common.text import counted, listing
from migrate.errors import InputError
from migrate.sources.hugectr.graph import Graph
from migrate.sources.hugectr.snapshots import FLUSH_SECONDS, Snapshot, newer_snapshots


def cache_tables(folder: Path, snapshot: Snapshot, graph: Graph, script: Path | None) -> list[Path]:
    names = graph.training_cache_tables
    if len(names) != len(graph.embedding_layers):
        raise InputError(
            f"{graph.origin} has {counted(len(graph.embedding_layers), 'embedding layer')}, and gives the training "
            f"cache {counted(len(names), 'folder')}: {listing(names)}. Name one for each layer with --sparse."
        )
    if newer := newer_snapshots(folder, snapshot):
        raise InputError(
            f"The training cache changes its tables ({listing(names)}) in place, so they go with the last snapshot, "
            f"and {newer[-1].dense.name} is newer than {snapshot.dense.name}. Name tables that belong with it with "
            "--sparse."
        )
    tables = [_find(name, folder, snapshot, graph, script) for name in names]
    own = snapshot.dense.with_name(snapshot.table_name(0))
    if own.exists() and not own.samefile(tables[0]):
        raise InputError(
            f"{folder} is ambiguous: {graph.origin} keeps its tables in {listing(tables)}, but {own.name} is there "
            "too, and a snapshot through the training cache doesn't write that. Name the right ones with --sparse."
        )
    if len(set(tables)) < len(tables):
        raise InputError(
            f"Several of the training cache's tables ({listing(names)}) lead to one folder in {folder}. "
            "Name them with --sparse."
        )
    return tables


def cache_note(tables: tuple[Path, ...]) -> str:
    return (
        f"Took the training cache's tables from {listing(tables)}. Training changes them in place, and they record "
        "no iteration: they go only with the last dense snapshot, and must not be read while training runs."
    )


def _find(name: str, folder: Path, snapshot: Snapshot, graph: Graph, script: Path | None) -> Path:
    """A copy in the checkpoint's folder comes first: the original may have been trained further."""
    parts = [part for part in PurePosixPath(name).parts if part not in ("/", "..")]
    inside = (folder.joinpath(*parts[start:]) for start in range(len(parts)))
    # A local folder that happens to have the name is no part of a checkpoint in object storage.
    bases = () if isinstance(folder, ObjectPath) else _working_folders(folder, snapshot, graph, script)
    for path in (*inside, *(Path(os.path.normpath(base / name)) for base in bases)):
        if not is_file(path / "emb_vector"):
            continue
        lead = (path / "emb_vector").stat().st_mtime - snapshot.dense.stat().st_mtime
        if lead > FLUSH_SECONDS and not path.is_relative_to(folder):
            raise InputError(
                f"The training cache's table {path} was changed after {snapshot.dense.name} was written, so it may "
                "have been trained further. If they belong together, name the tables with --sparse."
            )
        return path
    raise InputError(
        f"{graph.origin} keeps a table in {name}, through the training cache, and that folder is neither there nor "
        f"in {folder}. Snapshots don't hold such tables. Name the folders with --sparse, in the order "
        f"{listing(graph.training_cache_tables)}."
    )


def _working_folders(folder: Path, snapshot: Snapshot, graph: Graph, script: Path | None) -> Iterator[Path]:
    """Where training may have run: where the snapshot prefix leads to the dense file from, or beside the script."""
    steps, home = PurePosixPath(f"{graph.snapshot_prefix}_").parent.parts, snapshot.dense.parent
    if steps and home.parts[-len(steps) :] == steps:
        yield Path(*home.parts[: -len(steps)] or "/")
    yield script.parent if script else folder
