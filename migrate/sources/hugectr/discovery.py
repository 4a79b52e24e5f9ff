"""Finds a checkpoint's files by HugeCTR's naming."""

from collections.abc import Sequence
from pathlib import Path

from migrate.common.files import visible_entries
from migrate.common.json_files import read_json, read_text
from migrate.common.text import counted, listing
from migrate.errors import InputError
from migrate.sources.hugectr.dumps import HOW_TO_DUMP
from migrate.sources.hugectr.embedding_layers import COLLECTION
from migrate.sources.hugectr.graph import Graph
from migrate.sources.hugectr.snapshots import Snapshot, newer_snapshots
from migrate.sources.hugectr.training_cache import cache_tables


def find_graph(folder: Path) -> Path | None:
    candidates = [path for path in visible_entries(folder) if path.suffix.lower() == ".json" and not path.is_dir()]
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


def find_tables(folder: Path, snapshot: Snapshot, graph: Graph, script: Path | None) -> list[Path]:
    """One path for each embedding layer and each collection, in the graph's order."""
    if graph.training_cache_tables:
        return cache_tables(folder, snapshot, graph, script)
    plain_count = sum(layer.type != COLLECTION for layer in graph.embedding_layers)
    plain = iter(_snapshot_tables(folder, snapshot, plain_count, graph))
    if plain_count < len(graph.embedding_layers) and (newer := newer_snapshots(folder, snapshot)):
        raise InputError(
            f"An embedding_dump doesn't record its iteration, and {newer[-1].dense.name} is newer than "
            f"{snapshot.dense.name}. Name the dump that belongs with it with --sparse."
        )
    dumps = (_collection_dump(folder, number) for number in range(len(graph.embedding_layers)))
    return [next(dumps if layer.type == COLLECTION else plain) for layer in graph.embedding_layers]


def _snapshot_tables(folder: Path, snapshot: Snapshot, count: int, graph: Graph) -> Sequence[Path]:
    if snapshot.prefix is None:
        if count:
            raise InputError(f"{snapshot.dense.name} isn't named as HugeCTR does, so name its tables with --sparse.")
        return []
    names = [snapshot.table_name(number) for number in range(count + 1)]
    home = snapshot.dense.parent if (snapshot.dense.parent / names[0]).exists() else folder
    *tables, surplus = (home / name for name in names)
    if missing := [path for path in tables if not path.exists()]:
        raise InputError(
            f"{listing(missing)} {'is' if len(missing) == 1 else 'are'} missing: {graph.origin} has "
            f"{counted(count, 'embedding layer')}. Name the tables with --sparse, or choose another --iteration."
            + _other_tables(folder)
        )
    if surplus.exists():
        raise InputError(
            f"{surplus} belongs to no layer: {graph.origin} has {counted(count, 'embedding layer')}. "
            "Check that it is this model's graph, or name the tables with --sparse."
        )
    return tables


def _other_tables(folder: Path) -> str:
    tables = [path.parent.name for path in sorted(folder.glob("*/emb_vector")) if "_sparse_" not in path.parent.name]
    return (
        f" These folders hold tables: {listing(tables)}. A model trained through the training cache keeps its "
        "tables in such folders, and --train-script finds them."
        if tables
        else ""
    )


def _collection_dump(folder: Path, number: int) -> Path:
    name = f"embedding_collection_{number}"
    found = sorted({path for depth in range(3) for path in folder.glob("*/" * depth + name)})
    if not found:
        raise InputError(
            f"{folder} has no {name} folder. Snapshots don't hold an EmbeddingCollection's tables. Name a dump, or one "
            f".npy file for each table, with --sparse. {HOW_TO_DUMP}"
        )
    if len({path.resolve() for path in found}) > 1:
        raise InputError(f"{folder} is ambiguous: it holds several dumps ({listing(found)}). Choose one with --sparse.")
    return found[0]


def _looks_like_a_graph(path: Path) -> bool:
    try:
        text = read_text(path)
    except InputError:
        return False
    return '"layers"' in text and '"top"' in text
