"""Compiles the operators that work on one column and need no table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from migrate.sources.old_repository.standalone import step_operations as do
from migrate.sources.old_repository.standalone.old_protocol import Array
from migrate.sources.old_repository.standalone.step_protocol import TEXT
from migrate.sources.old_repository.workflow.graph import SavedWorkflow, release_of
from migrate.sources.old_repository.workflow.program import Operand, Program
from migrate.sources.old_repository.workflow.refusals import NotCompilableError
from migrate.sources.old_repository.workflow.saved_values import (
    array,
    dtype_name,
    function_state,
    integer,
    is_array,
    mapping,
    number,
    scalar,
)


@dataclass(frozen=True)
class Use:
    """An operator, on one column."""

    workflow: SavedWorkflow
    program: Program
    operator: str
    settings: dict[str, Any]
    column: str
    output: str
    operand: Operand

    def apply(self, operation: Callable[..., Array], result: str | None = None, /, **constants: Any) -> Operand:
        """For operations on numbers. `result` is the type that it gives, where that changes."""
        if self.operand.dtype == TEXT:
            raise NotCompilableError(f"{self.operator} is applied to strings")
        name = self.program.add(operation, self.operand.name, **constants)
        return Operand(name, result or self.operand.dtype, self.operand.lengths)

    def fitted(self, statistic: str) -> Any:
        return mapping(self.settings[statistic])[self.column]


def cast_to(program: Program, operand: Operand, saved_dtype: Any, default: str) -> Operand:
    dtype = default if saved_dtype is None else dtype_name(saved_dtype)
    if dtype is None or dtype == TEXT:
        raise TypeError
    if dtype == operand.dtype:
        return operand
    name = program.add(do.cast, operand.name, dtype=dtype)
    if not dtype.startswith("float"):
        name = program.add(do.cast, name, dtype="int64")
    return replace(operand, name=name, dtype=dtype)


def _fill(use: Use) -> Operand:
    if use.operand.lengths:
        raise NotCompilableError(f"{use.operator} is applied to lists")
    if use.output != use.column:
        return Operand(use.program.add(do.is_null, use.operand.name), "bool")
    value = use.fitted("medians") if use.operator == "FillMedian" else use.settings["fill_val"]
    if isinstance(value, dict):
        if use.column not in value:
            return use.operand
        value = value[use.column]
    if isinstance(value, str) != (use.operand.dtype == TEXT):
        raise NotCompilableError(f"{use.operator} mixes strings and numbers")
    operand, value = use.operand, value if isinstance(value, str) else number(value)
    if _outgrows_float32(use, value):
        operand = use.apply(do.cast, "float64", dtype="float64")
    return replace(operand, name=use.program.add(do.fill, operand.name, value=value))


def _clip(use: Use) -> Operand:
    for key in "min_value", "max_value":
        if use.settings[key] is not None:
            bound = number(use.settings[key])
            fractional = not use.operand.dtype.startswith("float") and bound % 1 > 0
            widen = fractional or _outgrows_float32(use, bound)
            clipped = use.apply(
                do.clip, "float64" if widen else None, bound=bound, upper=key == "max_value", widen=widen
            )
            use = replace(use, operand=clipped)
    return use.operand


def _outgrows_float32(use: Use, value: Any) -> bool:
    """From 1.5, pandas makes a column float64 to put in a value that float32 would round."""
    pandas = release_of(use.workflow.versions.get("pandas")) or (0, 0)
    return use.operand.dtype == "float32" and pandas >= (1, 5) and not _fits_float32(value)


def _fits_float32(value: float) -> bool:
    with np.errstate(over="ignore"):
        return math.isnan(value) or float(np.float32(value)) == value


def _log(use: Use) -> Operand:
    return use.apply(do.log, "float32")


def _normalize(use: Use) -> Operand:
    deviation = float(number(use.fitted("stds")))
    return _scaled(use, do.scale, minus=float(number(use.fitted("means"))), over=deviation if deviation > 0 else 1.0)


def _normalize_min_max(use: Use) -> Operand:
    # In the scalars' own type, as in training.
    with np.errstate(all="ignore"):
        width = float(scalar(use.fitted("maxs")) - scalar(use.fitted("mins")))
    if not width >= 0:
        raise ValueError
    return _scaled(use, do.scale, minus=number(use.fitted("mins")), over=width) if width else _scaled(use, do.half)


def _scaled(use: Use, operation: Callable[..., Array], **constants: float) -> Operand:
    own = use.operand.dtype
    scaled = use.apply(operation, own if own.startswith("float") else "float64", **constants)
    defaults = {"float64" if release >= (0, 10) else "float32" for release in use.workflow.releases}
    if len(defaults) > 1:
        raise NotCompilableError(f"{use.operator}'s precision depends on the release, which metadata.json doesn't give")
    return cast_to(use.program, scaled, use.settings.get("out_dtype"), defaults.pop())


def _bucketize(use: Use) -> Operand:
    function = function_state(use.settings["boundaries"], use.workflow.pickle.dropped)
    if function.get("__qualname__") != "Bucketize.__init__.<locals>.<lambda>":
        raise NotCompilableError("Bucketize has a function for its boundaries")
    (cell,) = function["__closure__"]
    saved = cell.args[0][use.column] if isinstance(cell.args[0], dict) else cell.args[0]
    boundaries = [number(each) for each in (array(saved).tolist() if is_array(saved) else saved)]
    rising = all(low <= high for low, high in pairwise(boundaries))
    if not rising and not all(high >= low for high, low in pairwise(boundaries)):
        raise ValueError
    # Without np.digitize, it counted the boundaries at or under a value, in the column's own type.
    digitized = bool(use.settings.get("use_digitize"))
    exact = use.operand.dtype != "float32" or all(map(_fits_float32, boundaries))
    if not digitized and not (rising and exact):
        raise NotCompilableError("Bucketize compared its boundaries in a type that isn't recorded")
    return use.apply(do.bucketize, "int32", boundaries=boundaries, takes_nulls=digitized)


def _list_slice(use: Use) -> Operand:
    if use.settings.get("pad") or use.operand.lengths is None:
        raise NotCompilableError("ListSlice pads its lists, which it does differently on a CPU and a GPU")
    start, end = integer(use.settings["start"]), integer(use.settings["end"])
    lengths = use.program.add(do.slice_lengths, use.operand.lengths, start=start, end=end)
    name = use.program.add(do.slice_values, use.operand.name, use.operand.lengths, lengths, start=start)
    return replace(use.operand, name=name, lengths=lengths)


OPERATORS: dict[str, Callable[[Use], Operand]] = {
    "FillMissing": _fill,
    "FillMedian": _fill,
    "Clip": _clip,
    "LogOp": _log,
    "Normalize": _normalize,
    "NormalizeMinMax": _normalize_min_max,
    "Bucketize": _bucketize,
    "ListSlice": _list_slice,
}
