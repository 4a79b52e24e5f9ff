"""Softmax, masks and the generations of attention."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from math import sqrt
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from migrate.common.arrays import Array
from migrate.common.schema import Real, Size
from migrate.sources.hugectr.layers.base import (
    Facts,
    Layer,
    LayerError,
    Shape,
    expect,
    expect_rank,
    register,
    show_shape,
)

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value


_MASK_PENALTY = 10_000.0


def softmax(x: Array, guard: float = 0.0) -> Array:
    exponentials = np.exp(x - x.max(axis=-1, keepdims=True))
    result: Array = exponentials / (exponentials.sum(axis=-1, keepdims=True) + guard)
    return result


def _masked_softmax(x: Array, mask: Array) -> Array:
    return softmax(x - _MASK_PENALTY * (1 - mask), guard=1e-6)


def _export_masked_softmax(net: Network, x: Value, mask: Value) -> Value:
    # Measured from the row's largest entry, the penalty on a fully masked row is zero. Subtracting
    # 10,000 there would round the scores to three decimals in float32.
    below_largest = net.op("Sub", mask, net.op("ReduceMax", mask, axes=[3], keepdims=1))
    return net.op("Softmax", net.op("Add", x, net.op("Mul", below_largest, _MASK_PENALTY)), axis=3)


def _expect_mask(mask: Shape, scores: Shape) -> None:
    rows, _, queries, keys = scores
    expected = (rows, 1, queries, keys)
    expect(mask in (expected, (rows, 1, 1, keys)), f"its mask should be {show_shape(expected)}")


@register("Softmax")
class Softmax(Layer):
    """Over the last axis. With a mask as second bottom, the scores are first scaled by `factor`."""

    factor: Real = 1.0
    bottom_counts: ClassVar[Sequence[int]] = (1, 2)

    @property
    def facts(self) -> Facts:
        return super().facts if len(self.bottom) == 2 else {}

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        if len(shapes) == 2:
            expect_rank(shapes, 4)
            _expect_mask(shapes[1], shapes[0])
        return shapes[:1]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [softmax(inputs[0]) if len(inputs) == 1 else _masked_softmax(inputs[0] * self.factor, inputs[1])]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        if len(inputs) == 1:
            return [net.op("Softmax", inputs[0], axis=len(shapes[0]) - 1)]
        return [_export_masked_softmax(net, net.op("Mul", inputs[0], self.factor), inputs[1])]


@register("SequenceMask")
class SequenceMask(Layer):
    """Ones within one length or two, which are truncated to whole numbers."""

    max_sequence_len: Size | None = None
    max_sequence_len_from: Size | None = None
    max_sequence_len_to: Size | None = None
    bottom_counts: ClassVar[Sequence[int]] = (1, 2)

    @property
    def _sizes(self) -> tuple[int, int]:
        if len(self.bottom) == 1 and self.max_sequence_len:
            return 1, self.max_sequence_len
        if len(self.bottom) == 2 and self.max_sequence_len_from and self.max_sequence_len_to:
            return self.max_sequence_len_from, self.max_sequence_len_to
        raise LayerError("it takes one bottom with max_sequence_len, or two with max_sequence_len_from and _to")

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect(all(shape == (shapes[0][0], 1) for shape in shapes), "each length should be [B, 1]")
        return [(shapes[0][0], 1, *self._sizes)]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        queries, keys = np.indices(self._sizes)
        lengths = [np.trunc(length).reshape(-1, 1, 1, 1) for length in inputs]
        inside = keys < lengths[-1]
        if len(lengths) == 2:
            inside &= queries < lengths[0]
        return [inside.astype(np.float64)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        queries, keys = self._sizes
        counts = [
            np.arange(1.0, queries + 1).reshape(1, 1, -1, 1),
            np.arange(1.0, keys + 1).reshape(1, 1, 1, -1),
        ]
        masks = [
            net.cast(net.op("LessOrEqual", count, net.reshape(length, 1, 1, 1)), np.float32)
            for count, length in zip(counts[-len(inputs) :], inputs, strict=True)
        ]
        return [reduce(lambda a, b: net.op("Mul", a, b), masks)]


@register("MultiHeadAttention")
class MultiHeadAttention(Layer):
    """Every generation: scores alone (v3.7), scores and values in steps (v4.3), and fused (23.09)."""

    num_attention_heads: Size = 1
    transpose_b: bool | None = None
    bottom_counts: ClassVar[Sequence[int]] = (2, 3, 4)
    top_counts: ClassVar[Sequence[int]] = (1, 2)

    @property
    def facts(self) -> Facts:
        return {"num_attention_heads": self.num_attention_heads} | (
            {"transpose_b": self.transpose_b} if len(self.bottom) == 2 else {}
        )

    @property
    def _form(self) -> Literal["unscaled scores", "scores", "weighted values", "scores and values", "fused"]:
        if len(self.top) == 2:
            expect(len(self.bottom) == 3, "with two tops it takes three bottoms")
            return "scores and values"
        if len(self.bottom) > 2:
            return "fused"
        if self.transpose_b is None:
            return "unscaled scores"
        return "scores" if self.transpose_b else "weighted values"

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        form = self._form
        ranks = {"unscaled scores": (3, 4), "scores": (4,), "weighted values": (4,)}.get(form, (3,))
        expect_rank(shapes[:3], *ranks)
        first, second, *values = (self._split_shape(shape) for shape in shapes[:3])
        if form == "weighted values":
            expect((*first[:2], first[3]) == second[:3], "it takes scores [B, h, S, T] and values [B, h, T, d]")
            return [_merged_shape((*first[:3], second[3]))]
        expect(
            first[:2] == second[:2] and first[3] == second[3] and values in ([], [second]),
            "its queries, keys and values don't fit one another",
        )
        scores = (*first[:3], second[2])
        if len(shapes) == 4:
            _expect_mask(shapes[3], scores)
        return [_merged_shape(first)] if form == "fused" else [scores, *values]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        form = self._form
        first, second, *values = (self._split(x) for x in inputs[:3])
        if form == "weighted values":
            return [_merge(first @ second)]
        scores = np.einsum("bhqd,bhkd->bhqk", first, second)
        if form != "unscaled scores":
            scores /= sqrt(first.shape[3])
        if form != "fused":
            return [scores, *values]
        attention = _masked_softmax(scores, inputs[3]) if len(inputs) == 4 else softmax(scores)
        return [_merge(attention @ values[0])]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        form = self._form
        first, second, *values = map(partial(self._export_split, net), inputs[:3], shapes[:3])
        keys, depth = self._split_shape(shapes[1])[2:]
        if form == "weighted values":
            attention, values = first, [second]
        else:
            scores = net.matmul(first, net.op("Transpose", second, perm=[0, 1, 3, 2]), depth)
            if form != "unscaled scores":
                scores = net.op("Mul", scores, 1 / sqrt(depth))
            if form != "fused":
                return [scores, *values]
            masked = len(inputs) == 4
            attention = _export_masked_softmax(net, scores, inputs[3]) if masked else net.op("Softmax", scores, axis=3)
        weighted = net.op("Transpose", net.matmul(attention, values[0], keys), perm=[0, 2, 1, 3])
        return [net.reshape(weighted, *self.output_shapes(shapes)[0][1:])]

    def _split_shape(self, shape: Shape) -> Shape:
        if len(shape) == 4:
            return shape
        (rows, length, width), heads = shape, self.num_attention_heads
        expect(width % heads == 0, f"a width of {width} can't be split over {heads} heads")
        return (rows, heads, length, width // heads)

    def _split(self, x: Array) -> Array:
        return x if x.ndim == 4 else np.stack(np.split(x, self.num_attention_heads, axis=2), axis=1)

    def _export_split(self, net: Network, x: Value, shape: Shape) -> Value:
        if len(shape) == 4:
            return x
        _, heads, length, depth = self._split_shape(shape)
        return net.op("Transpose", net.reshape(x, length, heads, depth), perm=[0, 2, 1, 3])


def _merged_shape(shape: Shape) -> Shape:
    rows, heads, length, depth = shape
    return (rows, length, heads * depth)


def _merge(x: Array) -> Array:
    return np.concatenate([x[:, head] for head in range(x.shape[1])], axis=2)
