"""What `embedding_dump` writes for an EmbeddingCollection, and what it gets wrong."""

import struct
from collections.abc import Sequence
from pathlib import Path

from migrate.common.notes import action
from migrate.common.text import counted, listing
from migrate.errors import InputError
from migrate.sources.hugectr.embedding_layers import EmbeddingLayer
from migrate.tables.survey import Survey
from migrate.tables.table import Column, Table, file_size

HOW_TO_DUMP = (
    "model.embedding_dump(PATH) writes a dump. It first deletes PATH and everything in it, so give it a new folder, "
    "never the one that holds the snapshots."
)
DYNAMIC_DUMP_FAULT = (
    "HugeCTR's embedding_dump (v4.2 to 25.03) writes only 1/ev_size of a dynamic table's keys, and nothing in its "
    "files shows the loss."
)
DUMP_PAIRING = action(
    "A dump doesn't record its iteration. Check that no training ran between the snapshot and embedding_dump. "
    "fit's last snapshot has the final weights only if max_iter is a multiple of snapshot (23.09 and later), or one "
    "more than a multiple (up to 23.08). A save_params_to_files next to the dump always has them."
)
_DUMP_HEADER_BYTES = 128
_USE_NPY = "Save each table as a .npy file instead, and name them with --sparse."


def open_collection_dump(folder: Path, widths: list[int]) -> tuple[list[Table], list[str]]:
    """What `embedding_dump` writes. Its writer has several defects, so every size must agree exactly."""
    meta, count = folder / "meta_data", len(widths)
    layout = struct.Struct(f"<5i{count}i{count}Q{count}i")
    if (meta_bytes := file_size(meta)) != layout.size:
        raise InputError(
            f"{meta} has {meta_bytes:,} bytes; the graph's {counted(count, 'table')} need {layout.size}. "
            "embedding_dump must be given every table: with a subset, it writes the wrong ones. " + HOW_TO_DUMP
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


def dynamic_dump_problem(folder: Path, layer: EmbeddingLayer, surveys: Sequence[Survey]) -> str | None:
    """Why the dump in `folder` may lack most of the trained keys."""
    specs = layer.stored_specs
    any_dynamic = any(spec.dynamic for spec in specs)
    short: dict[str, str] = {}
    for spec, width, keys in zip(specs, layer.stored_widths, surveys, strict=True):
        if spec.dynamic is None:
            suspect = (keys.lowest, keys.highest) != (0, keys.rows - 1)  # A static table has every key from 0.
        else:
            # One dynamic table makes its whole shard group dynamic, and a graph doesn't record the groups.
            suspect = spec.dynamic or (any_dynamic and keys.rows != spec.vocabulary)
        if suspect and width > 1:
            short.setdefault(spec.name, f"{spec.name!r} has {keys.rows:,} of about {keys.rows * width:,} trained keys")
    if not short:
        return None
    return (
        f"{folder} is the dump of a dynamic table (max_vocabulary_size below 0). {DYNAMIC_DUMP_FAULT} So "
        f"{listing(short.values(), 3)}, and the others would get zeros. Train with static tables, or with a HugeCTR "
        "whose key_num_per_table doesn't divide by ev_size. If such a patched build wrote this dump, pass "
        "--allow-dynamic-dump."
    )
