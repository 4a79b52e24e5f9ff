"""Finds a checkpoint's files by HugeCTR's naming."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from migrate.common.json_files import read_json, read_text
from migrate.common.text import counted, listing
from migrate.errors import InputError
from migrate.sources.hugectr.embedding_layers import COLLECTION
from migrate.sources.hugectr.graph import Graph

_DENSE_NAME = re.compile(r"(?P<prefix>.*)_dense_(?P<iteration>\d+)\.model", re.DOTALL | re.ASCII)


@dataclass(frozen=True)
class Snapshot:
    dense: Path
    prefix: str | None
    iteration: int | None
    """Both are None for a dense file that has been renamed."""


def find_snapshot(folder: Path, dense: Path | None, iteration: int | None) -> Snapshot:
    if dense is not None:
        snapshot = _named(dense)
        if snapshot.prefix is not None and snapshot.prefix.endswith("_opt"):
            raise InputError(f"{dense} is optimizer state, by its name. The weights are in the file without _opt.")
        if iteration is not None and snapshot.iteration not in (None, iteration):
            raise InputError(f"--dense is from iteration {snapshot.iteration}, but --iteration is {iteration}.")
        return snapshot if snapshot.iteration is not None else Snapshot(dense, None, iteration)

    snapshots = _snapshots(folder)
    if not snapshots:
        nested = sorted(
            {
                path.relative_to(folder).parts[0]
                for depth in (1, 2, 3)
                for path in folder.glob("*/" * depth + "*_dense_*.model")
            }
        )
        advice = f"Its subfolders have some: {listing(nested)}." if nested else "Name the weights with --dense."
        raise InputError(f"{folder} has no dense weight file (PREFIX_dense_ITERATION.model). {advice}")
    chosen = [snapshot for snapshot in snapshots if iteration in (None, snapshot.iteration)]
    if not chosen:
        present = listing(sorted({snapshot.iteration or 0 for snapshot in snapshots}))
        raise InputError(f"{folder} has no snapshot of iteration {iteration}. It has: {present}.")
    if len({snapshot.prefix for snapshot in chosen}) > 1:
        raise InputError(
            f"{folder} is ambiguous: it holds the weights of several models "
            f"({listing(snapshot.dense.name for snapshot in chosen)}). Choose one with --dense."
        )
    return max(chosen, key=lambda snapshot: snapshot.iteration or 0)


def find_graph(folder: Path) -> Path | None:
    candidates = [path for path in _visible(folder) if path.suffix.lower() == ".json" and not path.is_dir()]
    candidates = [path for path in candidates if not path.name.endswith(".ntp.json") and path.name != "ps.json"]
    graphs = [path for path in candidates if _looks_like_a_graph(path)]
    if not graphs:
        # A lone JSON file is more likely a damaged graph than something else, and reading it will say how.
        return candidates[0] if len(candidates) == 1 else None
    first = read_json(graphs[0])
    if any(read_json(other) != first for other in graphs[1:]):
        raise InputError(
            f"{folder} is ambiguous: it holds several graphs ({listing(path.name for path in graphs)}). "
            "Choose one with --graph."
        )
    return graphs[0]


def find_tables(folder: Path, snapshot: Snapshot, graph: Graph) -> list[Path]:
    """One path for each embedding layer and each collection, in the graph's order."""
    plain_count = sum(layer.type != COLLECTION for layer in graph.embedding_layers)
    plain = iter(_snapshot_tables(folder, snapshot, plain_count, graph))
    latest = max((other.iteration or 0 for other in _snapshots(folder)), default=0)
    if plain_count < len(graph.embedding_layers) and snapshot.iteration is not None and snapshot.iteration < latest:
        raise InputError(
            f"An embedding_dump doesn't record its iteration, and {snapshot.dense.name} is not the latest snapshot. "
            "Name the dump that belongs with it with --sparse."
        )
    dumps = (_collection_dump(folder, number) for number in range(len(graph.embedding_layers)))
    return [next(dumps if layer.type == COLLECTION else plain) for layer in graph.embedding_layers]


def _snapshot_tables(folder: Path, snapshot: Snapshot, count: int, graph: Graph) -> Sequence[Path]:
    if snapshot.prefix is None:
        if count:
            raise InputError(f"{snapshot.dense.name} isn't named as HugeCTR does, so name its tables with --sparse.")
        return []
    names = [f"{snapshot.prefix}{number}_sparse_{snapshot.iteration}.model" for number in range(count + 1)]
    home = snapshot.dense.parent if (snapshot.dense.parent / names[0]).exists() else folder
    *tables, surplus = (home / name for name in names)
    if missing := [path for path in tables if not path.exists()]:
        raise InputError(
            f"{listing(missing)} {'is' if len(missing) == 1 else 'are'} missing: {graph.origin} has "
            f"{counted(count, 'embedding layer')}. Name the tables with --sparse, or choose another --iteration."
        )
    if surplus.exists():
        raise InputError(
            f"{surplus} belongs to no layer: {graph.origin} has {counted(count, 'embedding layer')}. "
            "Check that it is this model's graph, or name the tables with --sparse."
        )
    return tables


def _collection_dump(folder: Path, number: int) -> Path:
    name = f"embedding_collection_{number}"
    found = sorted({path for depth in range(3) for path in folder.glob("*/" * depth + name)})
    if not found:
        raise InputError(
            f"{folder} has no {name} folder. Snapshots don't hold an EmbeddingCollection's tables: save them with "
            "model.embedding_dump(), or as one .npy file each, and name them with --sparse."
        )
    if len({path.resolve() for path in found}) > 1:
        raise InputError(f"{folder} is ambiguous: it holds several dumps ({listing(found)}). Choose one with --sparse.")
    return found[0]


def _named(dense: Path) -> Snapshot:
    match = _DENSE_NAME.fullmatch(dense.name)
    return Snapshot(dense, match["prefix"], int(match["iteration"])) if match else Snapshot(dense, None, None)


def _snapshots(folder: Path) -> list[Snapshot]:
    named = map(_named, _visible(folder))
    return [snapshot for snapshot in named if snapshot.prefix is not None and not snapshot.prefix.endswith("_opt")]


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _looks_like_a_graph(path: Path) -> bool:
    try:
        text = read_text(path)
    except InputError:
        return False
    return '"layers"' in text and '"top"' in text
