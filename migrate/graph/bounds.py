"""The range that a tensor's values stay in, whatever a request holds. NaN aside, which stays NaN in any precision."""

from collections.abc import Callable, Mapping, Sequence
from math import inf, isfinite
from typing import Any, NamedTuple

import numpy as np

from migrate.common.arrays import Array

_REARRANGING = ("Expand", "Gather", "Identity", "ReduceMax", "ReduceMean", "Reshape", "Slice", "Transpose", "Unsqueeze")


class Bounds(NamedTuple):
    low: float = -inf
    high: float = inf

    @classmethod
    def of(cls, values: Array | Sequence[float]) -> "Bounds":
        array = np.asarray(values, np.float64)
        return cls(float(array.min()), float(array.max())) if array.size and not np.isnan(array).any() else cls()

    @classmethod
    def within(cls, magnitude: float) -> "Bounds":
        return cls(-magnitude, magnitude)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def times(self, other: "Bounds") -> "Bounds":
        return Bounds.of([a * b for a in self for b in other])

    def summed(self, count: int) -> "Bounds":
        """Of a sum of up to `count` such values."""
        return Bounds(count * min(self.low, 0), count * max(self.high, 0))

    def weighted(self, weight: Array) -> "Bounds":
        """Of x @ weight, and of every partial sum on the way to it."""
        if not isfinite(self.magnitude):
            return Bounds()
        low, high = self.summed(1)
        up, down = (side(weight, 0).sum(axis=0, dtype=np.float64) for side in (np.maximum, np.minimum))
        return Bounds.of([(low * up + high * down).min(), (high * up + low * down).max()])


def result_bounds(op_type: str, inputs: Sequence[Bounds], attributes: Mapping[str, Any]) -> Bounds:
    """An operator with no rule here may give any value."""
    if op_type in _REARRANGING:
        return inputs[0]
    if op_type == "Elu":
        return _hull(_RULES["Relu"](inputs[0]), Bounds.within(abs(attributes.get("alpha", 1.0))))
    return _RULES[op_type](*inputs) if op_type in _RULES else Bounds()


def _hull(*parts: Bounds) -> Bounds:
    return Bounds.of([end for part in parts for end in part])


_RULES: dict[str, Callable[..., Bounds]] = {
    "Add": lambda a, b: Bounds.of([a.low + b.low, a.high + b.high]),
    "Sub": lambda a, b: Bounds.of([a.low - b.high, a.high - b.low]),
    "Mul": Bounds.times,
    "Concat": _hull,
    "Where": lambda condition, a, b: _hull(a, b),
    "Relu": lambda x: Bounds(max(x.low, 0), max(x.high, 0)),
    "Sigmoid": lambda x: Bounds(0, 1),
    "Softmax": lambda x: Bounds(0, 1),
    # Of the smallest and the largest positive float32.
    "Log": lambda x: Bounds(-104, 89),
}
