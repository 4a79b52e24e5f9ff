"""Opens and surveys the tables of each embedding layer."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from migrate.common.notes import action
from migrate.common.text import counted, listing
from migrate.errors import InputError
from migrate.sources.hugectr.dumps import dynamic_dump_problem, open_collection_dump
from migrate.sources.hugectr.embedding_layers import COLLECTION, EmbeddingLayer
from migrate.sources.hugectr.graph import Graph
from migrate.sources.hugectr.model import Embedding
from migrate.sources.hugectr.table_formats import open_npy, open_single_file
from migrate.tables.survey import SlotSpan, SurveyedTable, survey
from migrate.tables.table import Table, open_folder

_MOST_GPUS = 1024


@dataclass
class LoadedTables:
    tables: list[SurveyedTable] = field(default_factory=list)
    embeddings: list[Embedding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    dynamic_dumps: list[str] = field(default_factory=list)
    """For each dump that a stock HugeCTR would have left most keys out of, the reason to refuse it."""


def load_tables(graph: Graph, paths: list[Path], key_bits: int | None) -> LoadedTables:
    """`paths` has one entry for each layer, except that a collection may have one .npy file for each table."""
    loaded, remaining, dumps = LoadedTables(), list(paths), 0
    for layer in graph.embedding_layers:
        count = len(layer.tables) if remaining and is_npy(remaining[0]) else 1
        own, remaining = remaining[:count], remaining[count:]
        if len(own) < count:
            raise _wrong_count(graph, paths)
        if is_npy(own[0]):
            tables = [
                table
                for path, spec in zip(own, layer.tables, strict=True)
                for table in open_npy(path, spec.width, spec.column_shards)
            ]
        elif layer.type == COLLECTION:
            nested = own[0] / f"embedding_collection_{dumps}"
            tables, cautions = open_collection_dump(nested if nested.is_dir() else own[0], layer.stored_widths)
            loaded.notes += cautions
        else:
            tables = [_open_snapshot_table(own[0], layer, key_bits or graph.key_bits)]
        dumps += layer.type == COLLECTION
        _add_layer(loaded, layer, tables)
        if layer.type == COLLECTION and not is_npy(own[0]):
            surveys = [stored.keys for stored in loaded.tables[-len(tables) :]]
            if problem := dynamic_dump_problem(tables[0].path.parent, layer, surveys):
                loaded.dynamic_dumps.append(problem)
    if remaining:
        raise _wrong_count(graph, paths)
    return loaded


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _wrong_count(graph: Graph, paths: list[Path]) -> InputError:
    tables = sum(len(layer.tables) for layer in graph.embedding_layers)
    return InputError(
        f"--sparse names {counted(len(paths), 'path')}, but {graph.origin} has {counted(tables, 'table')}. Give one "
        "for each table in the graph's order, or one dump folder for a whole EmbeddingCollection."
    )


def _slot_count(layer: EmbeddingLayer) -> int:
    return len(layer.embeddings[0].lookups[0].slots) if layer.localized else 0


def _open_snapshot_table(path: Path, layer: EmbeddingLayer, key_bits: int | None) -> Table:
    width = layer.tables[0].width
    if path.is_dir():
        return open_folder(path, width, with_slot_ids=layer.localized)
    return open_single_file(path, width, _slot_count(layer) or None, key_bits)


def _add_layer(loaded: LoadedTables, layer: EmbeddingLayer, tables: list[Table]) -> None:
    surveyed = [SurveyedTable(table, survey(table, _slot_count(layer))) for table in tables]
    embeddings = layer.embeddings
    if surveyed[0].keys.conflict is not None and surveyed[0].keys.slots and _slot_count(layer) > 1:
        groups = _slots_by_gpu(tables[0].path, surveyed[0].keys.slots, _slot_count(layer))
        parts = [replace(tables[0], only_slots=group) for group in groups]
        loaded.notes.append(
            f"{tables[0].path} has different vectors for one key in different slots, as a Localized table trained "
            f"on several GPUs does. It becomes {len(parts)} tables, so that each slot keeps its own rows."
        )
        surveyed = [SurveyedTable(part, survey(part, _slot_count(layer))) for part in parts]
        embeddings = (_spread_over(embeddings[0], groups),)

    specs = layer.stored_specs
    if short := [
        spec.name for spec, table in zip(specs, tables, strict=True) if spec.vocabulary not in (None, table.records)
    ]:
        loaded.notes.append(
            action(
                f"{counted(len(short), 'table')} of {layer.place}, the first being {short[0]!r}, did not come with "
                "max_vocabulary_size rows. Check that the tables are this model's, and in its order."
            )
        )

    joined = [each for embedding in embeddings for each in embedding.lookups if each.combiner == "concat"]
    if multi_hot := dict.fromkeys(repr(lookup.input.name) for lookup in joined if lookup.vectors > 1):
        loaded.notes.append(
            f"The concat combiner joins several keys of {listing(multi_hot)}, as HugeCTR does from 23.08. Earlier "
            "releases made room for the vectors, but by their source didn't put them side by side. If one of those "
            "trained this model, compare with recorded predictions (verify --expected)."
        )

    first = len(loaded.tables)
    loaded.tables += surveyed
    for embedding in embeddings:
        lookups = tuple(replace(lookup, table=first + lookup.table) for lookup in embedding.lookups)
        loaded.embeddings.append(replace(embedding, lookups=lookups))


def _slots_by_gpu(path: Path, spans: dict[int, SlotSpan], slot_count: int) -> list[tuple[int, ...]]:
    """Slot s trained on GPU s mod G, whose slots share rows, and the file holds one GPU after another.

    Slots of one GPU have interleaved rows, so G is the largest number that cuts the file cleanly.
    """
    fitting = []
    for gpus in range(min(slot_count, _MOST_GPUS), 1, -1):
        groups = [tuple(range(gpu, slot_count, gpus)) for gpu in range(gpus)]
        present = [[spans[slot] for slot in group if slot in spans] for group in groups]
        extents = sorted((min(s.first_row for s in own), max(s.last_row for s in own)) for own in present if own)
        if all(last < first for (_, last), (first, _) in pairwise(extents)):
            fitting.append(groups)
    # A shared row carries just one of its slots' ids, so a slot with none may well have read its neighbours'.
    if len(fitting) > 1 and (rowless := [slot for slot in range(slot_count) if slot not in spans]):
        raise InputError(
            f"{path} has different vectors for one key, and no row for slot {listing(rowless)}. Which rows that slot "
            f"used depends on the number of GPUs, and the file fits {listing(map(len, fitting))}. "
            "Give the slot its rows in a copy of the table."
        )
    return fitting[0] if fitting else [(slot,) for slot in range(slot_count)]


def _spread_over(embedding: Embedding, groups: list[tuple[int, ...]]) -> Embedding:
    lookups = tuple(replace(embedding.lookups[0], slots=group, table=number) for number, group in enumerate(groups))
    slots = [slot for group in groups for slot in group]
    order = tuple(sorted(range(len(slots)), key=slots.__getitem__))
    return replace(embedding, lookups=lookups, slot_order=None if slots == sorted(slots) else order)
