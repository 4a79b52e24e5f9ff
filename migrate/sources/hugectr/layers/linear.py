"""Fully connected layers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from migrate.common.arrays import Array
from migrate.common.schema import OneOrMany, Schema, Size
from migrate.sources.hugectr.layers.base import Facts, Layer, Shape, expect, expect_rank, register

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value


Activation = Literal["Relu", "None"]


class Stage(Schema):
    width: int
    relu: bool
    biased: bool = True


class FullyConnected(Layer):
    """A chain of products. Only the first bottom and the first top carry data."""

    ranks: ClassVar[tuple[int, ...]] = (2,)

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    @property
    def data_bottoms(self) -> tuple[str, ...]:
        return self.bottom[:1]

    @property
    def data_tops(self) -> tuple[str, ...]:
        return self.top[:1]

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect_rank(shapes, *self.ranks)
        return [(*shapes[0][:-1], self.stages()[-1].width)]

    def weight_shapes(self, shapes: list[Shape]) -> list[tuple[int, ...]]:
        widths = [shapes[0][-1], *(stage.width for stage in self.stages())]
        # A disabled bias is stored all the same.
        return [shape for inner, outer in pairwise(widths) for shape in ((inner, outer), (outer,))]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        (x,) = inputs
        for stage, weight, bias in zip(self.stages(), weights[::2], weights[1::2], strict=True):
            x = x @ weight + (bias if stage.biased else 0)
            x = np.maximum(x, 0) if stage.relu else x
        return [x]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        (x,) = inputs
        for stage, weight, bias in zip(self.stages(), weights[::2], weights[1::2], strict=True):
            x = net.linear(x, weight, bias if stage.biased else None)
            x = net.op("Relu", x) if stage.relu else x
        return [x]


class FcParam(Schema):
    num_output: Size


@register("InnerProduct")
class InnerProduct(FullyConnected):
    """`x @ W + b` over the last axis."""

    fc_param: FcParam
    ranks: ClassVar[tuple[int, ...]] = (2, 3, 4)

    def stages(self) -> list[Stage]:
        return [Stage(width=self.fc_param.num_output, relu=False)]


@register("FusedInnerProduct")
class FusedInnerProduct(FullyConnected):
    """`relu(x @ W + b)`, alone or as Head, Body or Tail. A Tail may leave out the ReLU."""

    fc_param: FcParam
    position: Literal["None", "Head", "Body", "Tail", "Isolated"] = Field(default="None", exclude=True)
    activation: Activation = "Relu"
    bottom_counts: ClassVar[Sequence[int]] = (1, 2, 4)
    top_counts: ClassVar[Sequence[int]] = (1, 4)

    def stages(self) -> list[Stage]:
        expect(
            self.activation == "Relu" or self.position == "Tail",
            f"HugeCTR allows activation None only at position Tail, and this is {self.position}",
        )
        return [Stage(width=self.fc_param.num_output, relu=self.activation == "Relu")]


class MlpParam(Schema):
    num_outputs: Annotated[OneOrMany[Size], Field(min_length=1, max_length=1000)]
    activation: Activation = "Relu"
    activations: OneOrMany[Activation] = ()
    use_bias: bool = True
    biases: OneOrMany[bool] = ()


@register("MLP")
class MLP(FullyConnected):
    """Several products, each with or without a bias and a ReLU."""

    mlp_param: MlpParam
    bottom_counts: ClassVar[Sequence[int]] = (1, 2)

    @property
    def facts(self) -> Facts:
        stages = self.stages()
        return {
            "num_outputs": self.mlp_param.num_outputs,
            "activations": ["Relu" if stage.relu else "None" for stage in stages],
            "biases": [stage.biased for stage in stages],
        }

    def stages(self) -> list[Stage]:
        param, count = self.mlp_param, len(self.mlp_param.num_outputs)
        activations = param.activations or (param.activation,) * count
        biases = param.biases or (param.use_bias,) * count
        expect(
            len(activations) == len(biases) == count,
            f"it has {count} num_outputs, {len(activations)} activations and {len(biases)} biases",
        )
        return [
            Stage(width=width, relu=activation == "Relu", biased=biased)
            for width, activation, biased in zip(param.num_outputs, activations, biases, strict=True)
        ]


@register("WeightMultiply", "Multiply")
class WeightMultiply(Layer):
    """Each input column scales a learned vector."""

    weight_dims: tuple[Size, Size]

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        columns, width = self.weight_dims
        expect(shapes[0][1:] == (columns,), f"weight_dims asks for an input of {columns} columns")
        return [(shapes[0][0], columns * width)]

    def weight_shapes(self, shapes: list[Shape]) -> list[tuple[int, ...]]:
        return [self.weight_dims]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [np.einsum("rs,se->rse", inputs[0], weights[0]).reshape(len(inputs[0]), -1)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        scaled = net.op("Mul", net.reshape(inputs[0], self.weight_dims[0], 1), weights[0])
        return [net.reshape(scaled, prod(self.weight_dims))]
