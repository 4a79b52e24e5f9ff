"""Layers that multiply features by one another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from migrate.common.arrays import Array
from migrate.common.schema import Index, Schema, Size
from migrate.sources.hugectr.layers.base import Layer, Shape, expect, expect_rank, register

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value


@register("Interaction")
class Interaction(Layer):
    """DLRM's dot products of all pairs, after the dense vector and before one zero column."""

    bottom_counts: ClassVar[Sequence[int]] = (2,)
    top_counts: ClassVar[Sequence[int]] = (1, 2)

    @property
    def data_tops(self) -> tuple[str, ...]:
        return self.top[:1]

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        dense, embedded = shapes
        expect(
            len(embedded) == 3 and dense == (embedded[0], embedded[2]),
            "it takes [B, E] and [B, slots, E], with the same E",
        )
        rows, slots, width = embedded
        return [(rows, width + slots * (slots + 1) // 2 + 1)]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        dense, embedded = inputs
        features = np.concatenate([dense[:, None], embedded], axis=1)
        dots = features @ features.transpose(0, 2, 1)
        pairs = [dots[:, i, :i] for i in range(1, features.shape[1])]
        return [np.concatenate([dense, *pairs, np.zeros((len(dense), 1))], axis=1)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        dense, embedded = inputs
        _, slots, width = shapes[1]
        count = slots + 1
        features = net.concat([net.reshape(dense, 1, width), embedded], axis=1)
        dots = net.matmul(features, net.op("Transpose", features, perm=[0, 2, 1]), width)
        below_diagonal = [i * count + j for i in range(count) for j in range(i)]
        pairs = net.take(net.reshape(dots, count * count), below_diagonal, axis=1)
        zero = net.op("Mul", net.slice(pairs, 0, 1, axis=1), 0.0)
        return [net.concat([dense, pairs, zero], axis=1)]


class CrossParam(Schema):
    num_layers: Annotated[Size, Field(le=1000)]
    projection_dim: Index | None = None


@register("MultiCross")
class MultiCross(Layer):
    """DCN's cross layers, or DCNv2's low-rank ones when `projection_dim` is above 0."""

    mc_param: CrossParam

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect_rank(shapes, 2)
        return shapes

    def weight_shapes(self, shapes: list[Shape]) -> list[tuple[int, ...]]:
        width, rank = shapes[0][1], self.mc_param.projection_dim
        factors: list[tuple[int, ...]] = [(width, rank), (rank, width)] if rank else [(width, 1)]
        return [*factors, (width,)] * self.mc_param.num_layers

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        x = first = inputs[0]
        for *factors, bias in self._stages(weights):
            if self.mc_param.projection_dim:
                x = first * (x @ factors[0] @ factors[1] + bias) + x
            else:
                x = first * (x @ factors[0]) + x + bias
        return [x]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        x = first = inputs[0]
        for *factors, bias in self._stages(weights):
            projected = net.linear(x, factors[0])
            if self.mc_param.projection_dim:
                step = net.op("Mul", first, net.linear(projected, factors[1], bias))
            else:
                step = net.op("Add", net.op("Mul", first, projected), bias)
            x = net.op("Add", step, x)
        return [x]

    def _stages(self, weights: list[Array]) -> list[list[Array]]:
        step = len(weights) // self.mc_param.num_layers
        return [weights[start : start + step] for start in range(0, len(weights), step)]


@register("FmOrder2")
class FmOrder2(Layer):
    """A factorization machine's second-order term."""

    out_dim: Size

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect_rank(shapes, 2)
        expect(shapes[0][1] % self.out_dim == 0, f"its input is not a multiple of out_dim {self.out_dim} wide")
        return [(shapes[0][0], self.out_dim)]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        x = inputs[0].reshape(len(inputs[0]), -1, self.out_dim)
        return [0.5 * (x.sum(axis=1) ** 2 - (x**2).sum(axis=1))]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        x = net.reshape(inputs[0], shapes[0][1] // self.out_dim, self.out_dim)
        total, squares = net.sum(x, 1), net.sum(net.op("Mul", x, x), 1)
        return [net.op("Mul", net.op("Sub", net.op("Mul", total, total), squares), 0.5)]


@register("MatrixMultiply")
class MatrixMultiply(Layer):
    """A product over the last two axes. A 2-D first input is refused: it sums over a fixed batch."""

    bottom_counts: ClassVar[Sequence[int]] = (2,)

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        a, b = shapes
        expect(len(a) > 2, "a 2-D product sums over the rows of a batch, so it is tied to one batch size")
        expect_rank(shapes, 3, 4)
        expect(a[:-2] == b[:-2] and a[-1] == b[-2], "it takes [..., m, n] and [..., n, k]")
        return [(*a[:-1], b[-1])]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [inputs[0] @ inputs[1]]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.matmul(inputs[0], inputs[1], shapes[0][-1])]
