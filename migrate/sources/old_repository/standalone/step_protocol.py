"""What a workflow step takes and gives: raw columns in, and DES, CATCOLUMN and ROWINDEX out."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from migrate.sources.old_repository.standalone.old_protocol import Array, RequestError

STEP_FILE = "step.json"
TEXT = "text"


class Values(NamedTuple):
    """A column of a batch. A null is NaN, or None among strings, which are bytes."""

    flat: Array
    lengths: Array | None = None
    """For a column of lists, how many of the values each sample has."""


@dataclass(frozen=True)
class RawColumn:
    name: str
    tensor: str
    dtype: str
    """The tensor's type: NumPy's name for it, or TEXT."""
    trained_dtype: str
    is_list: bool = False
    lengths_tensor: str | None = None


def read_settings(folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = json.loads((folder / STEP_FILE).read_text(encoding="utf-8"))
    return settings


class RequestReader:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.columns = [RawColumn(**column) for column in settings["inputs"]]
        self._lists_last = sorted(self.columns, key=lambda column: column.is_list)
        # Triton wants one first dimension for all inputs, so beside a run of list values the others are [1, N].
        self._takes_rows = any(column.is_list and column.tensor != column.name for column in self.columns)

    def read(self, tensors: Mapping[str, Array]) -> tuple[dict[str, Values], int]:
        """The columns in training's types, and the number of samples."""
        found: dict[str, Values] = {}
        samples = None
        for column in self._lists_last:
            array = _tensor(tensors, column.tensor)
            if column.is_list:
                array, lengths = _lists(column, array, tensors, samples)
            elif array.size == len(array) or (self._takes_rows and len(array) == 1):
                lengths = None
            else:
                raise RequestError(f"{column.name} has shape {list(array.shape)}; expected one value for each sample.")
            count = array.size if lengths is None else len(lengths)
            if samples not in (None, count):
                raise RequestError(f"{column.name} has {count} samples, and {next(iter(found))} has {samples}.")
            found[column.name], samples = Values(_as_in_training(column, array.reshape(-1)), lengths), count
        if not samples:
            raise RequestError("The request has no samples.")
        return found, samples


def _tensor(tensors: Mapping[str, Array], name: str) -> Array:
    if name not in tensors:
        raise RequestError(f"The request has no {name}.")
    array = np.asarray(tensors[name])
    return array if array.ndim else array.reshape(1)


