"""The tensors that a served model takes and returns."""

from collections.abc import Sequence
from typing import Literal

from migrate.common.reports import Grid
from migrate.common.schema import Schema


class TensorSpec(Schema):
    """A served tensor of shape [batch, width]."""

    name: str
    dtype: Literal["float32", "int32", "int64"]
    width: int


def interface_grid(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> Grid:
    roles = [("input", spec) for spec in inputs] + [("output", spec) for spec in outputs]
    return Grid(("tensor", "", "type", "shape"), [(s.name, role, s.dtype, f"[B, {s.width}]") for role, s in roles])
