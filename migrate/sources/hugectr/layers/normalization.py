"""Layers that centre and scale their input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import AliasChoices, Field

from migrate.common.arrays import Array
from migrate.common.schema import Real, Schema
from migrate.common.text import counted
from migrate.graph.bounds import Bounds
from migrate.sources.hugectr.layers.base import Layer, Shape, expect_rank, register

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value

from migrate.sources.hugectr.layers.activations import sigmoid

_NTP_ROUNDING = 5e-7
_NOTABLE_SHIFT = 1e-3


class NormParam(Schema):
    eps: Annotated[Real, Field(ge=0)] = 1e-5


@register("BatchNorm")
class BatchNorm(Layer):
    """Normalises with the running statistics of the `.ntp.json` file."""

    bn_param: NormParam = Field(default_factory=NormParam)
    uses_statistics: ClassVar[bool] = True

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect_rank(shapes, 2)
        return shapes

    def weight_shapes(self, shapes: list[Shape]) -> list[tuple[int, ...]]:
        return [shapes[0][-1:]] * 2

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        gamma, beta, mean, variance = weights
        return [gamma * (inputs[0] - mean) / np.sqrt(variance + self.bn_param.eps) + beta]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        gamma, beta, mean, variance = weights
        scale = gamma / np.sqrt(variance.astype(np.float64) + self.bn_param.eps)
        return [net.op("Add", net.op("Mul", net.op("Sub", inputs[0], mean), scale), beta)]

    def weights_caveat(self, weights: list[Array]) -> str | None:
        variance = weights[3]
        spread = variance + self.bn_param.eps
        shifts = 1 - np.sqrt(spread / (spread + _NTP_ROUNDING))
        if not (count := int((shifts > _NOTABLE_SHIFT).sum())):
            return None
        return (
            f"HugeCTR saves its statistics with six decimals, and the variance is as small as {variance.min():.6f} in "
            f"{counted(count, 'column')}. Those can be scaled about {shifts.max():.1%} differently than in training, "
            "which verify can't see. Compare with recorded predictions (verify --expected)."
        )


@register("LayerNorm")
class LayerNorm(Layer):
    """Normalises over the last axis."""

    ln_param: NormParam = Field(default_factory=NormParam)

    def weight_shapes(self, shapes: list[Shape]) -> list[tuple[int, ...]]:
        return [shapes[0][-1:]] * 2

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [weights[0] * _standardised(inputs[0], -1, self.ln_param.eps) + weights[1]]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        standard = _export_standardised(net, inputs[0], len(shapes[0]) - 1, self.ln_param.eps)
        # The squares of n standardised values add up to n at most.
        net.bound(standard, lambda: Bounds.within(shapes[0][-1] ** 0.5))
        return [net.op("Add", net.op("Mul", standard, weights[0]), weights[1])]


class DiceParam(NormParam):
    alpha: Real = Field(default=1.0, validation_alias=AliasChoices("alpha", "elu_alpha"))


@register("PReLU_Dice")
class Dice(Layer):
    """DIN's activation. It uses the current batch's statistics, so dynamic batching is turned off."""

    prelu_dice_param: DiceParam = Field(default_factory=DiceParam)
    mixes_samples: ClassVar[bool] = True

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect_rank(shapes, 2)
        return shapes

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        (x,) = inputs
        gate = sigmoid(_standardised(x, 0, self.prelu_dice_param.eps))
        return [gate * x + (1 - gate) * self.prelu_dice_param.alpha * x]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        (x,), alpha = inputs, self.prelu_dice_param.alpha
        gate = net.op("Sigmoid", _export_standardised(net, x, 0, self.prelu_dice_param.eps))
        return [net.op("Mul", x, net.op("Add", net.op("Mul", gate, 1 - alpha), alpha))]

    @classmethod
    def caveat(cls, uses: list[list[Shape]]) -> str | None:
        return (
            "PReLU_Dice normalises over the batch, so a row's score depends on the other rows of its request. "
            "Dynamic batching is off, so that it never depends on another client's request."
        )


def _standardised(x: Array, axis: int, eps: float) -> Array:
    result: Array = (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)
    return result


def _export_standardised(net: Network, x: Value, axis: int, eps: float) -> Value:
    # Shifting by the first entry keeps equal entries exactly at zero, where a tiny eps would
    # otherwise magnify the rounding of their mean.
    shifted = net.op("Sub", x, net.slice(x, 0, 1, axis))
    centred = net.op("Sub", shifted, net.mean(shifted, axis))
    variance = net.mean(net.op("Mul", centred, centred), axis)
    return net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, eps)))
