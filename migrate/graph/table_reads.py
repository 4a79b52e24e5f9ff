"""Finds the nodes that read rows of a constant, and puts lookups in their place."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx

from migrate.graph.constants import initializers
from migrate.graph.edits import Edit
from migrate.graph.network import LookupBuilder, Value
from migrate.graph.tensor_types import TensorType, inferred_types, numpy_type
from migrate.graph.wiring import all_graphs, attribute, node_label, producers, upstream
from migrate.targets import absent_key


@dataclass(frozen=True)
class TableRead:
    label: str
    table: str
    keys: str
    vectors: str
    dtype: np.dtype[Any]
    """Of the vectors."""
    key_axis: bool
    """Whether the keys have a last dimension of 1 that the vectors lack, as GatherND's do."""
    in_body: bool
    inputs: frozenset[str]
    """Those on whose values the keys depend."""


@dataclass(frozen=True)
class Destination:
    """Where a table's lookups go."""

    number: int
    wrap: int
    """What is added to a negative key. In ONNX that is the number of rows."""
    highest_key: int


def table_reads(model: onnx.ModelProto, types: Mapping[str, TensorType]) -> Iterator[TableRead]:
    """In the graph's order. Call `fold_constants` first, so that no Identity hides a table."""
    made_by, stored = producers(model.graph), initializers(model.graph)
    inputs = {each.name for each in model.graph.input}
    for depth, graph in enumerate(all_graphs(model.graph)):
        stored |= initializers(graph)
        for node in graph.node:
            if node.op_type not in ("Gather", "GatherND") or node.domain:
                continue
            (name, keys), cast = node.input, made_by.get(node.input[0])
            widened = cast is not None and cast.op_type == "Cast" and attribute(cast, "to") == onnx.TensorProto.FLOAT
            table = stored.get(cast.input[0] if cast and widened else name)
            if table is None or not table.dims or attribute(node, "axis", 0) not in (0, -len(table.dims)):
                continue
            key_axis, key_shape = node.op_type == "GatherND", types[keys].shape if keys in types else None
            if key_axis and (attribute(node, "batch_dims") or not _ends_in_one(key_shape, made_by.get(keys), model)):
                continue
            dtype = np.dtype(np.float32) if widened else numpy_type(table.data_type)
            given = frozenset(upstream(made_by, [keys], values_only=True) & inputs)
            yield TableRead(node_label(node), table.name, keys, node.output[0], dtype, key_axis, depth > 0, given)


def _ends_in_one(shape: tuple[int | str, ...] | None, maker: onnx.NodeProto | None, model: onnx.ModelProto) -> bool:
    if shape:
        return shape[-1] == 1
    axes = initializers(model.graph).get(maker.input[1]) if maker and maker.op_type == "Unsqueeze" else None
    return axes is not None and onnx.numpy_helper.to_array(axes).tolist() == [-1]


def move_tables(
    model: onnx.ModelProto, destinations: Mapping[str, Destination], lookups: LookupBuilder, key_dtype: str
) -> None:
    """Each read of these tables by a request's keys becomes a lookup. A table that nothing else needs goes."""
    net, types, stored = Edit(model, "lookups"), inferred_types(model), initializers(model.graph)
    for read in list(table_reads(model, types)):
        if read.table not in destinations or read.in_body or not read.inputs:
            continue
        destination, row = destinations[read.table], tuple(stored[read.table].dims[1:])
        keys, known = net.tensor(read.keys), types.get(read.keys) or TensorType(np.dtype(np.int64), None)
        shape = None if known.shape is None else known.shape[: len(known.shape) - read.key_axis]
        columns = known.size(1)
        is_matrix = known.shape is not None and len(known.shape) == 2
        matrix = keys if is_matrix else net.reshape(keys, columns := columns or 1)
        vectors = lookups.vectors(
            net, _stored_keys(net, matrix, destination, key_dtype), columns, destination.number, prod(row)
        )
        if shape and known.size(1):
            if (*shape[1:], *row) != (columns, prod(row)):
                vectors = net.reshape(vectors, *map(int, shape[1:]), *row)
        elif not (is_matrix and len(row) == 1 and not read.key_axis):
            outer = net.op("Shape", keys)
            outer = net.slice(outer, 0, -1, 0) if read.key_axis else outer
            vectors = net.op("Reshape", vectors, net.concat([outer, np.array(row, np.int64)] if row else [outer], 0))
        net.replace(read.vectors, vectors if read.dtype == np.float32 else net.cast(vectors, read.dtype.type))
    net.apply()


def _stored_keys(net: Edit, keys: Value, destination: Destination, key_dtype: str) -> Value:
    zero, keys = np.int64(0), net.cast(keys, np.int64)
    if destination.wrap:
        keys = net.op("Where", net.op("Less", keys, zero), net.op("Add", keys, np.int64(destination.wrap)), keys)
    if key_dtype == "int64":
        return keys
    # A cast would turn an unknown key into a stored one.
    highest = destination.highest_key
    unknown = net.op("Or", net.op("Less", keys, zero), net.op("Greater", keys, np.int64(highest)))
    return net.cast(net.op("Where", unknown, np.int64(absent_key(highest)), keys), np.int32)
