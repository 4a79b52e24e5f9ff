"""Compiles JoinExternal, where it is a left join with a table that is in the pickle and has each key once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from migrate.sources.old_repository.standalone import step_operations as do
from migrate.sources.old_repository.standalone.old_protocol import Array
from migrate.sources.old_repository.standalone.step_protocol import TEXT
from migrate.sources.old_repository.workflow import arrow_tables, pandas_tables
from migrate.sources.old_repository.workflow.indexes import Index
from migrate.sources.old_repository.workflow.program import Operand, Program
from migrate.sources.old_repository.workflow.refusals import NotCompilableError
from migrate.sources.old_repository.workflow.saved_values import text


class Join:
    def __init__(self, program: Program, settings: dict[str, Any]) -> None:
        if settings["how"] != "left":
            raise NotCompilableError("JoinExternal is an inner join, which drops rows")
        names, self._column = _saved_table(settings)
        self._program, self._on, on_ext = program, _listed(settings["on"]), _listed(settings["on_ext"])
        shared_keys = {ours for ours, theirs in zip(self._on, on_ext, strict=True) if ours == theirs}
        self._added = set(_listed(settings.get("columns_ext") or names)) - shared_keys
        keys = [pa.chunked_array([self._column(name)]) for name in on_ext]
        self._key_types = {ours: key.type for ours, key in zip(self._on, keys, strict=True)}
        self._index = Index(program, keys, np.arange(len(keys[0])), "JoinExternal's table")
        self._rows: str | None = None

    def compile(self, name: str, given: dict[str, Operand]) -> Operand:
        if (name in given) == (name in self._added) or any(given[key].lengths for key in self._on):
            raise NotCompilableError("JoinExternal has a column on both of its sides, or joins on lists")
        if name in given:
            return given[name]
        self._rows = self._rows or self._index.find([given[key] for key in self._on])
        column = self._column(name)
        if not pa.types.is_list(column.type):
            return self._take(column, self._rows, None, may_miss=True)
        # With no match, the list is empty.
        lengths = np.append(np.asarray(pc.list_value_length(column).fill_null(0)), 0).astype(np.int64)
        starts, counts = (self._take_numbers(each, self._rows) for each in (lengths.cumsum() - lengths, lengths))
        return self._take(
            column.flatten(), self._program.add(do.list_positions, starts, counts), counts, may_miss=False
        )

    def may_retype(self, name: str, operand: Operand) -> bool:
        """cuDF brings the two sides' keys to one type, which isn't recorded."""
        kind = self._key_types.get(name)
        return kind is not None and operand.dtype != TEXT and kind != pa.from_numpy_dtype(np.dtype(operand.dtype))

    def _take(self, column: Any, rows: str, lengths: str | None, *, may_miss: bool) -> Operand:
        if pa.types.is_string(column.type):
            sizes = np.append(np.asarray(pc.binary_length(column).fill_null(-1)), -1).astype(np.int64)
            data = np.frombuffer("".join(column.drop_null().to_pylist()).encode() + b"\0", np.uint8)
            arrays = {"data": data, "starts": sizes.clip(0).cumsum() - sizes.clip(0), "lengths": sizes}
            stored = {key: self._program.store(value) for key, value in arrays.items()}
            return Operand(self._program.add(do.take_texts, rows, **stored), TEXT, lengths)
        dtype = np.asarray(column.drop_null()).dtype
        if dtype.kind not in "biuf":
            raise TypeError
        if dtype.kind != "f" and not may_miss and not column.null_count:
            return Operand(self._take_numbers(np.append(np.asarray(column, np.int64), 0), rows), dtype.name, lengths)
        try:
            floats = np.asarray(column if dtype.kind == "f" else column.cast(pa.float64()))
        except pa.ArrowInvalid:
            raise NotCompilableError(
                "JoinExternal adds integers over 2^53, which pandas rounds in some batches"
            ) from None
        return Operand(self._take_numbers(np.append(floats, floats.dtype.type("nan")), rows), dtype.name, lengths)

    def _take_numbers(self, table: Array, rows: str) -> str:
        return self._program.add(do.take, rows, table=self._program.store(table))


def _saved_table(settings: dict[str, Any]) -> tuple[list[str], Callable[[str], Any]]:
    """The names of its columns, and what reads one."""
    if arrow_tables.is_arrow_table(cached := settings.get("_ext_cache")):
        return arrow_tables.column_names(cached), partial(arrow_tables.arrow_column, cached)
    if frames := pandas_tables.saved_frames(cached) or pandas_tables.saved_frames(settings["df_ext"]):
        return pandas_tables.column_names(frames[0]), partial(pandas_tables.arrow_column, frames)
    raise NotCompilableError("JoinExternal's table is saved only as a file's name or in cuDF's own form")


def _listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(map(text, names))
