"""Turns a request for the `hugectr` backend into a converted model's inputs.

DES has the dense values, sample after sample. CATCOLUMN has the stored keys by sample, then table, then slot.
ROWINDEX has one run of CSR pointers for each table, each from 0, with a row for every slot of every sample.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

INPUTS = ("DES", "CATCOLUMN", "ROWINDEX")
SCORES = "SCORES"
"""The output of a workflow step that has the model's answers."""
NOT_FINITE = "answer is NaN or infinity"
"""The converted model's own error has these words too."""
# Within these, log1p(expm1(x)) gives x back in float32.
_LOGARITHMS = (-2.0, 80.0)


class RequestError(ValueError):
    """The request is at fault."""


@dataclass(frozen=True)
class TableInput:
    """The converted model's input for one table: the keys that each slot holds, and the offset that it adds."""

    name: str
    widths: list[int]
    offsets: list[int]


@dataclass(frozen=True)
class Layout:
    """What the converted model takes and returns, with its sparse inputs in the order of the tables."""

    dense_name: str
    dense_width: int
    dense_log1p: bool
    tables: list[TableInput]
    key_dtype: str
    padding_key: int
    unknown_key: int
    """No table stores it. It stands in for a key that the model would misread."""
    outputs: list[str]
    max_batch_size: int
    mixes_samples: bool

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Layout:
        return cls(**{**fields, "tables": [TableInput(**table) for table in fields["tables"]]})

    def with_offsets(self, offsets: Mapping[str, list[int]]) -> Layout:
        """Versions differ in nothing else."""
        return replace(self, tables=[replace(table, offsets=offsets[table.name]) for table in self.tables])


class Translator:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._widths = np.array([width for table in layout.tables for width in table.widths], np.int64)
        self._offsets = np.array([offset for table in layout.tables for offset in table.offsets], np.int64)
        self._first_columns = np.cumsum(self._widths) - self._widths
        self._columns = int(self._widths.sum())
        self._slot_names = [
            f"slot {slot} of {table.name!r}" for table in layout.tables for slot in range(len(table.widths))
        ]

    def inputs(self, dense: Array, keys: Array, pointers: Array) -> dict[str, Array]:
        """Shapes don't matter, as the old backend read only sizes. Raises RequestError."""
        layout = self._layout
        counts = self._key_counts(pointers.reshape(-1))
        if layout.mixes_samples and len(counts) > layout.max_batch_size:
            raise RequestError(
                f"The request has {len(counts)} samples and the model takes {layout.max_batch_size}. Its scores "
                "depend on the whole batch, so it isn't split for you: send smaller batches."
            )
        ids = self._padded_ids(keys.reshape(-1), counts)
        inputs = {layout.dense_name: self._dense(dense, len(ids))} if layout.dense_width else {}
        start = 0
        for table in layout.tables:
            inputs[table.name] = ids[:, start : (start := start + sum(table.widths))]
        return inputs

    def _key_counts(self, pointers: Array) -> Array:
        """[samples, slots]."""
        slots, tables = len(self._widths), len(self._layout.tables)
        samples, extra = divmod(len(pointers) - tables, slots)
        if extra or samples < 1:
            raise RequestError(
                f"ROWINDEX has {len(pointers)} values; expected {slots} for each sample, and {tables} more."
            )
        counts, start = np.empty((samples, slots), np.int64), 0
        pointers, slot = pointers.astype(np.int64), 0
        for number, table in enumerate(self._layout.tables):
            own = pointers[start : start + samples * len(table.widths) + 1]
            if own[0]:
                raise RequestError(
                    f"ROWINDEX has {own[0]} at position {start}, where table {number}'s pointers should start from 0."
                )
            counts[:, slot : slot + len(table.widths)] = (own[1:] - own[:-1]).reshape(samples, -1)
            start, slot = start + len(own), slot + len(table.widths)
        if counts.min() < 0:
            sample, slot = np.argwhere(counts < 0)[0]
            raise RequestError(f"ROWINDEX goes backwards at {self._slot_names[slot]} in sample {sample}.")
        if (counts > self._widths).any():
            sample, slot = np.argwhere(counts > self._widths)[0]
            raise RequestError(
                f"Sample {sample} has {counts[sample, slot]} keys in {self._slot_names[slot]}, which holds "
                f"{self._widths[slot]}. For wider slots, convert the model with --nnz-per-slot."
            )
        return counts

    def _padded_ids(self, keys: Array, counts: Array) -> Array:
        """[samples, columns], with the offsets taken off that the model will add."""
        layout, samples, flat_counts = self._layout, len(counts), counts.reshape(-1)
        if len(keys) != flat_counts.sum():
            raise RequestError(f"CATCOLUMN has {len(keys)} keys, but ROWINDEX counts {flat_counts.sum()}.")
        keys = keys.astype(np.int64)
        misread = keys == layout.padding_key
        if layout.key_dtype == "int32":
            misread |= (keys < 0) | (keys >= 2**31)
        ids = np.where(misread, layout.unknown_key, keys)
        if self._offsets.any():
            ids -= np.repeat(np.tile(self._offsets, samples), flat_counts)
            if (clashes := ids == layout.padding_key).any():
                raise RequestError(
                    f"Key {keys[clashes][0]}, less its slot's offset, is the padding key {layout.padding_key}. "
                    "Convert the model with another --padding-key, or without --slot-sizes."
                )
        if len(ids) == samples * self._columns:
            return ids.astype(layout.key_dtype, copy=False).reshape(samples, -1)
        slot_places = (np.arange(samples)[:, None] * self._columns + self._first_columns).reshape(-1)
        first_keys = np.cumsum(flat_counts) - flat_counts
        padded = np.full(samples * self._columns, layout.padding_key, layout.key_dtype)
        padded[np.arange(len(ids)) + np.repeat(slot_places - first_keys, flat_counts)] = ids
        return padded.reshape(samples, -1)

    def _dense(self, values: Array, samples: int) -> Array:
        width = self._layout.dense_width
        if values.size != samples * width:
            raise RequestError(
                f"DES has {values.size} values; expected {samples * width}, for ROWINDEX's {samples} samples."
            )
        dense = values.reshape(samples, width)
        if not (finite := np.isfinite(dense)).all():
            raise RequestError(f"DES has NaN or infinity in sample {finite.all(axis=1).argmin()}.")
        if not self._layout.dense_log1p:
            return dense
        if dense.min() < _LOGARITHMS[0] or dense.max() > _LOGARITHMS[1]:
            raise RequestError(
                f"DES has values from {dense.min():g} to {dense.max():g}. The model was converted with "
                "--dense-log1p, so it should hold log(x+1) of counts, as it did for the old backend."
            )
        counts: Array = np.expm1(dense.astype(np.float64)).astype(np.float32)
        return counts


def scores(outputs: Sequence[Array]) -> Array:
    """[samples, labels]. A reply is these, flattened."""
    return np.concatenate(outputs, axis=1)


def check_scores(answers: Array) -> None:
    if not (finite := np.isfinite(answers).all(axis=1)).all():
        raise RequestError(
            f"The model's {NOT_FINITE} for sample {finite.argmin()}. A value in DES is probably far larger than any "
            "in training, and overflows. Scale it as training did."
        )
