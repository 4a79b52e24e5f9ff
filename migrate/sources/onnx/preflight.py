"""What keeps an export from being converted, and what its user should know if nothing does."""

from collections.abc import Iterator

import numpy as np

from migrate.common.notes import Note, action, said_of
from migrate.common.text import counted, listing, size
from migrate.errors import InputError
from migrate.graph.operators import unsupported_operators
from migrate.options import Options
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.graph_tables import GraphTable
from migrate.sources.onnx.model_file import tensor_bytes
from migrate.sources.onnx.stand_ins import stand_in_advice, stand_in_obstacles
from migrate.sources.onnx.table_rows import TableRows
from migrate.tables.survey import storage_obstacles

_MOST_WEIGHT_BYTES = 2_000_000_000
_ENGINE_TYPES = ("bool", "float16", "float32", "int8", "int32", "int64", "uint8")
_MOVING_VALUES = (
    "Cast",
    "Concat",
    "Flatten",
    "Gather",
    "GatherND",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


def weight_bytes(export: Export) -> int:
    return sum(map(tensor_bytes, export.kept.values()))


def computes_in_half(export: Export) -> bool:
    """Runtimes then round at different places, so their answers differ as they do for --precision fp16."""
    halves = {name for name, known in export.types.items() if known.dtype == np.float16}
    replaced = [name for name, rows in export.moved.items() if rows.replaces]
    computed = [name for node in export.flat.graph.node if node.op_type not in _MOVING_VALUES for name in node.output]
    return not halves.isdisjoint([*computed, *replaced, *(bag.table for bag in export.bags.bags)])


def check_convertible(export: Export, options: Options) -> None:
    if found := list(obstacles(export, options)):
        raise InputError(f"{export.path} can't be converted:" + "".join(f"\n  {each}" for each in found))


def obstacles(export: Export, options: Options) -> Iterator[str]:
    yield from unsupported_operators(export.flat.graph)
    if not export.inputs:
        yield "It has no input."
    if options.precision == "tf32" and computes_in_half(export):
        yield "It computes in float16, and --precision tf32 is for a model in float32. Convert it without that option."
    for name, declared in (export.inputs | export.outputs).items():
        if declared.dtype.kind not in "fiub":
            yield f"{name!r} holds {'strings' if declared.dtype == object else declared.dtype}, which can't be served."
        elif name in export.inputs and not declared.shape:
            yield (
                f"The input {name!r} is a scalar or has no shape, and Triton needs one. Export it with shape [1] or "
                "more."
            )
        elif declared.dtype == np.int64 and options.target.key_dtype == "int32":
            yield (
                f"{name!r} is int64, which the TensorRT of --plugin merlin lacks. Export it as int32, or use --plugin "
                "bundled."
            )
    if jagged := export.bags.jagged:
        if export.source.max_bag_size is None:
            yield (
                f"Each request chooses the lengths of the bags of {listing(each.bag.label for each in jagged)}, and an "
                "engine needs a limit. Give the most keys that one bag may have, as --max-bag-size."
            )
        if not any(declared.dtype.kind == "f" for declared in export.outputs.values()):
            yield (
                "An engine reports a bag that is too long by answering NaN, and no output is a float. Export the "
                "scores too."
            )
    if (kept := weight_bytes(export)) > _MOST_WEIGHT_BYTES:
        largest = max(export.kept.values(), key=tensor_bytes)
        yield (
            f"{size(kept)} of weights would stay in the graph, which can hold 2 GB. The largest is {largest.name!r}, "
            "of "
            f"{size(tensor_bytes(largest))}. A table leaves only if lookups are all that read it: inspect says which "
            "do."
        )
    for table in export.tables:
        if table.rows:
            yield from _table_obstacles(export, table, table.rows, options)


def _table_obstacles(export: Export, table: GraphTable, rows: TableRows, options: Options) -> Iterator[str]:
    keys, path = rows.keys, rows.table.path
    yield from storage_obstacles(rows.table, keys, options, f"The table {table.name!r}")
    if keys.conflict is not None:
        yield (
            f"{path} has {counted(keys.repeated, 'repeated key')}, and the rows of key {keys.conflict} differ. Save "
            "it again into an empty folder."
        )
    if rows.replaces:
        yield from stand_in_obstacles(export, table, rows)


def advice(export: Export, options: Options) -> Iterator[str]:
    moved = [(table, table.rows) for table in export.tables if table.rows]
    if not moved:
        by_reason: dict[str, list[str]] = {}
        for table in export.tables:
            by_reason.setdefault(table.reason, []).append(repr(table.name))
        reasons = " ".join(
            f"{names[0]} stays, as {why}." if len(names) == 1 else f"Each of {listing(names)} stays, as {why}."
            for why, names in by_reason.items()
        )
        yield f"There is no table to move, so the whole model goes into the engine. {reasons or 'It has no lookup.'}"
    if numbered := [repr(table.name) for table, rows in moved if rows.counts_from_end]:
        yield (
            f"Moved out of the graph, into HPS: {listing(numbered)}. A key past the end of a moved table now gives a "
            "vector of zeros, where ONNX Runtime raised an error. A negative key still counts from the end."
        )
    for table, rows in moved:
        if not rows.counts_from_end:
            unknown = f"A key that isn't there gives a vector of {rows.default:g}s."
            origin = f"{table.name!r} has the rows of {rows.table.path}."
            yield Note.of(f"{origin} {unknown}", subject=f"{table.name!r} ({rows.table.path})", topic=unknown)
        if table.name in export.kept:
            yield (
                f"The graph uses {table.name!r} for more than lookups, so the engine keeps a copy: {size(table.bytes)}."
            )
        yield from stand_in_advice(export, table, rows)
        floats = [name for read in table.lookups for name in read.inputs if export.inputs[name].dtype.kind == "f"]
        if floats and rows.keys.highest > 2**24:
            yield said_of(
                repr(table.name),
                f"The keys of {table.name!r} arrive as floats in {floats[0]!r}, which are exact only up to {2**24:,}.",
            )
    if staying := [table for table in export.tables if moved and not table.rows and table.lookups]:
        yield (
            f"Left in the graph: {listing(repr(table.name) for table in staying)}. There, a key past the end is an "
            "error on the CPU and gives zeros on TensorRT. inspect says why each stays."
        )
    if export.bags.jagged:
        yield (
            f"A request with a bag of more than {export.source.max_bag_size} keys gets an error on the CPU. "
            "An engine can't raise one, so it answers NaN for the whole request."
        )
    if export.adoption.uses_database and not options.redis:
        yield f"The databases in {export.adoption.ps} were not carried over. To serve from Redis, pass --redis."
    odd = [
        f"{name!r} is {known.dtype}"
        for name, known in (export.inputs | export.outputs).items()
        if known.dtype.name not in _ENGINE_TYPES
    ]
    if odd and options.target.has_engine:
        yield action(
            f"{listing(odd)}, which an engine can't take or return. Export with int32, int64 or float32, or use "
            "--backend cpu."
        )
