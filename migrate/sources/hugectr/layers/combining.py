"""Element-wise arithmetic on several tensors, and reductions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from migrate.common.arrays import Array
from migrate.common.schema import Index
from migrate.sources.hugectr.layers.base import MANY, Layer, Shape, expect, register

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value


class Elementwise(Layer):
    bottom_counts: ClassVar[Sequence[int]] = range(2, MANY)
    ufunc: ClassVar[np.ufunc]
    onnx_op: ClassVar[str]

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect(len(set(shapes)) == 1, "its inputs must have the same shape")
        return shapes[:1]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [reduce(self.ufunc, inputs)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [reduce(lambda a, b: net.op(self.onnx_op, a, b), inputs)]


@register("Add")
class Add(Elementwise):
    """The sum of two or more tensors."""

    ufunc: ClassVar[np.ufunc] = np.add
    onnx_op: ClassVar[str] = "Add"


@register("Sub")
class Sub(Elementwise):
    """The first tensor minus the second."""

    bottom_counts: ClassVar[Sequence[int]] = (2,)
    ufunc: ClassVar[np.ufunc] = np.subtract
    onnx_op: ClassVar[str] = "Sub"


@register("ElementwiseMultiply", "DotProduct")
class ElementwiseMultiply(Elementwise):
    """The element-wise product of two or more tensors."""

    ufunc: ClassVar[np.ufunc] = np.multiply
    onnx_op: ClassVar[str] = "Mul"


class Reduction(Layer):
    axis: Index

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        (shape,) = shapes
        expect(self.axis > 0, "axis 0 collapses the batch, so it is tied to one batch size")
        expect(self.axis < len(shape), f"its input has no axis {self.axis}")
        return [(*shape[: self.axis], 1, *shape[self.axis + 1 :])]


@register("ReduceSum")
class ReduceSum(Reduction):
    """The sum over an axis. Axis 0, the batch, is refused."""

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [inputs[0].sum(axis=self.axis, keepdims=True)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.sum(inputs[0], self.axis, keep=True)]


@register("ReduceMean")
class ReduceMean(Reduction):
    """The mean over an axis. Axis 0, the batch, is refused."""

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [inputs[0].mean(axis=self.axis, keepdims=True)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.mean(inputs[0], self.axis)]
