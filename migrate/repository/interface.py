"""The tensors that a served model takes and returns."""

from collections.abc import Sequence
from math import prod
from typing import Literal

from migrate.common.reports import Grid
from migrate.common.schema import Schema
from migrate.model import Model
from migrate.options import Options


class TensorSpec(Schema):
    """A served tensor of shape [batch, width]."""

    name: str
    dtype: Literal["float32", "int32", "int64"]
    width: int


def interface(model: Model, options: Options) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The served inputs and outputs."""
    dense = TensorSpec(name=model.inputs.dense_name, dtype="float32", width=model.inputs.dense_width)
    sparse = [TensorSpec(name=item.name, dtype=options.key_dtype, width=item.width) for item in model.inputs.sparse]
    outputs = [
        TensorSpec(name=name, dtype="float32", width=prod(model.shapes[tensor]))
        for name, tensor in model.outputs.items()
    ]
    return (*([dense] if dense.width else []), *sparse), tuple(outputs)


def interface_grid(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> Grid:
    roles = [("input", spec) for spec in inputs] + [("output", spec) for spec in outputs]
    return Grid(("tensor", "", "type", "shape"), [(s.name, role, s.dtype, f"[B, {s.width}]") for role, s in roles])
