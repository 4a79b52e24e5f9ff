"""`inspect`: what a checkpoint holds, and what its files don't record."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Literal

from migrate.api.urls import takes_urls
from migrate.common.arrays import Arrays
from migrate.common.files import StrPath, absolute
from migrate.common.notes import Notes
from migrate.common.paths import check_local
from migrate.common.reports import Block, Grid, Report, Verbose, other_notes, to_do
from migrate.common.row_formats import Rows
from migrate.common.schema import Schema
from migrate.common.text import listing, size
from migrate.deploy.memory import GpuSize, MemoryEstimate, memory_advice
from migrate.errors import InputError
from migrate.options import Options, given_options, make_options
from migrate.repository.interface import TensorSpec, interface_grid
from migrate.sources.base import Source
from migrate.sources.foreign_options import check_for_hugectr, check_for_onnx
from migrate.sources.hugectr.checkpoint import Checkpoint, load_checkpoint
from migrate.sources.hugectr.dense import dense_bytes, weight_count
from migrate.sources.hugectr.layers import show_shape
from migrate.sources.hugectr.model import interface
from migrate.sources.hugectr.preflight import advice, check_slot_sizes, obstacles
from migrate.sources.hugectr.slot_sizes import SlotSizes, read_slot_sizes
from migrate.tables.survey import SurveyedTable


class LayerSummary(Schema):
    type: str
    inputs: tuple[str, ...]
    outputs: dict[str, str]
    """Each tensor's shape, such as "[26B, 8]", where B is the batch size."""
    weights: int


class TableSummary(Schema):
    path: Path
    rows: int
    width: int
    lowest_key: int
    highest_key: int
    repeated_keys: int
    bytes: int


class SlotSummary(Schema):
    input: str
    slot: int
    rows: int
    lowest_key: int | None
    highest_key: int | None


class GraphTableSummary(Schema):
    """A constant of an ONNX graph whose rows are looked up."""

    name: str
    rows: int
    width: int
    dtype: str
    bytes: int
    readers: tuple[str, ...]
    moves: bool
    reason: str


class Inspection(Report):
    name: str
    source: Path
    snapshot: Path
    """The dense weight file that was taken."""
    iteration: int | None
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[LayerSummary, ...]
    dense_bytes: int
    tables: tuple[TableSummary, ...]
    """Those that HPS will serve."""
    graph_tables: tuple[GraphTableSummary, ...] = ()
    slots: tuple[SlotSummary, ...]
    """Those of Localized tables, whose files say which slot each row belongs to."""
    memory: tuple[MemoryEstimate, ...]
    notes: Notes
    obstacles: tuple[str, ...]
    """Why `convert` would refuse it with these options."""

    def blocks(self) -> Iterator[Block]:
        return (block for block in self._all_blocks() if not isinstance(block, Grid) or block.rows)

    def _all_blocks(self) -> Iterator[Block]:
        snapshot = "" if self.iteration is None else f", iteration {self.iteration}"
        yield f"{self.name}: {self.snapshot}{snapshot}, with {self.dense_bytes:,} bytes of dense weights."
        yield from (f"convert will refuse: {obstacle}" for obstacle in self.obstacles)
        yield from to_do(self.notes)
        yield interface_grid(self.inputs, self.outputs)
        yield Grid(
            ("layer", "reads", "writes", "weights"),
            [
                (
                    layer.type,
                    ", ".join(layer.inputs[:3]) + (", ..." if len(layer.inputs) > 3 else ""),
                    ", ".join(f"{name} {shape}" for name, shape in layer.outputs.items()),
                    f"{layer.weights:,}" if layer.weights else "",
                )
                for layer in self.layers
            ],
        )
        yield Grid(
            ("table", "rows", "width", "type", "size", "read by", ""),
            [
                (
                    t.name,
                    f"{t.rows:,}",
                    t.width,
                    t.dtype,
                    size(t.bytes),
                    listing(t.readers, 2),
                    f"{'moves' if t.moves else 'stays'}: {t.reason}",
                )
                for t in self.graph_tables
            ],
        )
        yield Grid(
            ("table", "rows", "width", "keys", "repeated", "size"),
            [
                (
                    t.path.name,
                    f"{t.rows:,}",
                    t.width,
                    f"{t.lowest_key} to {t.highest_key}",
                    t.repeated_keys,
                    size(t.bytes),
                )
                for t in (() if self.graph_tables else self.tables)
            ],
        )
        if self.slots:
            yield from self._slot_blocks()
        yield Grid(
            ("options", "GPU memory", "host memory", ""),
            [
                (
                    mode.flags,
                    f"about {size(mode.gpu_bytes)}",
                    f"about {size(mode.host_bytes)}" + (" to build" if mode.lookup == "embedded" else ""),
                    "recommended" if mode.recommended else "",
                )
                for mode in self.memory
            ],
        )
        yield from other_notes(self.notes)

    def _slot_blocks(self) -> Iterator[Block]:
        for name in dict.fromkeys(slot.input for slot in self.slots):
            rows = [slot.rows for slot in self.slots if slot.input == name]
            yield f"Trained rows in each slot of {name} (--verbose adds their keys): {', '.join(map(str, rows))}."
        spans = [
            (s.input, s.slot, f"{s.rows:,}", f"{s.lowest_key} to {s.highest_key}" if s.rows else "") for s in self.slots
        ]
        yield Verbose(Grid(("input", "slot", "rows", "keys"), spans))


