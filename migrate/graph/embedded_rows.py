"""A table's stored rows as constants of the graph. Only those that a request asks for become float32."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from migrate.common.arrays import Array
from migrate.common.row_formats import INT8, RowFormat, int8_factors
from migrate.graph.network import Network, Value
from migrate.tables.table import Table, open_folder

RowReader = Callable[[Value], Value]
"""Row numbers [B, K] to float32 vectors [B, K, width]."""

_FACTORS_FILE, _WORDS_FILE = "row_factors", "row_words"


def embed_rows(net: Network, home: Path, folder: str, width: int, row_format: RowFormat) -> RowReader:
    """`folder` is the table's within `home`."""
    table = open_folder(home / folder, width, row_format)
    if row_format is INT8:
        return _int8_reader(net, table, folder)
    stored = net.from_file(f"{folder}/{row_format.file}", np.dtype(row_format.dtype).type, (table.records, width))

    def read(rows: Value) -> Value:
        taken = net.op("Gather", stored, rows, axis=0)
        return net.cast(taken, np.float32) if row_format.rounds else taken

    return read


def _int8_reader(net: Network, table: Table, folder: str) -> RowReader:
    """TensorRT gathers no UINT8, and keeps INT8 for its own quantization, so the codes go in four to an INT32.

    ONNX can't read such a word as a float, so the scales and offsets get a file of their own.
    """
    name, length = INT8.file, table.vectors.row_bytes
    if padding := -length % 4:
        name, length = _WORDS_FILE, table.width + padding
        _write_columns(table, name, lambda stored: stored[:, :length])
    _write_columns(table, _FACTORS_FILE, int8_factors)
    words = net.from_file(f"{folder}/{name}", np.int32, (table.records, length // 4))
    factors = net.from_file(f"{folder}/{_FACTORS_FILE}", np.float32, (table.records, 2))

    def read(rows: Value) -> Value:
        codes = net.slice(_bytes_of(net, net.op("Gather", words, rows, axis=0), length), 0, table.width, 2)
        own = net.op("Gather", factors, rows, axis=0)
        scaled = net.op("Mul", net.cast(codes, np.float32), net.slice(own, 0, 1, 2))
        return net.op("Add", scaled, net.slice(own, 1, 2, 2))

    return read


def _bytes_of(net: Network, words: Value, length: int) -> Value:
    """[B, K, length / 4] to [B, K, length]. The sign bit is set aside, so that only positive numbers are divided."""
    words = net.unsqueeze(words, 3)
    negative = net.cast(net.op("Less", words, np.int32(0)), np.int32)
    low_bits = net.op("Sub", words, net.op("Mul", negative, np.int32(-(2**31))))
    shifted = net.op("Div", low_bits, np.array([1, 1 << 8, 1 << 16, 1 << 24], np.int32))
    higher = net.op("Mul", net.op("Div", shifted, np.int32(256)), np.int32(256))
    sign = net.op("Mul", negative, np.array([0, 0, 0, 128], np.int32))
    return net.op("Reshape", net.op("Add", net.op("Sub", shifted, higher), sign), np.array([0, 0, length], np.int64))


def _write_columns(table: Table, name: str, choose: Callable[[Array], Array]) -> None:
    with (table.path / name).open("wb") as file:
        for start, stop in table.spans(table.vectors.stride):
            file.write(choose(table.vectors.read(start, stop)).tobytes())
