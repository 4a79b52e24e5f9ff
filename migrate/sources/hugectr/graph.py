"""The graph JSON of every release, normalised here so that nothing later knows about versions."""

import difflib
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from migrate.common.schema import OneOrMany, Schema, parse
from migrate.common.text import counted
from migrate.errors import InputError
from migrate.sources.hugectr.data_layer import DataEntry, Reader, read_data_layer
from migrate.sources.hugectr.embedding_layers import (
    COLLECTION,
    EMBEDDING_TYPES,
    CollectionEntry,
    EmbeddingEntry,
    EmbeddingLayer,
    read_embedding_layer,
)
from migrate.sources.hugectr.layers import LAYERS
from migrate.sources.hugectr.model import Inputs, Node
from migrate.sources.hugectr.unknown_keys import mistaken_keys
from migrate.sources.hugectr.wiring import Wiring

MAX_LAYERS = 5_000


@dataclass(frozen=True)
class Graph:
    origin: str
    """The file to name in messages."""
    model_name: str
    key_bits: int | None
    reader: Reader
    inputs: Inputs
    embedding_layers: tuple[EmbeddingLayer, ...]
    nodes: tuple[Node, ...]
    """In the order of the dense file, with those that no output needs."""
    outputs: dict[str, str]
    snapshot_prefix: str
    training_cache_tables: tuple[str, ...]
    """Both as the training script spells them."""
    fast_arithmetic: str | None
    """What training used in place of float32 products, where the graph tells."""


class _Settings(Schema):
    input_key_type: Literal["I32", "I64"] | None = None
    snapshot_prefix: str | None = Field(default=None, coerce_numbers_to_str=True)
    training_cache_tables: OneOrMany[str] = ()
    use_mixed_precision: Any = None
    mixed_precision: Any = None
    """The loss scaler, in a JSON that was trained from."""
    enable_tf32_compute: Any = None

    @property
    def fast_arithmetic(self) -> str | None:
        if self.use_mixed_precision or self.mixed_precision:
            return "mixed precision"
        return "TF32" if self.enable_tf32_compute else None


class _Header(Schema):
    model_name: str = Field(default="", coerce_numbers_to_str=True)
    solver: _Settings | None = None
    inference: _Settings | None = None


def reader_of(document: Any, origin: str) -> Reader:
    entry, header = _entries(document, origin)[0], parse(_Header, document, origin)
    # A graph may leave the slots' widths to --nnz-per-slot. They have no bearing on the reader.
    return read_data_layer(entry, f"{origin}, {_place(0, entry)}", (1,), for_inference=header.inference is not None)[2]


def read_graph(
    document: Any, origin: str, nnz_per_slot: tuple[int, ...] | None = None, *, check_keys: bool = True
) -> Graph:
    """Without `check_keys`, a misspelt key is ignored. That is for the graph of a version that already exists."""
    entries = _entries(document, origin)
    header = parse(_Header, document, origin)
    places = [_place(number, entry) for number, entry in enumerate(entries)]
    _refuse_unsupported(entries, places, origin)
    if check_keys and (problem := first_mistaken_key(entries)):
        raise InputError(f"{origin}, {problem}. Correct the key, or remove it.")

    inputs, labels, reader = read_data_layer(
        entries[0], f"{origin}, {places[0]}", nnz_per_slot, for_inference=header.inference is not None
    )
    wiring = Wiring(origin, inputs, labels)
    embedding_layers = []
    for entry, place in zip(entries[1:], places[1:], strict=True):
        where = f"{origin}, {place}"
        if entry["type"] in EMBEDDING_TYPES:
            embedding_layers.append(read_embedding_layer(entry, place, where, inputs))
            wiring.add_embeddings(embedding_layers[-1])
        else:
            wiring.add_layer(parse(LAYERS[entry["type"]], entry, where), place)

    settings = header.solver or header.inference or _Settings()
    key_bits = int(settings.input_key_type[1:]) if settings.input_key_type else None
    return Graph(
        origin,
        header.model_name,
        key_bits,
        reader,
        inputs,
        tuple(embedding_layers),
        tuple(wiring.nodes),
        wiring.outputs(),
        settings.snapshot_prefix or "",
        settings.training_cache_tables,
        settings.fast_arithmetic,
    )


def _entries(document: Any, origin: str) -> list[dict[str, Any]]:
    entries = document.get("layers") if isinstance(document, dict) else None
    if not isinstance(entries, list) or not entries:
        raise InputError(f'{origin} is not a HugeCTR graph: it has no list of "layers". Name the graph with --graph.')
    if len(entries) > MAX_LAYERS:
        raise InputError(f"{origin} has {len(entries):,} layers; the limit is {MAX_LAYERS:,}.")
    for number, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
            raise InputError(f'{origin}, layer {number}: expected an object with a "type".')
    if entries[0]["type"] != "Data":
        era = ' A top-level "data" block is the form of v2.0 and v2.1; graphs are read from v2.2 on.'
        raise InputError(
            f"{origin}, {_place(0, entries[0])}: the first layer should be Data.{era if 'data' in document else ''}"
        )
    return entries


def _place(number: int, entry: dict[str, Any]) -> str:
    name = entry.get("name") or entry.get("top")
    name = name[0] if isinstance(name, list) and name else name
    kind = entry["type"][:100]
    return f"layer {number} ({kind} {name[:100]!r})" if isinstance(name, str) else f"layer {number} ({kind})"


def _refuse_unsupported(entries: list[dict[str, Any]], places: list[str], origin: str) -> None:
    problems = []
    for entry, place in zip(entries[1:], places[1:], strict=True):
        kind = entry["type"]
        if kind == "Data":
            problems.append(f"{place}: only the first layer may be Data")
        elif kind in LAYERS:
            if refusal := LAYERS[kind].refusal:
                problems.append(f"{place}: {refusal}")
        elif kind not in EMBEDDING_TYPES:
            known = {name.lower(): name for name in (*LAYERS, *EMBEDDING_TYPES)}
            similar = [known[name] for name in difflib.get_close_matches(kind[:100].lower(), known, 1, 0.8)]
            problems.append(f"{place}: unknown layer type" + (f"; is it {similar[0]}?" if similar else ""))
    if problems:
        lines = "".join(f"\n  {problem}" for problem in problems[:100])
        raise InputError(f"{origin} has {counted(len(problems), 'layer')} that can't be converted:{lines}")


def first_mistaken_key(entries: list[dict[str, Any]]) -> str | None:
    schemas: dict[str, type[Schema]] = {**LAYERS, "Data": DataEntry, COLLECTION: CollectionEntry}
    for number, entry in enumerate(entries):
        schema = schemas.get(entry["type"], EmbeddingEntry)
        # These two carry many settings of training, whose values would suit nearly any key.
        by_value = schema not in (DataEntry, EmbeddingEntry)
        if problem := next(mistaken_keys(schema, entry, by_value=by_value), None):
            return f"{_place(number, entry)}: {problem}"
    return None
