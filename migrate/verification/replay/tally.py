"""Counts the rows that differ and keeps a few of them, in memory that doesn't grow with the replay."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.repository.interface import ROWS
from migrate.repository.manifest import Manifest
from migrate.verification.replay.report import DifferingRow
from migrate.verification.replay.requests import Replayed

_EDGES = np.concatenate([[0], np.logspace(-12, 12, 24 * 200 + 1), [np.inf]])
_PERCENTILES = {"50": 500, "90": 900, "99": 990, "99.9": 999, "100": 1000}
_SAMPLED_ROWS = 2000
_WORST_ROWS = 10


@dataclass(frozen=True)
class RowErrors:
    """For each row, its largest error, and the output and the two values that have it."""

    errors: Array
    outputs: Array
    found: Array
    expected: Array

    @classmethod
    def between(cls, found: Tensors, expected: Tensors, rows: int, manifest: Manifest) -> "RowErrors":
        """An output that has no rows belongs to all of them."""
        specs = manifest.outputs
        parts = [_worst(found[s.name], expected[s.name], rows) for s in specs]
        stacked = np.stack([np.broadcast_to(part, (3, rows)) for part in parts])
        outputs = stacked[:, 0].argmax(axis=0)
        errors, ours, theirs = stacked[outputs, :, np.arange(rows)].T
        return cls(errors, np.array([spec.name for spec in specs])[outputs], ours, theirs)

    def or_less(self, other: "RowErrors") -> "RowErrors":
        less = other.errors < self.errors
        return RowErrors(**{name: np.where(less, vars(other)[name], own) for name, own in vars(self).items()})


def _worst(found: Array, expected: Array, rows: int) -> Array:
    """[3, rows]: the error, the value found and the value expected."""
    if found.shape != expected.shape:
        return np.array([[np.inf], [np.nan], [np.nan]])
    if not found.size:
        return np.zeros((3, 1))
    rows = rows if found.shape[:1] == (rows,) else 1
    ours, theirs = (side.astype(np.float64).reshape(rows, -1) for side in (found, expected))
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
    if expected.dtype.kind == "f":
        # Not by the request's largest value, or one wild row would make every other row's error look small.
        sizes = np.where(np.isfinite(errors), np.minimum(np.abs(ours), np.abs(theirs)), 0).max(axis=1, initial=1)
        errors /= np.maximum(sizes, np.sort(sizes)[(rows - 1) // 2])[:, None]
    else:
        errors = np.maximum(errors, (found != expected).reshape(rows, -1))  # Large ids can be one float64.
    places = np.arange(rows), errors.argmax(axis=1)
    return np.stack([errors[places], ours[places], theirs[places]])


class RowSample:
    """The rows that have the highest priorities so far, highest first."""

    def __init__(self, size: int) -> None:
        self._size, self._priorities = size, np.empty(0)
        self.inputs: Tensors = {}
        self.facts: Tensors = {}

    def __len__(self) -> int:
        return len(self._priorities)

    def add(self, among: Array, priorities: Array, inputs: Tensors, facts: Tensors) -> None:
        if len(self) == self._size:
            among = among & (priorities > self._priorities[-1])
        if not among.any():
            return
        joined = np.concatenate([self._priorities, priorities[among]])
        order = np.argsort(-joined, kind="stable")[: self._size]
        self._priorities = joined[order]
        for kept, new in (self.inputs, inputs), (self.facts, facts):
            for name, array in new.items():
                kept[name] = np.concatenate([kept.get(name, array[:0]), array[among]])[order]


class Tally:
    def __init__(self, manifest: Manifest, tolerance: float) -> None:
        self.tolerance = tolerance
        self.requests = self.differing_requests = self.rows = self.differing_rows = self.not_finite_rows = 0
        self.worst_error = 0.0
        self.worst = RowSample(_WORST_ROWS)
        self.differing, self.matching = RowSample(_SAMPLED_ROWS), RowSample(_SAMPLED_ROWS)
        self._kept = [spec.name for spec in manifest.inputs if spec.shape[:1] == (ROWS,) and spec.width]
        self._histogram = np.zeros(len(_EDGES), np.int64)
        self._random = np.random.default_rng(0)

    def add(self, request: Replayed, compared: RowErrors) -> None:
        errors, rows = compared.errors, request.rows
        differs, finite = errors > self.tolerance, np.isfinite(errors)
        self.requests += 1
        self.differing_requests += bool(differs.any())
        self.rows += rows
        self.differing_rows += int(differs.sum())
        self.not_finite_rows += int((~finite).sum())
        self.worst_error = max(self.worst_error, float(errors.max()))
        self._histogram += np.bincount(np.searchsorted(_EDGES, errors), minlength=len(_EDGES))

        inputs, lots = {name: request.inputs[name] for name in self._kept}, self._random.random(rows)
        places = {"sources": np.full(rows, request.source, object), "rows": request.first_row + np.arange(rows)}
        self.worst.add(differs, errors, inputs, vars(compared) | places)
        self.differing.add(differs & finite, lots, inputs, vars(compared))
        self.matching.add(~differs, lots, inputs, {})

    def percentiles(self) -> dict[str, float]:
        ranks = [ceil(self.rows * thousandths / 1000) for thousandths in _PERCENTILES.values()]
        edges = _EDGES[np.searchsorted(self._histogram.cumsum(), ranks)]
        return dict(zip(_PERCENTILES, np.minimum(edges, self.worst_error).tolist(), strict=True))

    def worst_rows(self, unknown: Array) -> Iterator[DifferingRow]:
        """`unknown` is [rows, slots]."""
        for number in range(len(self.worst)):
            fact = {name: array.item(number) for name, array in self.worst.facts.items()}
            yield DifferingRow(
                source=fact["sources"],
                row=fact["rows"],
                error=fact["errors"],
                output=fact["outputs"],
                found=fact["found"],
                expected=fact["expected"],
                unknown_slots=np.flatnonzero(unknown[number]).tolist(),
            )
