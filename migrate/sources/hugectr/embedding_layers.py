"""The graph's embedding layers and EmbeddingCollections, as tables and lookups."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from migrate.common.schema import Index, Integer, OneOrMany, Schema, Size, parse
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.sources.hugectr.layers.base import TensorName
from migrate.sources.hugectr.model import Combiner, Embedding, Inputs, Lookup, SparseInput

COLLECTION = "EmbeddingCollection"
EMBEDDING_TYPES = {
    "DistributedSlotSparseEmbeddingHash": "One table, with `sum` or `mean` over each slot's keys.",
    "LocalizedSlotSparseEmbeddingHash": "The same. Where a key has a vector on several GPUs, slots keep their own.",
    "LocalizedSlotSparseEmbeddingOneHot": "The same, with a row for every id.",
    COLLECTION: "Shared and sharded tables; `sum`, `average` and `concat`. Its wiring comes from the training script.",
}


@dataclass(frozen=True)
class TableSpec:
    name: str
    width: int
    column_shards: int = 1
    """HugeCTR stores it as this many tables, each with an equal share of the columns."""
    vocabulary: int | None = None
    dynamic: bool | None = False
    """None where a hand-written graph doesn't say."""


@dataclass(frozen=True)
class EmbeddingLayer:
    type: str
    place: str
    tables: tuple[TableSpec, ...]
    embeddings: tuple[Embedding, ...]
    """Their lookups number this layer's stored tables from 0."""
    slot_sizes: tuple[int, ...] = ()
    """The layer's own slot_size_array. It is often the reader's too, but doesn't prove that offsets were added."""

    @property
    def stored_specs(self) -> list[TableSpec]:
        return [table for table in self.tables for _ in range(table.column_shards)]

    @property
    def stored_widths(self) -> list[int]:
        return [table.width // table.column_shards for table in self.stored_specs]

    @property
    def localized(self) -> bool:
        return self.type.startswith("Localized")


def _combiner_name(value: Any) -> Any:
    return {"0": "sum", "1": "mean"}.get(str(value), value)


class _Hparam(Schema):
    embedding_vec_size: Size
    combiner: Annotated[Literal["sum", "mean"], BeforeValidator(_combiner_name)]
    slot_size_array: OneOrMany[Index] = ()


_OneName = Annotated[OneOrMany[TensorName], Field(min_length=1, max_length=1)]


class EmbeddingEntry(Schema):
    bottom: _OneName
    top: _OneName
    sparse_embedding_hparam: _Hparam
    slot_size: OneOrMany[Index] = ()
    """Where slot_size_array stood until v2.2's beta."""


class _CollectionTable(Schema):
    name: Annotated[str, Field(coerce_numbers_to_str=True)]
    embedding_vec_size: Size
    max_vocabulary_size: Integer | None = None
    column_shards: Annotated[Size, Field(le=1024)] = 1


class _CollectionLookup(Schema):
    bottom: _OneName
    table: Annotated[str, Field(coerce_numbers_to_str=True)]
    combiner: Literal["sum", "average", "concat"]
    top: _OneName | None = None


class CollectionEntry(Schema):
    tables: Annotated[OneOrMany[_CollectionTable], Field(min_length=1, max_length=2000)]
    lookups: Annotated[OneOrMany[_CollectionLookup], Field(min_length=1, max_length=2000)]
    top: _OneName | None = None


def read_embedding_layer(entry: dict[str, Any], place: str, where: str, inputs: Inputs) -> EmbeddingLayer:
    if entry["type"] == COLLECTION:
        return _read_collection(entry, place, where, inputs)
    layer = parse(EmbeddingEntry, entry, where)
    sparse, width = _sparse_input(layer.bottom[0], where, inputs), layer.sparse_embedding_hparam.embedding_vec_size
    slots = tuple(range(len(sparse.nnz_per_slot)))
    lookup = Lookup(sparse, slots, 0, layer.sparse_embedding_hparam.combiner)
    embedding = Embedding(entry["type"], layer.top[0], (lookup,), (1, len(slots), width))
    sizes = layer.sparse_embedding_hparam.slot_size_array or layer.slot_size
    return EmbeddingLayer(entry["type"], place, (TableSpec(layer.top[0], width),), (embedding,), sizes)


def _read_collection(entry: dict[str, Any], place: str, where: str, inputs: Inputs) -> EmbeddingLayer:
    if "lookups" not in entry:
        for bottom in entry["bottom"] if isinstance(entry.get("bottom"), list) else ():
            _sparse_input(bottom, where, inputs)
        raise InputError(f"{where} lists no tables and lookups. Pass the training script with --train-script.")
    collection = parse(CollectionEntry, entry, where)
    specs, stored_ids = {}, {}
    first_id = 0
    for table in collection.tables:
        if table.name in specs:
            raise InputError(f"{where} has two tables named {table.name!r}.")
        if table.embedding_vec_size % table.column_shards:
            raise InputError(f"{where}: table {table.name!r} can't be cut into {table.column_shards} equal shards.")
        rows = table.max_vocabulary_size
        vocabulary, dynamic = (max(rows, 0) or None, rows < 0) if rows else (None, None)
        specs[table.name] = TableSpec(table.name, table.embedding_vec_size, table.column_shards, vocabulary, dynamic)
        stored_ids[table.name] = range(first_id, first_id := first_id + table.column_shards)

    parts = []
    for item in collection.lookups:
        sparse = _sparse_input(item.bottom[0], where, inputs)
        if item.table not in specs:
            raise InputError(f"{where} looks up {item.table!r}, which is not among its tables.")
        if len(sparse.nnz_per_slot) != 1:
            raise InputError(f"{where} reads {sparse.name!r}, which has several slots; a lookup takes one.")
        if (item.top is None) == (collection.top is None):
            raise InputError(f"{where} needs either one top of its own or a top for each lookup.")
        combiner: Combiner = "mean" if item.combiner == "average" else item.combiner
        lookups = tuple(Lookup(sparse, (0,), table, combiner) for table in stored_ids[item.table])
        parts.append((item.top, lookups, lookups[0].vectors * specs[item.table].width))

    if collection.top:
        joined = tuple(lookup for _, lookups, _ in parts for lookup in lookups)
        embeddings = [Embedding(COLLECTION, collection.top[0], joined, (1, sum(width for _, _, width in parts)))]
    else:
        embeddings = [Embedding(COLLECTION, top[0], lookups, (1, 1, width)) for top, lookups, width in parts if top]
    return EmbeddingLayer(COLLECTION, place, tuple(specs.values()), tuple(embeddings))


def _sparse_input(name: object, where: str, inputs: Inputs) -> SparseInput:
    for sparse in inputs.sparse:
        if sparse.name == name:
            return sparse
    declared = listing(repr(sparse.name) for sparse in inputs.sparse) or "none"
    raise InputError(f"{where} reads {name!r}, which is not a sparse input. The Data layer declares: {declared}.")
