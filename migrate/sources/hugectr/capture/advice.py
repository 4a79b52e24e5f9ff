"""Warnings about what a recorded script saves and how its reader treats the data."""

from collections.abc import Iterator
from typing import Any

from migrate.common.notes import Note
from migrate.common.text import listing
from migrate.sources.hugectr.dumps import DYNAMIC_DUMP_FAULT, HOW_TO_DUMP


class Obstacle(Note):
    """A warning that what the script saves can't be converted."""

    importance = "action"


def advice(model: dict[str, Any], *, finished: bool) -> Iterator[str]:
    data, *layers = model["graph"]["layers"]
    collections = [layer for layer in layers if layer["type"] == "EmbeddingCollection"]
    never = "The script never {}" if finished else "As far as it ran, the script never {}"
    certain = Obstacle if finished else str
    if not model["saved_prefixes"]:
        lost = "its dense weights" if collections else "its tables or dense weights"
        how = "it reaches no snapshot in fit() and doesn't call save_params_to_files()"
        yield certain(never.format(f"saves {lost}: {how}."))
    if collections and not model["dumps"]:
        yield certain(
            never.format(
                "saves its tables: snapshots don't hold an EmbeddingCollection, and it doesn't call "
                "embedding_dump(). Add that call and save_params_to_files() after fit(). "
            )
            + HOW_TO_DUMP
        )
    elif collections:
        yield from _about_dumps(model, collections)
    if any(layer["type"] == "HybridSparseEmbedding" for layer in layers):
        yield "HugeCTR never saves the tables of a HybridSparseEmbedding, so this model can't be converted."
    if cached := model["graph"]["solver"].get("training_cache_tables"):
        yield (
            f"The script trains through an embedding training cache, so its tables are in {listing(cached)} and not "
            "in its snapshots. Keep those folders with the last dense snapshot."
        )
    yield from _about_reader(data, collections)


def _about_dumps(model: dict[str, Any], collections: list[dict[str, Any]]) -> Iterator[str]:
    if model["dump_deletes"]:
        place, path, *lost = model["dump_deletes"]
        yield (
            f"{place}: embedding_dump({path!r}) first deletes that folder and everything in it, which includes "
            f"{' and '.join(lost)}. Give it a folder of its own before you run this script again."
        )
    if model["trains_between_snapshot_and_dump"]:
        yield (
            "The script trains between its last snapshot and its last embedding_dump(), so the dense weights and the "
            "tables are from different iterations. Call save_params_to_files() next to embedding_dump()."
        )
    names = [name for collection in collections for name in _dump_names(collection)]
    if all(dump and set(dump) != set(names) for dump in model["dumps"]):
        yield Obstacle(
            f"embedding_dump() is given the tables {model['dumps'][-1]}, and HugeCTR knows them as {names}. "
            "It writes the wrong tables for a subset and fails on an unknown name. Leave out table_names."
        )
    causes = {
        "mixed precision": model["mixed_precision"],
        "several nodes": model["nodes"] > 1,
        "several collections": len(collections) > 1,
    }
    if found := [cause for cause, present in causes.items() if present]:
        yield (
            f"embedding_dump() can write damaged files with {' and '.join(found)}. "
            "If so, pass one .npy file per table with --sparse."
        )


def dynamic_table_warnings(graph: dict[str, Any]) -> Iterator[str]:
    """For `capture` alone. `convert` has the tables at hand, and judges those."""
    tables = [
        table for layer in graph["layers"] for table in layer.get("tables", ()) if table["max_vocabulary_size"] < 0
    ]
    # A vector of one float loses nothing to the division.
    if names := [
        repr(table["name"]) for table in tables if table["embedding_vec_size"] > table.get("column_shards", 1)
    ]:
        yield Obstacle(
            f"The script has dynamic tables (max_vocabulary_size below 0): {listing(names)}. {DYNAMIC_DUMP_FAULT} "
            "convert refuses such a dump, unless a patched build wrote it and you pass --allow-dynamic-dump."
        )


def _dump_names(collection: dict[str, Any]) -> list[str]:
    """Once one table is sharded by column, HugeCTR renames them all."""
    tables = collection["tables"]
    if not any("column_shards" in table for table in tables):
        return [table["name"] for table in tables]
    return [f"{table['name']}_{shard}" for table in tables for shard in range(table.get("column_shards", 1))]


def _about_reader(data: dict[str, Any], collections: list[dict[str, Any]]) -> Iterator[str]:
    if "dense_log1p" not in data:
        yield (
            "Whether the reader took log(x+1) of the dense features depends on the HugeCTR release: "
            "AsyncParam's multi_hot_reader and is_dense_float default to False until 23.02 and to True "
            "after. Pass both in the script, or add dense_log1p to the graph's Data layer."
        )
    sizes = data.get("slot_size_array", [])
    slots = sum(sparse["slot_num"] for sparse in data["sparse"])
    if 0 < len(sizes) < slots:
        yield (
            f"The reader's slot_size_array has {len(sizes)} sizes for {slots} slots. "
            "HugeCTR added no offset to the other slots."
        )
    static = any(table["max_vocabulary_size"] > 0 for entry in collections for table in entry["tables"])
    if static and any(sizes[:-1]):
        yield (
            "The Parquet reader adds slot offsets, and a collection's static tables count their keys from 0. "
            "For a key past a table's end HugeCTR read some other row, and the converted model gives zeros. "
            "Compare it with predictions recorded from HugeCTR before you serve it."
        )
