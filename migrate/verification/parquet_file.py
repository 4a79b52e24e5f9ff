"""One Parquet file's columns, as pandas, Arrow and Spark write them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from migrate.common.arrays import Array
from migrate.common.text import without_marks
from migrate.errors import InputError
from migrate.verification.column_file import ArrowColumns, Cells, ColumnFile

_CHECKSUMS = {"page_checksum_verification": True} if int(pa.__version__.split(".")[0]) >= 15 else {}
_BUFFER = 1 << 18
"""For each column. With none, Arrow holds a whole row group, which may be the whole file."""
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_WIDEST_VECTOR = 1 << 16


class ParquetFile(ColumnFile):
    path: Path
    rows: int

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reader() as reader:
            self.rows = reader.metadata.num_rows
            schema = reader.schema_arrow
        self._stored: list[str] = schema.names
        # A CSV's byte-order mark often lives on in the first column's name.
        self.names = [without_marks(name) for name in self._stored]
        self.types = dict(zip(self.names, schema.types, strict=True))
        pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
        self.partitions = {unquote(name): unquote(value) for name, value in pairs if unquote(name) not in self.names}

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[ArrowColumns]:
        stored = {name: self._stored[self.names.index(name)] for name in columns if name in self.names}
        constants = {name: _partition_value(self.partitions[name]) for name in columns if name not in stored}
        with self._reader() as reader:
            for batch in reader.iter_batches(rows, columns=list(stored.values()), use_threads=False):
                if batch.num_rows:
                    repeated = {name: pa.repeat(value, batch.num_rows) for name, value in constants.items()}
                    yield {name: batch.column(own) for name, own in stored.items()} | repeated

    def typed(self, batch: ArrowColumns, wanted: Mapping[str, Cells], start: int) -> ArrowColumns:
        return {name: self.as_written(batch, name) if wanted[name].kind == "text" else batch[name] for name in wanted}

    def as_written(self, batch: ArrowColumns, name: str) -> Any:
        if name not in self.partitions:
            return batch[name]
        text = None if batch[name].null_count else self.partitions[name].encode(errors="replace").decode()
        return pa.repeat(pa.scalar(text, pa.string()), len(batch[name]))

    @contextmanager
    def _reader(self) -> Iterator[Any]:
        try:
            # Arrow can't open a path that isn't UTF-8.
            with self.path.open("rb") as file:
                yield pq.ParquetFile(file, buffer_size=_BUFFER, pre_buffer=False, **_CHECKSUMS)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(f"{self.path} is not a readable Parquet file: {error}") from error


def numbers(column: Any, where: str, *, whole: bool = False) -> tuple[Array, Array]:
    """A column's values end to end, and how many each row has. With `whole` they are integers, and else floats."""
    counts = np.ones(len(column), np.int64)
    column = plain(column)
    if pa.types.is_struct(column.type) and [each.name for each in column.type] == _SPARK_VECTOR:
        column = _as_lists(column, where)
    if is_list(column):
        column, counts = flattened(column)
    if column.null_count:
        raise InputError(f"{where} has nulls, which the model can't take. Fill them first.")
    if not len(column):
        return np.empty(0, np.int64), counts
    if whole:
        return _ids(column, where), counts
    if pa.types.is_decimal(column.type):
        column = as_floats(column)
    if not any(check(column.type) for check in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)):
        raise InputError(f"{where} holds {column.type}; expected numbers.")
    return column.to_numpy(zero_copy_only=False), counts


def plain(column: Any) -> Any:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def is_list(column: Any) -> bool:
    return hasattr(column.type, "value_field") and not pa.types.is_map(column.type)


def flattened(lists: Any) -> tuple[Any, Array]:
    """Their values end to end, and each one's length. A null list is empty."""
    return plain(lists.flatten()), pc.list_value_length(lists).fill_null(0).to_numpy()


def as_floats(decimals: Any) -> Any:
    """Arrow's direct cast is inexact: at some scales, a label of 1 becomes 0.9999999999999999."""
    return decimals.cast(pa.string()).cast(pa.float64())


def may_be_rounded(floats: Array) -> Array:
    """pandas makes floats of a column that ever had a gap. A large id may have been rounded by that."""
    large: Array = np.abs(floats) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1)
    return large


def _ids(column: Any, where: str) -> Array:
    if pa.types.is_integer(column.type):
        return np.asarray(column)
    if pa.types.is_decimal(column.type):
        with suppress(pa.ArrowInvalid):
            return np.asarray(column.cast(pa.int64()))
    elif pa.types.is_floating(column.type):
        ids = np.asarray(column)
        if not may_be_rounded(ids).any() and (ids == np.rint(ids)).all():
            return ids.astype(np.int64)
    else:
        raise InputError(f"{where} holds {column.type}; expected integer ids, as Categorify writes.")
    raise InputError(
        f"{where} holds {column.type} values with a fraction, or too large to be exact; expected integer ids, as "
        "Categorify writes."
    )


def _as_lists(vectors: Any, where: str) -> Any:
    """Spark ML stores each vector whole or by its nonzero values, whichever is smaller."""
    kinds, sizes, indices, values = vectors.flatten()
    if kinds.null_count:
        return pa.nulls(len(vectors))
    sparse, counts = kinds.to_numpy() == 0, pc.list_value_length(values).fill_null(0).to_numpy()
    widths = np.where(sparse, sizes.fill_null(0).to_numpy(), counts)
    if not 0 < widths.min() == widths.max() <= _WIDEST_VECTOR:
        raise InputError(f"{where} should hold the same count of numbers in every row, from 1 to {_WIDEST_VECTOR:,}.")
    rows, matrix = np.repeat(np.arange(len(counts)), counts), np.zeros((len(counts), widths[0]))
    places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    try:
        places[sparse[rows]] = indices.filter(pa.array(sparse)).flatten().to_numpy()
        matrix[rows, places] = values.flatten().to_numpy()
    except (ValueError, IndexError):
        raise InputError(f"{where} has a vector whose indices don't fit its values or its size.") from None
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), int(widths[0]))


def _partition_value(text: str) -> Any:
    if text == _NULL_PARTITION:
        return pa.scalar(None)
    for kind in pa.int64(), pa.float64(), pa.bool_():
        with suppress(pa.ArrowInvalid):
            return pa.scalar(text.encode(errors="replace").decode()).cast(kind)
    return pa.scalar(text.encode(errors="replace").decode())
