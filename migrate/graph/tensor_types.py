"""The types and shapes of a graph's tensors."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx

from migrate.graph.wiring import copy_of, remove_where

_SHAPE_VALUES = 64
"""A constant with more values than this is no shape, so inference needs only its type."""


class TensorType(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """A free size has its name, which may be empty. None where even the rank is unknown."""

    @classmethod
    def of(cls, value: onnx.ValueInfoProto) -> "TensorType":
        declared = value.type.tensor_type
        shape = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param for dim in declared.shape.dim)
        return cls(numpy_type(declared.elem_type), shape if declared.HasField("shape") else None)

    def size(self, start: int = 0) -> int | None:
        """The product of its dimensions from `start` on, if they are fixed."""
        fixed = [size for size in (self.shape or ())[start:] if isinstance(size, int)]
        return prod(fixed) if self.shape is not None and len(fixed) == len(self.shape[start:]) else None


def numpy_type(code: int) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def declaration(tensor: onnx.TensorProto) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims))


def inferred_types(model: onnx.ModelProto) -> dict[str, TensorType]:
    """Of those tensors outside any body for which ONNX can work them out from the inputs."""
    light = copy_of(model)
    large = [declaration(tensor) for tensor in light.graph.initializer if prod(tensor.dims) > _SHAPE_VALUES]
    remove_where(light.graph.initializer, {each.name for each in large})
    light.graph.input.extend(large)
    graph = onnx.shape_inference.infer_shapes(light, data_prop=True).graph
    values = (*map(declaration, graph.initializer), *graph.value_info, *graph.output, *graph.input)
    return {value.name: TensorType.of(value) for value in values if value.type.tensor_type.elem_type}
