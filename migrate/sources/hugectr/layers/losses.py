"""Losses. At inference each stands for the prediction that it was trained on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from migrate.common.arrays import Array
from migrate.sources.hugectr.layers.base import Layer, Shape, expect, register, show_shape

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value

from migrate.sources.hugectr.layers.activations import sigmoid
from migrate.sources.hugectr.layers.attention import softmax


class Loss(Layer):
    """Its bottoms are the logits and the label. Here its top holds the prediction."""

    bottom_counts: ClassVar[Sequence[int]] = (2,)
    logits: ClassVar[int | None] = None

    @property
    def data_bottoms(self) -> tuple[str, ...]:
        return self.bottom[:1]

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expected = (1, self.logits or shapes[0][-1])
        expect(shapes[0] == expected, f"it takes logits of shape {show_shape(expected)}")
        return shapes

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [sigmoid(inputs[0])]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.op("Sigmoid", inputs[0])]


@register("BinaryCrossEntropyLoss")
class BinaryCrossEntropyLoss(Loss):
    """Returns the sigmoid of its logit."""

    logits: ClassVar[int | None] = 1


@register("MultiCrossEntropyLoss")
class MultiCrossEntropyLoss(Loss):
    """Returns the sigmoid of each label's logit."""


@register("CrossEntropyLoss")
class CrossEntropyLoss(Loss):
    """Returns the softmax of its two logits, `[B, 2]`. Column 1 is the positive class."""

    logits: ClassVar[int | None] = 2

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [softmax(inputs[0])]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.op("Softmax", inputs[0], axis=1)]
