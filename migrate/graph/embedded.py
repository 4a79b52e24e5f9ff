"""Lookups as standard ONNX: the table's own file as external data, behind an exact key-to-row index."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from migrate.common.arrays import Array
from migrate.common.row_formats import RowFormat
from migrate.graph.embedded_rows import RowReader, embed_rows
from migrate.graph.network import Network, Value
from migrate.graph.wiring import producers
from migrate.tables.survey import SurveyedTable
from migrate.tables.table import KEY_FILE

_COMPACT = 3
"""A map with up to this many entries for each row is no larger than sorted keys and their rows."""
_KEYS_NODE = re.compile(r"(.*/table(\d+)/lookup\d+/)keys")
_VECTORS_NODE = re.compile(r".*/table(\d+)/lookup\d+/vectors")


@dataclass
class _Index:
    vectors: RowReader
    lowest: int
    highest: int
    rows: Value | None = None
    """By offset from `lowest`, or by position in `sorted_keys`. None where the offset is the row."""
    sorted_keys: Value | None = None
    key_count: int = 0


class EmbeddedLookups:
    """`folders` are the tables' HPS folders within `home`, where the index files are written too."""

    def __init__(
        self, tables: tuple[SurveyedTable, ...], home: Path, folders: list[str], row_format: RowFormat
    ) -> None:
        self._row_format = row_format
        self._tables, self._home, self._folders = tables, home, folders
        self._indexes: dict[int, _Index] = {}

    def vectors(self, net: Network, keys: Value, columns: int | None, table: int, width: int) -> Value:
        if table not in self._indexes:
            self._indexes[table] = self._write_index(net, table, width)
        index = self._indexes[table]
        place = f"/{net.scope}/table{table}/lookup{len(net.graph.nodes)}/"
        if self._row_format.rounds:
            keys = _named(net.op("Identity", keys), f"{place}keys")
        rows, found = _find(net, index, keys) if index.sorted_keys is None else _search(net, index, keys)
        vectors = net.op("Where", net.unsqueeze(found, 2), index.vectors(rows), self._tables[table].default)
        return _named(vectors, f"{place}vectors")

    def _write_index(self, net: Network, table: int, width: int) -> _Index:
        folder, survey = self._folders[table], self._tables[table].keys
        count, span = max(survey.rows, 1), survey.highest - survey.lowest + 1
        vectors = embed_rows(net, self._home, folder, width, self._row_format)
        if survey.ascending and span == count:
            return _Index(vectors, survey.lowest, survey.highest)

        def stored(name: str, array: Array) -> Value:
            with (self._home / folder / name).open("wb") as file:
                file.write(array.data)
            return net.from_file(f"{folder}/{name}", array.dtype.type, array.shape)

        keys = np.fromfile(self._home / folder / KEY_FILE, "<i8")
        if span <= min(_COMPACT * count, 2**31 - 1):
            row_map = np.full(span, -1, np.int32)
            row_map[keys - survey.lowest] = np.arange(count, dtype=np.int32)
            return _Index(vectors, survey.lowest, survey.highest, stored("row_by_key", row_map))
        order = np.argsort(keys)
        rows, sorted_keys = stored("sorted_rows", order.astype(np.int32)), stored("sorted_keys", keys[order])
        return _Index(vectors, survey.lowest, survey.highest, rows, sorted_keys, count)


def rounded_lookups(model: onnx.ModelProto) -> Iterator[tuple[int, str, str]]:
    """Each embedded lookup of fp16 or int8 rows: its table, and the tensors of its keys and of its vectors."""
    outputs = {node.name: node.output[0] for node in model.graph.node}
    for found in filter(None, map(_KEYS_NODE.fullmatch, outputs)):
        yield int(found[2]), outputs[found[0]], outputs[f"{found[1]}vectors"]


def embedded_lookups(model: onnx.ModelProto) -> Iterator[tuple[int, str, str, str]]:
    """Each one's table, and the tensors of its keys, of whether each is stored, and of its vectors."""
    made_by = producers(model.graph)
    for node in model.graph.node:
        if named := _VECTORS_NODE.fullmatch(node.name):
            test = made_by[found := made_by[node.input[0]].input[0]]
            while test.op_type == "And":
                test = made_by[test.input[0]]
            yield int(named[1]), test.input[0], found, node.output[0]


def _named(value: Value, node_name: str) -> Value:
    value.inputs[0].name = node_name
    return value


def _find(net: Network, index: _Index, keys: Value) -> tuple[Value, Value]:
    lowest, highest = np.int64(index.lowest), np.int64(index.highest)
    found = net.op("And", net.op("GreaterOrEqual", keys, lowest), net.op("LessOrEqual", keys, highest))
    offsets = net.op("Sub", net.op("Where", found, keys, lowest), lowest)
    if index.rows is None:
        return offsets, found
    rows = net.op("Gather", index.rows, offsets, axis=0)
    has_row = net.op("GreaterOrEqual", rows, np.int32(0))
    return net.op("Where", has_row, rows, np.int32(0)), net.op("And", found, has_row)


def _search(net: Network, index: _Index, keys: Value) -> tuple[Value, Value]:
    """A binary search with no branches: only comparisons and sums, which are exact for any int64."""
    position: Value = np.zeros((1, 1), np.int32)
    remaining = index.key_count
    while remaining > 1:
        half = remaining // 2
        middle = net.op("Add", position, np.int32(half))
        at_or_after = net.op("GreaterOrEqual", keys, net.op("Gather", index.sorted_keys, middle, axis=0))
        position = net.op("Where", at_or_after, middle, position)
        remaining -= half
    found = net.op("Equal", keys, net.op("Gather", index.sorted_keys, position, axis=0))
    return net.op("Gather", index.rows, position, axis=0), found
