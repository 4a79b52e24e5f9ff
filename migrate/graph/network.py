"""An ONNX graph under construction, with the precision rules for matrix products."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, Protocol

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from migrate.common.arrays import Array
from migrate.graph.bounds import Bounds, result_bounds

OPSET = 17
BATCH = "batch"
_FLOAT16_MAX = 65504
_HEADROOM = 2
"""Bounds are for exact arithmetic on the source's values. This covers the rounding of rows, operands and sums."""
_LEAST_UNSCALED = 2**-7
"""An operand that never reaches this is scaled up, since float16 loses digits below 6e-5."""
_UNIT = Bounds.within(1)

Value = Any
"""A tensor of onnx-graphsurgeon, which has no type annotations."""


class Network:
    def __init__(self, *, half: bool, opset: int = OPSET, rows: str | None = BATCH) -> None:
        self.graph = gs.Graph(opset=opset, name="hugectr")
        self.rows = rows
        """The name of the first dimension of every lookup's keys, where they all have the same."""
        self.external: list[onnx.TensorProto] = []
        self.scope = ""
        """The layer or step that the new nodes are named after."""
        self._half = half
        self._serial = count()
        self._raw: set[int] = set()
        self._bounds: dict[int, Bounds] = {}

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node with one output. NumPy values and Python floats become constants."""
        name = self._name(op_type)
        output = gs.Variable(f"{name}:0")
        tensors = [value if isinstance(value, gs.Tensor) else self._constant(value) for value in inputs]
        self.graph.nodes.append(gs.Node(op_type, name, attributes, tensors, [output]))
        if op_type not in ("Log", "MatMul") and any(id(tensor) in self._raw for tensor in tensors):
            self.mark_raw(output)
        return self.bound(output, lambda: result_bounds(op_type, list(map(self._bounds_of, tensors)), attributes))

    def bound(self, value: Value, find: Callable[[], Bounds]) -> Value:
        """Say what range `value` stays in. Only float16 products need that, so `find` isn't called without them."""
        if self._half:
            self._bounds[id(value)] = find()
        return value

    def mark_raw(self, value: Value) -> None:
        """Say that `value` holds request values, of any magnitude. Products that read it stay float32."""
        self._raw.add(id(value))

    def from_file(self, location: str, dtype: type, shape: Sequence[int]) -> Value:
        """A constant whose bytes are a whole file beside the model."""
        tensor = onnx.TensorProto(name=self._name("data"), dims=shape, data_type=_onnx_type(dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        length = int(np.prod(shape)) * np.dtype(dtype).itemsize
        for key, value in (("location", location), ("offset", "0"), ("length", str(length))):
            tensor.external_data.add(key=key, value=value)
        self.external.append(tensor)
        return gs.Variable(tensor.name)

    def cast(self, x: Value, dtype: type) -> Value:
        return self.op("Cast", x, to=_onnx_type(dtype))

    def reshape(self, x: Value, *dims: int) -> Value:
        """Reshape to [-1, *dims]."""
        return self.op("Reshape", x, integers(-1, *dims))

    def slice(self, x: Value, start: int, stop: int, axis: int) -> Value:
        return self.op("Slice", x, integers(start), integers(stop), integers(axis))

    def unsqueeze(self, x: Value, axis: int) -> Value:
        return self.op("Unsqueeze", x, integers(axis))

    def take(self, x: Value, indices: Sequence[int], axis: int) -> Value:
        return self.op("Gather", x, integers(*indices), axis=axis)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def sum(self, x: Value, axis: int, *, keep: bool = False) -> Value:
        return self.op("ReduceSum", x, integers(axis), keepdims=int(keep))

    def mean(self, x: Value, axis: int) -> Value:
        return self.op("ReduceMean", x, axes=[axis], keepdims=1)

    def max(self, x: Value, axis: int, *, keep: bool = False) -> Value:
        if self.graph.opset < 18:
            return self.op("ReduceMax", x, axes=[axis], keepdims=int(keep))
        return self.op("ReduceMax", x, integers(axis), keepdims=int(keep))

    def linear(self, x: Value, weight: Array, bias: Array | None = None) -> Value:
        """x @ weight + bias."""
        product = self._half_linear(x, weight) if self._takes_half(len(weight), x) else self.op("MatMul", x, weight)
        self.bound(product, lambda: self._bounds_of(x).weighted(weight))
        return product if bias is None else self.op("Add", product, bias)

    def matmul(self, a: Value, b: Value, inner: int) -> Value:
        """a @ b for two activations, which share a dimension of size `inner`."""
        left, right = self._bounds_of(a), self._bounds_of(b)
        sums = left.times(right).summed(inner)
        if not self._takes_half(inner, a, b):
            product = self.op("MatMul", a, b)
        elif _fit_half(left, right, sums):
            product = self._half_product(self.cast(a, np.float16), self.cast(b, np.float16))
        else:
            (unit_a, a_scale), (unit_b, b_scale) = self._unit_half(a, axis=-1), self._unit_half(b, axis=-2)
            product = self.op("Mul", self.op("Mul", self._half_product(unit_a, unit_b), a_scale), b_scale)
        return self.bound(product, lambda: sums)

    def _takes_half(self, inner: int, *operands: Value) -> bool:
        return self._half and inner < _FLOAT16_MAX and not any(id(x) in self._raw for x in operands)

    def _half_linear(self, x: Value, weight: Array) -> Value:
        """Each operand is scaled only if float16 might overflow otherwise."""
        own, weights = self._bounds_of(x), Bounds.of(weight)
        if _fit_half(own, weights, own.weighted(weight)):
            return self._half_product(self.cast(x, np.float16), weight.astype(np.float16))
        unit_x, x_scale = self._unit_half(x, axis=-1)
        if _fit_half(_UNIT, weights, _UNIT.weighted(weight)):
            return self.op("Mul", self._half_product(unit_x, weight.astype(np.float16)), x_scale)
        scale = np.maximum(np.abs(weight).max(axis=0), np.finfo(np.float32).tiny)
        product = self._half_product(unit_x, (weight / scale).astype(np.float16))
        return self.op("Mul", self.op("Mul", product, scale), x_scale)

    def _half_product(self, a: Value, b: Value) -> Value:
        return self.cast(self.op("MatMul", a, b), np.float32)

    def _unit_half(self, x: Value, axis: int) -> tuple[Value, Value]:
        # With both operands within [-1, 1], a float16 product can't overflow, whatever a request holds.
        scale = self.op("Max", self.max(self.op("Abs", x), axis, keep=True), 1e-30)
        return self.cast(self.op("Div", x, scale), np.float16), scale

    def _bounds_of(self, value: Value) -> Bounds:
        return Bounds.of(value.values) if isinstance(value, gs.Constant) else self._bounds.get(id(value), Bounds())

    def _constant(self, value: Any) -> Value:
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        return gs.Constant(self._name("constant"), array)

    def _name(self, kind: str) -> str:
        return f"/{self.scope}/{kind}_{next(self._serial)}"


def _fit_half(a: Bounds, b: Bounds, sums: Bounds) -> bool:
    large, small = max(a.magnitude, b.magnitude, sums.magnitude), min(a.magnitude, b.magnitude)
    return _HEADROOM * large <= _FLOAT16_MAX and small >= _LEAST_UNSCALED


def integers(*values: int) -> Array:
    return np.array(values, dtype=np.int64)


def _onnx_type(dtype: type) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class LookupBuilder(Protocol):
    def vectors(self, net: Network, keys: Value, columns: int | None, table: int, width: int) -> Value:
        """Keys [B, columns] to vectors [B, columns, width], with the table's default for a key that isn't stored."""
