"""An Arrow table's columns, from its records. It is how a JoinExternal that ran on a GPU keeps its table."""

from typing import Any, TypeGuard

import pyarrow as pa

from migrate.sources.old_repository.workflow.records import PickleRecord
from migrate.sources.old_repository.workflow.saved_values import text


def is_arrow_table(saved: Any) -> TypeGuard[PickleRecord]:
    return isinstance(saved, PickleRecord) and saved.path == "pyarrow.lib._reconstruct_table"


def column_names(table: PickleRecord) -> list[str]:
    return [text(field.args[0]) for field in table.args[1].args[0]]


def arrow_column(table: PickleRecord, name: str) -> Any:
    """Raises TypeError for a type other than numbers, strings and lists of them."""
    chunks, saved_type = table.args[0][column_names(table).index(name)].args
    try:
        return pa.concat_arrays([pa.array([], _type(saved_type)), *(_array(*chunk.args[0]) for chunk in chunks)])
    except pa.ArrowException:
        raise TypeError from None


def _type(saved: PickleRecord) -> Any:
    """A categorical column has the type of its values."""
    if saved.kind == "list_":
        return pa.list_(_type(saved.args[0].args[1]))
    if saved.kind == "dictionary":
        return _type(saved.args[1])
    kind = pa.type_for_alias(text(saved.args[0])) if saved.kind == "type_for_alias" else pa.null()
    if not (pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64(), pa.string())):
        raise TypeError
    return kind


def _array(
    saved_type: PickleRecord, length: int, _: int, offset: int, buffers: Any, children: Any, values: Any = None
) -> Any:
    if saved_type.kind == "dictionary":
        return _array(*values).take(_array(saved_type.args[0], length, -1, offset, buffers, ()))
    made = pa.Array.from_buffers(
        _type(saved_type),
        length,
        [None if buffer is None else pa.py_buffer(buffer.args[0]) for buffer in buffers],
        offset=offset,
        children=[_array(*child) for child in children],
    )
    made.validate(full=True)  # Arrow would otherwise read wherever a damaged offset points.
    return made
