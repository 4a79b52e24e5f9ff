"""Whether a graph that was exported with a small stand-in for a table still means the same with the real rows."""

from collections.abc import Iterator

import numpy as np
import onnx

from migrate.common.arrays import Array
from migrate.common.notes import action
from migrate.graph.constants import initializers, small_value
from migrate.graph.wiring import attribute, node_label, producers, upstream
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.graph_tables import GraphTable
from migrate.sources.onnx.table_rows import TableRows

_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def stand_in_obstacles(export: Export, table: GraphTable, rows: TableRows) -> Iterator[str]:
    keys, steps = rows.keys, _key_steps(export, table)
    span = f"{rows.table.path} has keys from {keys.lowest:,} to {keys.highest:,}"
    if table.name in export.kept or _has_a_copy(export, table):
        yield (
            f"The graph uses {table.name!r} for more than lookups, and those uses would keep the stand-in's values. "
            "Export the model with the real table, or without tying it to other weights."
        )
    values = small_value(initializers(export.flat.graph), table.name)
    if (
        len(table.lookups) > 1
        and values is not None
        and not np.ptp(values)
        and table.name not in export.adoption.tables
    ):
        yield (
            f"The stand-in {table.name!r} is read {len(table.lookups)} times and has one value throughout. Exporters "
            "store equal tables once, so it may stand for several. Export it with random values."
        )
    for node in _sized_steps(export, table):
        if keys.lowest < 0 or (keys.highest >= table.shape[0] and node.op_type != "Add"):
            yield (
                f"{node_label(node)} changes the keys of {table.name!r} by the size of the stand-in, "
                f"{table.shape[0]:,}, but {span}. Export the model with the real size in that step, or without the "
                "step."
            )
    yield from _padding_obstacles(export, table, rows)
    key_types = [export.types[read.keys].dtype for read in table.lookups if read.keys in export.types]
    casts = [attribute(node, "to") for node in steps if node.op_type == "Cast"]
    is_narrow = rows.unsigned or np.dtype(np.int32) in key_types or onnx.TensorProto.INT32 in casts
    lowest = 0 if rows.wrap == 2**32 else -(2**31)
    if is_narrow and not lowest <= keys.lowest <= keys.highest < lowest + 2**32:
        yield f"{span}, but the keys of {table.name!r} pass through int32 in the graph. Export it with int64 keys."


def stand_in_advice(export: Export, table: GraphTable, rows: TableRows) -> Iterator[str]:
    if rows.replaces and rows.table.records != table.shape[0]:
        for node in (node for node in _sized_steps(export, table) if node.op_type == "Add"):
            yield action(
                f"{node_label(node)} adds the size of the stand-in, {table.shape[0]:,}, to keys of {table.name!r}, "
                "as Keras 3 does to negative ones. Such a key now reads another row, so send none."
            )


def _has_a_copy(export: Export, table: GraphTable) -> bool:
    """Exporters store a tied output layer apart, as the table's transpose."""

    def values(tensor: onnx.TensorProto) -> Array:
        return export.file.table(tensor).vectors.read(0, tensor.dims[0])

    alike = [tensor for tensor in export.kept.values() if tuple(tensor.dims) in (table.shape, table.shape[::-1])]
    if not alike or table.name in export.adoption.tables:
        return False
    own = values(initializers(export.flat.graph)[table.name])
    return any(np.array_equal(copy, each) for copy in map(values, alike) for each in (own, own.T))


def _padding_obstacles(export: Export, table: GraphTable, rows: TableRows) -> Iterator[str]:
    count = table.shape[0]
    for bag in export.bags.bags:
        if bag.table != table.name or bag.padding is None:
            continue
        if 0 < bag.padding == count - 1 and rows.table.records != count:
            yield (
                f"The padding_idx of {bag.label} is {bag.padding:,}, the last row of the stand-in {table.name!r}. That "
                f"is also how -1 is exported, but {rows.table.path} has {rows.table.records:,} rows. Export it with "
                "the real padding key, and a stand-in that has a row after that one."
            )
        twin = bag.padding - bag.wrap
        if bag.wrap and not rows.is_numbered and rows.find(np.array([twin]))[0] >= 0:
            yield (
                f"{bag.label} counts negative keys from the end of the stand-in {table.name!r}, and so takes the key "
                f"{twin:,} of {rows.table.path} for padding. Export it with another number of rows in the stand-in."
            )


def _key_steps(export: Export, table: GraphTable) -> list[onnx.NodeProto]:
    sources = upstream(producers(export.flat.graph), (read.keys for read in table.lookups), values_only=True)
    return [node for node in export.flat.graph.node if not sources.isdisjoint(node.output)]


def _sized_steps(export: Export, table: GraphTable) -> Iterator[onnx.NodeProto]:
    """Those that hash, clamp, test or shift the keys by the stand-in's size, less any row or two kept for padding."""
    count = table.shape[0]
    near = {size for size in range(count - 2, count + 1) if size > 1}
    telling = {"Add": {count}, "Div": {count}, "Mod": near | {count}} | dict.fromkeys(_COMPARISONS, near)
    telling |= dict.fromkeys(("Clip", "Min"), near | {count - 1})
    for node in _key_steps(export, table) if table.name not in export.adoption.tables else ():
        values = (small_value(export.kept, name) for name in node.input)
        numbers = {value.item() for value in values if value is not None and value.size == 1}
        if numbers.intersection(telling.get(node.op_type, ())):
            yield node
