"""Tables that are stored as single files and .npy files."""

from dataclasses import replace
from pathlib import Path

from migrate.common.arrays import checked_header
from migrate.common.text import counted
from migrate.errors import InputError, MigrateError
from migrate.tables.table import Column, Table, file_size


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
    total = file_size(path)
    try:
        with path.open("rb") as file:
            (shape, by_columns, dtype), offset = checked_header(file, total), file.tell()
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
    except (OSError, MemoryError, MigrateError):
        raise
    except Exception as error:  # A damaged header raises whatever parsing it as Python does.
        raise InputError(f"{path} is not a complete .npy file of numbers: {error}") from error
    if dtype.kind != "f" or len(shape) != 2 or shape[1] != width or shape[0] < 1:
        raise InputError(f"{path} holds {dtype} {list(shape)}; expected floats of shape [rows, {width}].")
    if by_columns and 1 not in shape:
        raise InputError(f"{path} is in Fortran order. Save numpy.ascontiguousarray(table) instead.")
    if (surplus := total - offset - shape[0] * width * dtype.itemsize) > 0:
        raise InputError(f"{path} has {counted(surplus, 'byte')} after its array. Save it again.")
    shard = Column(path, dtype.str, width // column_shards, offset, width * dtype.itemsize)
    return [
        Table(path, shape[0], None, replace(shard, offset=shard.offset + number * shard.row_bytes))
        for number in range(column_shards)
    ]
