"""Maps the old machine's paths onto the files at hand, for each version of a model."""

import os
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path, PurePosixPath

from migrate.common.json_files import read_json
from migrate.common.notes import said_of
from migrate.common.schema import OneOrMany, Schema, parse
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.sources.base import Source
from migrate.sources.hugectr.discovery import find_graph
from migrate.sources.old_repository.contents import OldModel


class _Inference(Schema):
    dense_model_file: str | None = None
    sparse_model_file: OneOrMany[str] = ()


class _ServingGraph(Schema):
    """Before ps.json, the graph named the weights."""

    inference: _Inference | None = None


@dataclass(frozen=True)
class _Named:
    """Paths as the old server's files spell them."""

    graph: str | None
    dense: str | None
    sparse: tuple[str, ...]


def source_of(model: OldModel, number: int, given: Source, notes: list[str]) -> Source:
    """The files of one version. Those in `given` win: the graph for every version, the weights for the one served."""
    folder, current = model.versions[number], number == model.served[-1]
    own = replace(given, folder=folder) if current else Source(folder, None, given.graph)
    own = replace(own, train_script=given.train_script, train_model=given.train_model)
    named = _named_files(model, own)
    home = _version_named(model, named.dense)
    dense = same_name if (same_name := folder / PurePosixPath(named.dense or ".").name).is_file() else None
    has_weights = bool(dense or _snapshots(folder))
    was_named = not has_weights or home == number or (home is None and current)
    if own.dense or own.iteration is not None:
        sparse = own.sparse or (_tables_of_moved(model, own, named) if was_named else None)
        return replace(own, graph=own.graph or _own_graph(model, own, named), sparse=sparse)

    if named.dense and was_named:
        if not own.sparse and (doubt := _disputed_tables(model, named, folder)):
            if current:
                raise InputError(f"{doubt} Name the right ones with --sparse.")
            notes.append(f"{doubt} Version {number} has those in config.pbtxt.")
        graph = own.graph or (None if own.train_script else _graph(model, named, folder))
        sparse = own.sparse or tuple(_required(model, path, folder, "--sparse") for path in named.sparse)
        return replace(own, graph=graph, dense=_required(model, named.dense, folder, "--dense"), sparse=sparse or None)

    if named.dense and number in model.served:
        change = (
            f"The old server loaded {named.dense} for every version. Now version {number} has the weights in its own "
            "folder, so its answers may change."
        )
        notes.append(said_of(f"version {number}", change))
    if dense is None and len(_snapshots(folder)) > 1:
        if number in model.served and not current:
            doubt = f"No file says which snapshot version {number} served, so it was made from the latest."
            notes.append(said_of(f"version {number}", doubt))
        elif current:
            raise InputError(f"{folder} has several snapshots, and no file says which was served. Pass --iteration.")
    tables = tuple(folder / PurePosixPath(path).name for path in named.sparse)
    sparse = own.sparse or (tables if dense and tables and all(map(os.path.exists, tables)) else None)
    return replace(own, graph=own.graph or _own_graph(model, own, named), dense=dense, sparse=sparse)


def _tables_of_moved(model: OldModel, own: Source, named: _Named) -> tuple[Path, ...] | None:
    """Where `--dense` supplies the very file that was served and isn't at hand, its tables are still those named."""
    if not own.dense or not named.dense or own.dense.name != PurePosixPath(named.dense).name:
        return None
    if _locate(model, named.dense, own.folder):
        return None
    if doubt := _disputed_tables(model, named, own.folder):
        raise InputError(f"{doubt} Name the right ones with --sparse.")
    tables = []
    for path in named.sparse:
        beside = own.dense.parent / PurePosixPath(path).name
        tables.append(beside if beside.exists() else _required(model, path, own.folder, "--sparse"))
    return tuple(tables) or None


def _disputed_tables(model: OldModel, named: _Named, folder: Path) -> str | None:
    """The old server loaded ps.json's tables as it started, and config.pbtxt's only when a model came later."""
    both = named.sparse, model.entry.sparse_files or named.sparse
    found = [[os.path.realpath(_locate(model, path, folder) or path) for path in paths] for paths in both]
    if found[0] == found[1]:
        return None
    return (
        f"config.pbtxt names the tables {listing(both[0])}, and ps.json {listing(both[1])}. Which of them answered "
        "depends on whether the model was loaded as the old server started or later."
    )


def _named_files(model: OldModel, own: Source) -> _Named:
    parameters, entry = model.parameters, model.entry
    listed = tuple(filter(None, map(str.strip, (parameters.sparse_files or "").split(","))))
    named = _Named(
        parameters.config or entry.network_file, parameters.dense_file or entry.dense_file, listed or entry.sparse_files
    )
    if named.dense or (graph := own.graph or _own_graph(model, own, named)) is None:
        return named
    block = parse(_ServingGraph, read_json(graph), str(graph)).inference or _Inference()
    return _Named(named.graph, block.dense_model_file, named.sparse or block.sparse_model_file)


def _snapshots(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*_dense_*.model") if "_opt_dense_" not in path.name]


def _graph(model: OldModel, named: _Named, folder: Path) -> Path | None:
    return _required(model, named.graph, folder, "--graph") if named.graph else None


def _own_graph(model: OldModel, own: Source, named: _Named) -> Path | None:
    """The one in the version's folder, or else the one that the old server used for all."""
    if named.graph and (same_name := own.folder / PurePosixPath(named.graph).name).is_file():
        return same_name
    return find_graph(own.folder) or (_locate(model, named.graph, own.folder) if named.graph else None)


def _version_named(model: OldModel, path: str | None) -> int | None:
    """The version folder that a path leads through, which need not be at hand."""
    parts = PurePosixPath(path or "").parts
    for parent, part in reversed(list(pairwise(parts))):
        if parent in (model.name, model.folder.name) and re.fullmatch("0|[1-9][0-9]{0,18}", part):
            return int(part)
    return next((number for number in model.versions if parts[-2:-1] == (str(number),)), None)


def _locate(model: OldModel, path: str, folder: Path) -> Path | None:
    """The longest end of `path` that is at hand, or the path itself, or a file of that name nearby.

    Snapshots of different runs have the same names, so a path through one version never leads into another.
    """
    parts = [part for part in PurePosixPath(path).parts if part not in ("/", "..")]
    home = _version_named(model, path)
    roots = [model.folder.parent, model.folder.parent.parent, *([model.ps.path.parent] if model.ps else ())]
    if home is None:
        shortest, nearby = 2, [folder, model.folder, *roots]
    else:
        after = next(n for n, part in enumerate(reversed(parts)) if part == str(home))
        shortest, nearby = after + 2, [model.versions[home]] if home in model.versions else []
    tails = [Path(*parts[start:]) for start in range(len(parts))]
    candidates = [
        *(root / tail for tail in tails if len(tail.parts) >= shortest for root in roots),
        *([Path(path)] if PurePosixPath(path).is_absolute() else ()),
        *(root / tail for tail in tails for root in nearby),
    ]
    return next(filter(os.path.exists, candidates), None)


def _required(model: OldModel, path: str, folder: Path, option: str) -> Path:
    if found := _locate(model, path, folder):
        return found
    raise InputError(
        f"The old server loaded {path} for {model.name}, and no such file is in or near {model.folder}. "
        f"Copy it into {folder}, or name it with {option}."
    )
