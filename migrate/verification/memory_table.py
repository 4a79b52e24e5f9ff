"""A pandas or Arrow table that a Python program gives in place of a file."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from migrate.errors import InputError
from migrate.verification.column_file import ArrowColumns, ColumnFile


class MemoryTable(ColumnFile):
    """Only the columns that are asked for are converted, so the others may hold anything."""

    rows: int

    def __init__(self, table: Any) -> None:
        self._is_pandas = isinstance(table, getattr(sys.modules.get("pandas"), "DataFrame", ()))
        if self._is_pandas:
            self._labels = [*table.columns, *(n for n in table.index.names if n is not None and n not in table.columns)]
        elif isinstance(table, pa.Table | pa.RecordBatch) or hasattr(table, "__arrow_c_stream__"):
            try:
                table = pa.table(table)
            except (pa.ArrowException, TypeError, ValueError) as error:
                raise InputError(f"The {type(table).__name__} can't be read as a table: {error}") from None
            self._labels = table.column_names
        else:
            raise InputError(
                f"The inputs should be arrays by name, or a pandas or Arrow table; found {type(table).__name__}."
            )
        self._table, self.rows, self.names = table, len(table), [str(label) for label in self._labels]

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[ArrowColumns]:
        whole = {name: self._column(name) for name in columns}
        for start in range(0, self.rows, rows):
            yield {name: _in_one_piece(column.slice(start, rows)) for name, column in whole.items()}

    def _column(self, name: str) -> Any:
        table, place = self._table, self.names.index(name)
        if not self._is_pandas:
            return table.column(place)
        is_index = place >= len(table.columns)
        try:
            return pa.array(table.index.get_level_values(self._labels[place]) if is_index else table.iloc[:, place])
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"{self}, column {name!r}, should hold values of one plain type: {error}") from None


def _in_one_piece(column: Any) -> Any:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
