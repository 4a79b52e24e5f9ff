"""The ways in which a table can be stored: folders, single files, collection dumps and .npy files."""

import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from migrate.common.text import counted
from migrate.errors import InputError
from migrate.tables.table import Column, Table, file_size

_DUMP_HEADER_BYTES = 128
_USE_NPY = "Save each table as a .npy file instead, and name them with --sparse."


def open_single_file(path: Path, width: int, slot_count: int | None, key_bits: int | None) -> Table:
    """Up to v3.0.1: records of a key, a slot id in a Localized table, and a vector."""
    total = file_size(path)
    slot_bytes = 0 if slot_count is None else 8

    def laid_out(bits: int) -> Table:
        key_bytes = bits // 8
        record = key_bytes + slot_bytes + 4 * width
        return Table(
            path,
            total // record,
            Column(path, "<u4" if bits == 32 else "<i8", record_bytes=record),
            Column(path, "<f4", width, key_bytes + slot_bytes, record),
            Column(path, "<i8", 1, key_bytes, record) if slot_bytes else None,
        )

    layouts = {bits: laid_out(bits) for bits in ((key_bits,) if key_bits else (32, 64))}
    fitting = [table for table in layouts.values() if total and total == table.records * table.vectors.stride]
    if len(fitting) > 1 and slot_count:
        fitting = [table for table in fitting if _slots_within(table, slot_count)] or fitting
    if not fitting:
        sizes = " or ".join(f"{table.vectors.stride} bytes ({bits}-bit keys)" for bits, table in layouts.items())
        raise InputError(
            f"{path} has {total:,} bytes, which is no whole number of records of {sizes} for vectors of {width} "
            "floats. It is incomplete, is another layer's table, or has another key width (--key-bits)."
        )
    if len(fitting) > 1:
        raise InputError(
            f"{path} doesn't record its key width, and its size fits both 32 and 64 bits. "
            "Pass --key-bits 64 if training used I64 keys, else --key-bits 32."
        )
    return fitting[0]


def _slots_within(table: Table, count: int) -> bool:
    slots = next(table.key_blocks(with_slots=True)).slots
    return slots is not None and bool(((slots >= 0) & (slots < count)).all())


def open_npy(path: Path, width: int, column_shards: int = 1) -> list[Table]:
    """A [rows, width] array whose row numbers are the keys, as one table for each column shard."""
    file_size(path)
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # type: ignore[no-untyped-call, unused-ignore]
    except (OSError, MemoryError):
        raise
    except Exception as error:  # A damaged header raises whatever parsing it as Python does.
        raise InputError(f"{path} is not a complete .npy file of numbers: {error}") from error
    if array.dtype.kind != "f" or array.ndim != 2 or array.shape[1] != width or not len(array):
        raise InputError(f"{path} holds {array.dtype} {list(array.shape)}; expected floats of shape [rows, {width}].")
    if not array.flags.c_contiguous:
        raise InputError(f"{path} is in Fortran order. Save numpy.ascontiguousarray(table) instead.")
    if (surplus := file_size(path) - array.offset - array.nbytes) > 0:
        raise InputError(f"{path} has {counted(surplus, 'byte')} after its array. Save it again.")
    shard = Column(path, array.dtype.str, width // column_shards, array.offset, width * array.itemsize)
    return [
        Table(path, len(array), None, replace(shard, offset=shard.offset + number * shard.row_bytes))
        for number in range(column_shards)
    ]


def open_collection_dump(folder: Path, widths: list[int]) -> tuple[list[Table], list[str]]:
    """What `embedding_dump` writes. Its writer has several defects, so every size must agree exactly."""
    meta, count = folder / "meta_data", len(widths)
    layout = struct.Struct(f"<5i{count}i{count}Q{count}i")
    if (meta_bytes := file_size(meta)) != layout.size:
        raise InputError(
            f"{meta} has {meta_bytes:,} bytes; the graph's {counted(count, 'table')} need {layout.size}. "
            "embedding_dump must be given every table: with a subset, it writes the wrong ones."
        )
    listed, key_type, half, _, _, *columns = layout.unpack(meta.read_bytes())
    ids, row_counts, found_widths = columns[:count], columns[count : 2 * count], columns[2 * count :]
    if listed != count or ids != list(range(count)) or key_type not in (0, 1):
        raise InputError(f"{meta} lists tables {ids} with key type {key_type}; expected 0 to {count - 1}, and 0 or 1.")
    if found_widths != widths:
        raise InputError(f"{meta} has vector sizes {found_widths}, but the graph's tables have {widths}.")

    tables = []
    for number, (rows, width) in enumerate(zip(row_counts, widths, strict=True)):
        keys = Column(folder / f"key{number}", "<i8" if key_type else "<u4", offset=_DUMP_HEADER_BYTES)
        vectors = Column(folder / f"weight{number}", "<f4", width, _DUMP_HEADER_BYTES)
        _check_dump_file(keys, rows, (1, number))
        _check_dump_file(vectors, rows, (2, number))
        tables.append(Table(vectors.path, rows, keys, vectors))
    caution = (
        f"{folder} was dumped with mixed precision, where embedding_dump overruns a buffer. If in doubt: {_USE_NPY}"
    )
    return tables, [caution] if half else []


def _check_dump_file(column: Column, rows: int, header: tuple[int, int]) -> None:
    found, expected = file_size(column.path), _DUMP_HEADER_BYTES + rows * column.row_bytes
    if found != expected:
        raise InputError(
            f"{column.path} has {found:,} bytes, but the {rows:,} rows in meta_data need {expected:,}. "
            f"embedding_dump damages tables of 2 GiB or more, and those of several nodes. {_USE_NPY}"
        )
    with column.path.open("rb") as file:
        if (words := struct.unpack("<2i", file.read(8))) != header:
            raise InputError(f"{column.path} starts with {words}; expected {header}. It is renamed or damaged.")