@takes_urls()
def inspect(
    source: StrPath,
    *,
    name: str | None = None,
    iteration: int | None = None,
    graph: StrPath | None = None,
    dense: StrPath | None = None,
    sparse: StrPath | Sequence[StrPath] | None = None,
    ntp: StrPath | None = None,
    train_script: StrPath | None = None,
    train_model: int | str | None = None,
    allow_dynamic_dump: bool = False,
    ps: StrPath | None = None,
    slot_sizes: SlotSizes | None = None,
    key_bits: Literal[32, 64] | None = None,
    nnz_per_slot: int | Sequence[int] | None = None,
    rows: Rows = "fp32",
    gpu_size: int | str | None = None,
    instances: int | None = None,
    min_table_size: int | str | None = None,
    max_bag_size: int | None = None,
    inputs: Arrays | None = None,
) -> Inspection:
    """Describe a checkpoint or an ONNX model: layers, shapes, tables, memory, and what its files don't record.

    For an old repository, that is the version being served of its one model, or of `name`.
    """
    check_local(ps)
    slot_sizes, files = read_slot_sizes(slot_sizes, Source.of(locals()))
    given = given_options(locals())
    options, old = make_options(**given), None
    gpu = GpuSize.of(gpu_size, options.gpus[0])
    if files.is_onnx:
        return _of_graph(files, options, name, gpu)
    if any(files.folder.glob("config.pbtxt")) or any(files.folder.glob("*/config.pbtxt")):  # Spares slow imports.
        from migrate.sources.old_repository.migrated_model import served_checkpoint
        from migrate.sources.onnx.plugin_repository import find_plugin_repository

        if graphs := find_plugin_repository(files.folder):
            chosen = graphs.only(name)
            return _of_graph(replace(files, folder=chosen.served_graph), options, chosen.triton.name, gpu)
        old = served_checkpoint(files, name, absolute(ps) if ps else None, given)
    check_for_hugectr(files)
    if old is None and (name or ps):
        raise InputError(f"--name and --ps are for an old repository, and {files.folder} has no hugectr model.")
    checkpoint, options = old or (load_checkpoint(files, options), options)
    model = checkpoint.model
    takes, gives = interface(model, options)
    activations = 4 * options.max_batch_size * sum(map(prod, model.shapes.values()))
    memory, on_memory = memory_advice(model.tables, options, dense_bytes(checkpoint.graph), activations, gpu)
    return Inspection(
        name=checkpoint.default_name,
        source=checkpoint.source.folder,
        snapshot=checkpoint.source.dense or checkpoint.source.folder,
        iteration=checkpoint.source.iteration,
        inputs=takes,
        outputs=gives,
        layers=tuple(_layers(checkpoint)),
        dense_bytes=dense_bytes(checkpoint.graph),
        tables=tuple(_table(stored, options) for stored in model.tables),
        slots=tuple(_slots(checkpoint)),
        memory=memory,
        notes=(
            *on_memory,
            *checkpoint.notes,
            *check_slot_sizes(checkpoint, options.slot_sizes),
            *advice(checkpoint, options),
        ),
        obstacles=tuple(obstacles(checkpoint, options)),
    )


def _of_graph(files: Source, options: Options, name: str | None, gpu: GpuSize) -> Inspection:
    from migrate.sources.onnx.overview import Overview

    check_for_onnx(files, options)
    found = Overview.of(files, options)
    memory, on_memory = memory_advice(found.moved, options, found.weight_bytes, 0, gpu) if found.moved else ((), [])
    return Inspection(
        name=name or found.name,
        source=files.folder,
        snapshot=files.folder,
        iteration=None,
        inputs=found.inputs,
        outputs=found.outputs,
        layers=(),
        dense_bytes=found.weight_bytes,
        tables=tuple(_table(stored, options) for stored in found.moved),
        graph_tables=tuple(
            GraphTableSummary(
                name=table.name,
                rows=table.row_count,
                width=table.width,
                dtype=table.dtype,
                bytes=table.bytes // max(1, table.shape[0]) * table.row_count,
                readers=tuple(found.readers(table)),
                moves=table.rows is not None,
                reason=table.reason,
            )
            for table in found.export.tables
        ),
        slots=(),
        memory=memory,
        notes=(*on_memory, *found.notes),
        obstacles=tuple(found.obstacles),
    )


def _table(stored: SurveyedTable, options: Options) -> TableSummary:
    return TableSummary(
        path=stored.table.path,
        rows=stored.keys.rows,
        width=stored.table.width,
        lowest_key=stored.keys.lowest,
        highest_key=stored.keys.highest,
        repeated_keys=stored.keys.repeated,
        bytes=options.row_format.table_bytes(stored.keys.rows, stored.table.width),
    )


def _slots(checkpoint: Checkpoint) -> Iterator[SlotSummary]:
    for embedding in checkpoint.model.embeddings:
        tables = (checkpoint.model.tables[lookup.table] for lookup in embedding.lookups)
        spans = {slot: span for stored in tables for slot, span in stored.keys.slots.items()}
        sparse = embedding.lookups[0].input
        for slot in range(len(sparse.nnz_per_slot) if spans else 0):
            span = spans.get(slot)
            rows, lowest, highest = (span.rows, span.lowest, span.highest) if span else (0, None, None)
            yield SlotSummary(input=sparse.name, slot=slot, rows=rows, lowest_key=lowest, highest_key=highest)


def _layers(checkpoint: Checkpoint) -> Iterator[LayerSummary]:
    for layer in checkpoint.graph.embedding_layers:
        for embedding in layer.embeddings:
            inputs = tuple(dict.fromkeys(lookup.input.name for lookup in embedding.lookups))
            yield LayerSummary(
                type=layer.type, inputs=inputs, outputs={embedding.top: show_shape(embedding.shape)}, weights=0
            )
    for node in checkpoint.graph.nodes:
        outputs = {name: show_shape(shape) for name, shape in node.outputs.items()}
        yield LayerSummary(type=node.layer.type, inputs=node.inputs, outputs=outputs, weights=weight_count(node))
