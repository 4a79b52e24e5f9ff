"""Layers that transform each element by itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from migrate.common.arrays import Array
from migrate.common.schema import Real, Schema
from migrate.sources.hugectr.layers.base import Layer, Shape, register

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value


def sigmoid(x: Array) -> Array:
    result: Array = np.exp(-np.logaddexp(0, -x))
    return result


@register("ReLU")
class ReLU(Layer):
    """`max(x, 0)`."""

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [np.maximum(inputs[0], 0)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.op("Relu", inputs[0])]


@register("Sigmoid")
class Sigmoid(Layer):
    """`1 / (1 + exp(-x))`."""

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [sigmoid(inputs[0])]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.op("Sigmoid", inputs[0])]


class EluParam(Schema):
    alpha: Real = 1.0


@register("ELU")
class ELU(Layer):
    """`alpha * (exp(x) - 1)` below zero, else `x`."""

    elu_param: EluParam = Field(default_factory=EluParam)

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        (x,) = inputs
        return [np.where(x < 0, self.elu_param.alpha * np.expm1(np.minimum(x, 0)), x)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.op("Elu", inputs[0], alpha=self.elu_param.alpha)]


@register("Dropout", "Cast")
class Identity(Layer):
    """No effect at inference."""

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return inputs

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return inputs
