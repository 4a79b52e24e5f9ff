"""Columns that travel beside the requests, such as ids, with their values unchanged."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from migrate.common.arrays import Array
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.verification.column_file import ArrowColumns, ColumnFile
from migrate.verification.parquet_file import plain


class KeptColumns:
    """Gives each column one type in all the files, as where one has int32 and another int64, or only nulls."""

    def __init__(self, tables: Sequence[ColumnFile], names: Sequence[str]) -> None:
        for table in tables:
            table.require(names)
        self._types = {name: _common_type(name, tables) for name in names}

    def of(self, batch: ArrowColumns, table: ColumnFile) -> ArrowColumns:
        kept = {}
        for name, common in self._types.items():
            column = table.as_written(batch, name)
            column = plain(column) if pa.types.is_dictionary(column.type) else column
            try:
                kept[name] = column if common is None else column.cast(common)
            except pa.ArrowException as error:
                raise InputError(f"{table}, column {name!r}, can't become {common}, as in others: {error}") from None
        return kept


def _common_type(name: str, tables: Sequence[ColumnFile]) -> Any:
    """None where they agree."""
    declared = (table.types.get(name, pa.string()) for table in tables)
    types = list(dict.fromkeys(each.value_type if pa.types.is_dictionary(each) else each for each in declared))
    if len(types) == 1:
        return None
    try:
        return pa.unify_schemas([pa.schema({name: each}) for each in types], promote_options="permissive").types[0]
    except pa.ArrowException:
        raise InputError(f"The column {name!r} has different types in different files: {listing(types)}.") from None


def as_column(name: str, array: Array) -> Any:
    """One value for each row, or a list where a row has several."""
    width, flat = prod(array.shape[1:]), array.reshape(-1)
    try:
        # Arrow would end NumPy's strings at their first zero byte.
        values = pa.array(flat.tolist() if flat.dtype.kind in "SU" else flat)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise InputError(f"{name} should hold values of one plain type: {error}") from None
    if width == 1:
        return values
    return pa.ListArray.from_arrays(pa.array(np.arange(len(array) + 1) * width, pa.int32()), values)