def _lists(column: RawColumn, array: Array, tensors: Mapping[str, Array], samples: int | None) -> tuple[Array, Array]:
    name = column.lengths_tensor
    if name is None or (name not in tensors and column.tensor == column.name):
        return array, np.full(len(array), array.size // max(len(array), 1), np.int64)
    given = _tensor(tensors, name).reshape(-1)
    if given.dtype.kind not in "iu":
        raise RequestError(f"{name} holds {given.dtype} values; expected integers.")
    lengths = given.astype(np.int64)
    spans_all = len(lengths) > 1 and lengths[0] == 0 and lengths[-1] == array.size
    # NVTabular's own client put offsets into NAME__nnzs, and its data loaders put lengths there.
    if name.endswith("__nnzs") and samples is None and spans_all and column.tensor != column.name:
        if lengths.sum() == array.size:
            raise RequestError(f"{name} could hold lengths or offsets. Rename it to end in __lengths or __offsets.")
        samples = len(lengths) - 1
    if name.endswith("__offsets") or (name.endswith("__nnzs") and len(lengths) - 1 == samples):
        if not spans_all:
            raise RequestError(f"{name} should run from 0 to {array.size}, the number of values in {column.tensor}.")
        lengths = np.diff(lengths)
    if ((lengths < 0) | (lengths > array.size)).any():
        raise RequestError(f"{name} gives a list a length under 0, or over the {array.size} values that were sent.")
    if lengths.sum() == array.size:
        return array, lengths
    if array.ndim == 2 and len(array) == len(lengths) and (lengths <= array.shape[1]).all():
        return array[np.arange(array.shape[1]) < lengths[:, None]], lengths
    raise RequestError(f"{column.tensor} has {array.size} values, but {name} counts {lengths.sum()}.")


def _as_in_training(column: RawColumn, array: Array) -> Array:
    """Integers are widened, and become float64 where they come as floats, which can hold a null."""
    kind = array.dtype.kind
    if column.trained_dtype == TEXT:
        texts = [text.encode(errors="replace") if isinstance(text, str) else text for text in array.tolist()]
        if not all(text is None or isinstance(text, bytes) for text in texts):
            raise RequestError(f"{column.name} holds {array.dtype} values; expected strings.")
        return np.array(texts, object)
    if kind not in "biuf":
        raise RequestError(f"{column.name} holds {array.dtype} values; expected numbers.")
    if column.trained_dtype.startswith("float"):
        return array.astype(column.trained_dtype, copy=False)
    return array if array.dtype == np.uint64 else array.astype(np.float64 if kind == "f" else np.int64, copy=False)


class ReplyWriter:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._order, self._key_dtype = settings["slot_columns"], settings["key_dtype"]
        self._offsets = np.cumsum([0, *settings["slot_sizes"][:-1]], dtype=np.int64)
        self._table_ends = np.cumsum(settings["slots_per_table"]).tolist()
        self._cats, self._dense_width = settings["cats"], settings["dense_width"]

    def write(self, cats: Sequence[Values], conts: Sequence[Values], samples: Sequence[int]) -> list[dict[str, Array]]:
        """A reply for each request. The columns hold the requests' samples, one request after another."""
        slots = [Values(self._ids(n, cats[n].flat) + self._offsets[n], cats[n].lengths) for n in self._order]
        keys, counts = _by_sample(slots, sum(samples), np.int64)
        if (wrong := keys.astype(self._key_dtype) != keys).any():
            raise RequestError(f"The key {keys[wrong][0]} doesn't fit CATCOLUMN's type, {self._key_dtype}.")
        dense, widths = _by_sample(conts, sum(samples), np.float32)
        if (wrong := widths.sum(axis=1) != self._dense_width).any():
            raise RequestError(
                f"Sample {wrong.argmax()} has {widths[wrong.argmax()].sum()} dense values, and the model takes "
                f"{self._dense_width}."
            )
        replies, sample, key = [], 0, 0
        for count in samples:
            own = counts[sample : sample + count]
            tables = np.split(own, self._table_ends[:-1], axis=1)
            end = key + int(own.sum())
            reply = {
                "DES": dense[sample * self._dense_width : (sample + count) * self._dense_width],
                "CATCOLUMN": keys[key:end].astype(self._key_dtype),
                "ROWINDEX": np.concatenate([part for each in tables for part in ([0], each.cumsum())]).astype(np.int32),
            }
            replies.append({name: array.reshape(1, -1) for name, array in reply.items()})
            sample, key = sample + count, end
        return replies

    def _ids(self, number: int, values: Array) -> Array:
        if values.dtype.kind == "f" and not ((np.abs(values) < 2.0**63) & (values == np.floor(values))).all():
            raise RequestError(f"{self._cats[number]} has a missing or fractional value, which can't be a key.")
        return values.astype(np.int64, copy=False)


def _by_sample(columns: Sequence[Values], samples: int, dtype: type) -> tuple[Array, Array]:
    """The values by sample and then by column, and how many each sample has of each column."""
    counts = np.ones((samples, len(columns)), np.int64)
    for number, column in enumerate(columns):
        if column.lengths is not None:
            counts[:, number] = column.lengths
    starts = (counts.cumsum() - counts.reshape(-1)).reshape(counts.shape)
    merged: Array = np.empty(counts.sum(), dtype)
    for number, column in enumerate(columns):
        places = starts[:, number] if column.lengths is None else spans(starts[:, number], column.lengths)
        merged[places] = column.flat
    return merged, counts


def spans(starts: Array, lengths: Array) -> Array:
    """The positions from each start on, as many as its length."""
    positions: Array = np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    return positions


def nulls(values: Array) -> Array:
    if values.dtype.kind == "O":
        return np.array([value is None for value in values.tolist()], bool)
    found: Array = values != values
    return found
