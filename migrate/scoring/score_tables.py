"""Scores and kept columns as Arrow tables, and writing those as Parquet or CSV."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from migrate.common.arrays import Array
from migrate.errors import InputError
from migrate.scoring.scorer import ScoredBatch
from migrate.verification.kept_columns import as_column
from migrate.verification.parquet_file import plain

_GROUP_BYTES = 8 << 20


def as_table(batch: ScoredBatch, *, lists: bool = True) -> Any:
    """An output with several values in a row is a list, or without `lists` the columns NAME[0], NAME[1] and so on."""
    columns = list(batch.kept.items())
    for name, array in batch.outputs.items():
        if not batch.is_flat and array.shape[:1] != (batch.rows,):
            raise InputError(
                f"The output {name!r} has shape {list(array.shape)} for {batch.rows:,} rows, so it is no column of a "
                "table. Write .npz."
            )
        matrix = array.reshape(batch.rows, -1).astype(np.float32 if array.dtype == np.float16 else array.dtype)
        if lists or matrix.shape[1] == 1:
            columns.append((name, as_column(name, matrix)))
        else:
            columns += [(f"{name}[{number}]", pa.array(values)) for number, values in enumerate(matrix.T)]
    if len(dict(columns)) < len(columns):
        raise InputError("--keep-columns has the name of a score column. Give the copy another, as NEW=OLD.")
    return pa.table(dict(columns))


def joined_table(batches: Iterable[ScoredBatch]) -> Any:
    return pa.concat_tables(_alike(map(as_table, batches)))


def write_parquet(file: IO[bytes], batches: Iterable[ScoredBatch]) -> None:
    tables = _alike(map(as_table, batches))
    first = next(tables)
    # Scores and most ids hardly repeat, so a dictionary would only cost time.
    repeating = [field.name for field in first.schema if not pa.types.is_primitive(field.type)]
    try:
        writer = pq.ParquetWriter(file, first.schema, use_dictionary=repeating)
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"Parquet can't hold one of --keep-columns: {error}") from None
    with writer:
        group, size = [], 0
        for table in chain([first], tables):
            group.append(table)
            if (size := size + table.nbytes) >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


def write_csv(file: IO[bytes], batches: Iterable[ScoredBatch]) -> None:
    for number, table in enumerate(_alike(as_table(batch, lists=False) for batch in batches)):
        columns = [_for_csv(name, table[name].combine_chunks()) for name in table.column_names]
        options = pyarrow.csv.WriteOptions(include_header=not number, batch_size=len(table))
        pyarrow.csv.write_csv(pa.table(columns, table.column_names), file, options)


def as_array(name: str, column: Any) -> Array:
    """For .npz, which has no nulls but NaN and NaT, and holds objects only as pickles."""
    array: Array = plain(column).to_numpy(zero_copy_only=False)
    if column.null_count and not (pa.types.is_floating(column.type) or array.dtype.kind in "mM"):
        raise InputError(f"The kept column {name!r} has missing values, which .npz can't hold. Write Parquet or CSV.")
    if array.dtype.kind != "O":
        return array
    items = array.tolist()
    if isinstance(items[0], str | bytes) and (texts := np.array(items)).tolist() == items:
        return texts
    raise InputError(f"The kept column {name!r} holds {column.type} values that .npz can't hold. Write Parquet.")


def _for_csv(name: str, column: Any) -> Any:
    column = plain(column)
    if pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64()):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        raise InputError(f"The kept column {name!r} holds {column.type}, which isn't text. Write Parquet.") from None


def _alike(tables: Iterable[Any]) -> Iterator[Any]:
    schema = None
    for table in tables:
        schema = table.schema if schema is None else schema
        for first, own in zip(schema, table.schema, strict=True):
            if first.type != own.type:
                raise InputError(f"{own.name} is {first.type} in one input file and {own.type} in another.")
        yield table
