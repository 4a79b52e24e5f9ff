"""Writes the arrays in which a compiled step finds a value, or a combination of values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from migrate.sources.old_repository.standalone import step_operations as do
from migrate.sources.old_repository.standalone.old_protocol import Array
from migrate.sources.old_repository.standalone.step_protocol import TEXT
from migrate.sources.old_repository.standalone.vocabulary import UNSEEN, text_keys
from migrate.sources.old_repository.workflow.program import Operand, Program
from migrate.sources.old_repository.workflow.refusals import NotCompilableError

_STRINGS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class _Level:
    holds_text: bool | None
    """None where it has no values."""
    constants: dict[str, Any]


class Index:
    """Gives each row of some Arrow columns its id. A null matches a null, as it does in pandas and cuDF.

    With several columns, each one's values are numbered, and the numbers are paired up one column at a time.
    """

    def __init__(self, program: Program, columns: Sequence[Any], ids: Array, what: str) -> None:
        self._program, self._what = program, what
        self._pairs: list[tuple[int, _Level]] = []
        if len(columns) == 1:
            self._levels = [self._write(columns[0], ids)]
            return
        self._levels, codes = [], []
        for column in map(_nan_as_null, columns):
            distinct = pc.unique(column)
            self._levels.append(self._write(distinct, np.arange(len(distinct))))
            codes.append((pc.index_in(column, distinct).to_numpy().astype(np.int64), len(distinct)))
        left = codes[0][0]
        for right, count in codes[1:-1]:
            pairs, left = np.unique(left * count + right, return_inverse=True)
            self._pairs.append((count, self._write(pa.array(pairs), np.arange(len(pairs)))))
        right, count = codes[-1]
        self._pairs.append((count, self._write(pa.array(left * count + right), ids)))

    def find(self, operands: Sequence[Operand]) -> str:
        """Adds the instructions that give each sample's id, or UNSEEN."""
        found = []
        for operand, level in zip(operands, self._levels, strict=True):
            if level.holds_text not in (None, operand.dtype == TEXT):
                kind = "strings" if level.holds_text else "numbers"
                raise NotCompilableError(f"{self._what} holds {kind}, and is asked for {operand.dtype} values")
            found.append(self._program.add(do.look_up, operand.name, **level.constants))
        left = found[0]
        for right, (count, level) in zip(found[1:], self._pairs, strict=True):
            left = self._program.add(
                do.look_up, self._program.add(do.pair, left, right, count=count), **level.constants
            )
        return left

    def _write(self, column: Any, ids: Array) -> _Level:
        column = _nan_as_null(column)
        missing = np.asarray(pc.is_null(column))
        values, own = column.drop_null(), ids.astype(np.int32 if ids.max(initial=0) < 2**31 else np.int64)[~missing]
        parts = self._parts(values, own) if len(values) else []
        constants: dict[str, Any] = {"keys": [], "ids": [], "null": int(ids[missing][0]) if missing.any() else UNSEEN}
        repeated = missing.sum() > 1
        for keys, part_ids in parts:
            order = np.argsort(keys)
            keys = keys[order]
            repeated |= (keys[1:] == keys[:-1]).any()
            constants["keys"].append(self._program.store(keys))
            constants["ids"].append(self._program.store(part_ids[order]))
        if repeated:
            raise NotCompilableError(f"{self._what} has a key more than once, which repeats rows")
        return _Level(parts[0][0].dtype.kind == "S" if parts else None, constants)

    def _parts(self, values: Any, ids: Array) -> list[tuple[Array, Array]]:
        kind = values.type
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return [(np.asarray(values), ids)]
        if pa.types.is_boolean(kind):
            return [(np.asarray(values).astype(np.int64), ids)]
        if kind not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            raise NotCompilableError(f"{self._what} has keys of the type {kind}")
        by_width: dict[int, list[tuple[Array, Array]]] = {}
        for start in range(0, len(values), _STRINGS_AT_ONCE):
            texts = values.slice(start, _STRINGS_AT_ONCE).cast(pa.large_binary()).to_pylist()
            for positions, keys in text_keys(texts):
                by_width.setdefault(keys.itemsize, []).append((keys, ids[start + positions]))
        return [
            (np.concatenate([keys for keys, _ in pieces]), np.concatenate([own for _, own in pieces]))
            for pieces in by_width.values()
        ]


def _nan_as_null(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
    return column
