"""The operations of a compiled workflow. Each takes whole columns, and its keywords come from step.json.

Constants are Python numbers, with which NumPy 1 and 2 both keep a float32 column in float32, as training did.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from cudf_hash import cudf_hash
from old_protocol import Array, RequestError
from step_protocol import nulls, spans
from vocabulary import UNSEEN, find


def cast(values: Array, *, dtype: str) -> Array:
    return values.astype(dtype, copy=False)


def is_null(*columns: Array) -> Array:
    """1 where all are."""
    return np.asarray(np.logical_and.reduce([nulls(column) for column in columns]), np.int64)


def fill(values: Array, *, value: float | str) -> Array:
    if values.dtype.kind in "iu":
        return values
    filled = values.copy()
    filled[nulls(values)] = value.encode() if isinstance(value, str) else value
    return filled


def clip(values: Array, *, bound: float, upper: bool, widen: bool) -> Array:
    clipped = values.astype(np.float64 if widen else values.dtype)
    if (places := values > bound if upper else values < bound).any():
        clipped[places] = bound
    return clipped


def log(values: Array) -> Array:
    logarithms: Array = np.log(values.astype(np.float32) + 1)
    return logarithms


def scale(values: Array, *, minus: float, over: float) -> Array:
    return (values - minus) / over


def half(values: Array) -> Array:
    halves: Array = values / (2 * values)
    return halves


def bucketize(values: Array, *, boundaries: Sequence[float], takes_nulls: bool) -> Array:
    if not takes_nulls and nulls(values).any():
        raise RequestError("A value is missing in a column for which Bucketize had no bucket for that.")
    return np.digitize(values, np.array(boundaries)).astype(np.int64)


def hash_bucket(*columns: Array, dtypes: Sequence[str], signed: bool, buckets: int) -> Array:
    hashes = np.bitwise_xor.reduce([cudf_hash(column, dtype) for column, dtype in zip(columns, dtypes)])
    return np.asarray(hashes.view(np.int32) if signed else hashes, np.int64) % buckets


def look_up(values: Array, *, keys: Sequence[Array], ids: Sequence[Array], null: int) -> Array:
    found = find(values, keys, ids)
    if null != UNSEEN and values.dtype.kind in "fO":
        found[nulls(values)] = null
    return found


def pair(first: Array, second: Array, *, count: int) -> Array:
    """One number for two ids, of which the second is under `count`."""
    return np.where((first == UNSEEN) | (second == UNSEEN), UNSEEN, first * count + second)


def or_else(ids: Array, buckets: Array | None = None, *, first: int) -> Array:
    """Unseen values get `first`, or their bucket counted from it."""
    return np.where(ids == UNSEEN, first if buckets is None else first + buckets, ids)


def replace(ids: Array, flags: Array, *, value: int) -> Array:
    return np.where(flags, value, ids)


def add(ids: Array, *, value: int) -> Array:
    return ids + value


def take(rows: Array, *, table: Array) -> Array:
    """The table's last entry is for UNSEEN."""
    taken: Array = table[rows]
    return taken


def take_texts(rows: Array, *, data: Array, starts: Array, lengths: Array) -> Array:
    """A negative length is a null."""
    places = zip(starts[rows].tolist(), lengths[rows].tolist())
    return np.array([None if size < 0 else data[at : at + size].tobytes() for at, size in places], object)


def list_positions(starts: Array, lengths: Array) -> Array:
    return spans(starts, lengths)


def slice_lengths(lengths: Array, *, start: int, end: int) -> Array:
    return np.asarray(np.maximum(_place(end, lengths) - _place(start, lengths), 0))


def slice_values(values: Array, lengths: Array, kept: Array, *, start: int) -> Array:
    sliced: Array = values[spans(lengths.cumsum() - lengths + _place(start, lengths), kept)]
    return sliced


def _place(index: int, lengths: Array) -> Array:
    return np.asarray(np.clip(index if index >= 0 else lengths + index, 0, lengths))


OPERATIONS: dict[str, Callable[..., Array]] = {
    name: value
    for name, value in list(globals().items())
    if getattr(value, "__module__", None) == __name__ and not name.startswith("_")
}
