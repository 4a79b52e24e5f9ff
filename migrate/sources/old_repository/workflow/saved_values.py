"""NumPy's types, scalars and arrays, and Python's closures, from their records. Another shape raises TypeError."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from migrate.sources.old_repository.standalone.old_protocol import Array
from migrate.sources.old_repository.standalone.step_protocol import TEXT
from migrate.sources.old_repository.workflow.records import Name, PickleRecord

_NUMBER_TYPE = re.compile(r"b1|[iu][1248]|f[248]|bool|u?int(8|16|32|64)?|float(16|32|64)?")


def dtype_name(saved: Any) -> str | None:
    """NumPy's name for a type of number, TEXT for strings and other objects, and None for the rest."""
    if isinstance(saved, Name):
        saved = saved.path.rpartition(".")[2].rstrip("_")
    elif isinstance(saved, PickleRecord):
        saved = saved.args[0] if saved.path == "numpy.dtype" else saved.fields.get("name", saved.kind[:-5].lower())
    if not isinstance(saved, str):
        return None
    if saved in ("O8", "O4", "object", "str", "string"):
        return TEXT
    return np.dtype(saved).name if _NUMBER_TYPE.fullmatch(saved) else None


def scalar(saved: Any) -> Any:
    """A Python number, or a NumPy one where that is what was saved."""
    if isinstance(saved, PickleRecord) and saved.path.startswith("numpy.") and saved.kind == "scalar":
        (value,) = _numbers(saved.args[1], saved.args[0])
        return value
    if isinstance(saved, float) or (isinstance(saved, int) and -(2**63) <= saved < 2**63):
        return saved
    raise TypeError


def number(saved: Any) -> int | float:
    value = scalar(saved)
    plain: int | float = value.item() if isinstance(value, np.generic) else value
    return int(plain) if isinstance(plain, bool) else plain


def integer(saved: Any) -> int:
    if not isinstance(value := number(saved), int):
        raise TypeError
    return value


def text(saved: Any) -> str:
    if not isinstance(saved, str):
        raise TypeError
    return saved


def is_array(saved: Any) -> bool:
    return isinstance(saved, PickleRecord) and saved.path.startswith("numpy.") and saved.kind != "scalar"


def array(saved: Any) -> Array:
    """The cells of an array of objects stay records."""
    if not is_array(saved):
        raise TypeError
    if saved.kind == "_frombuffer":
        data, dtype, shape, order = saved.args
    else:
        _, shape, dtype, by_column, data = saved.state
        order = "F" if by_column else "C"
    if dtype_name(dtype) != TEXT:
        return _numbers(data, dtype).reshape(shape, order=order)
    return np.fromiter(data, object, len(data)).reshape(shape)


def _numbers(data: Any, dtype: Any) -> Array:
    name = dtype_name(dtype)
    if name is None or name == TEXT or dtype.state[1] == ">":
        raise TypeError
    return np.frombuffer(data, name)


def is_null(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def mapping(saved: Any) -> dict[Any, Any]:
    """A dict, or an OrderedDict or the like."""
    entries = saved.entries if isinstance(saved, PickleRecord) else saved
    if not isinstance(entries, dict):
        raise TypeError
    return entries


def function_state(function: Any, calls: Iterable[PickleRecord]) -> dict[str, Any]:
    """__qualname__, __closure__ and so on. Empty for a function that is saved by its name."""
    for call in calls:
        if call.kind == "_function_setstate" and call.args[0] is function:
            return mapping(call.args[1][1])
    return {}
