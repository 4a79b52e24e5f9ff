"""Layers that only move values."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from migrate.common.arrays import Array
from migrate.common.schema import Index, Integer, OneOrMany, Real, Schema
from migrate.sources.hugectr.layers.base import MANY, Facts, Layer, LayerError, Shape, expect, expect_rank, register

if TYPE_CHECKING:
    from migrate.graph.network import Network, Value


_NOT_SAVED = "Pass the training script with --train-script, or add {keys} to this layer in the graph"


@register("Concat")
class Concat(Layer):
    """Joins 2-D tensors by columns, whatever `axis` says, and 3-D ones on axis 1 or 2."""

    axis: Integer = 1
    bottom_counts: ClassVar[Sequence[int]] = range(1, MANY)

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect_rank(shapes, 2, 3)
        axis, first = self._axis(len(shapes[0])), shapes[0]
        expect(axis in (1, 2), f"axis must be 1 or 2, not {axis}")
        others = {shape[:axis] + shape[axis + 1 :] for shape in shapes}
        expect(len(others) == 1, f"its inputs may differ only on axis {axis}")
        return [(*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [np.concatenate(inputs, axis=self._axis(inputs[0].ndim))]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.concat(inputs, self._axis(len(shapes[0])))]

    def _axis(self, rank: int) -> int:
        return 1 if rank == 2 else self.axis

    @classmethod
    def caveat(cls, uses: list[list[Shape]]) -> str | None:
        if len({tuple(shapes) for shapes in uses if len(shapes[0]) == 3}) < 2:
            return None
        return (
            "HugeCTR's 3-D Concat layers share one table of sizes, so several with different sizes, as here, "
            "may not have trained as plain concatenation. Compare with recorded predictions (verify --expected)."
        )


@register("Slice")
class Slice(Layer):
    """Ranges of the last axis, taken literally, also in the Slices that HugeCTR adds by itself."""

    ranges: tuple[tuple[Index, Index], ...]
    top_counts: ClassVar[Sequence[int]] = range(1, MANY)

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect(len(self.ranges) == len(self.top), f"it has {len(self.ranges)} ranges for {len(self.top)} tops")
        for start, stop in self.ranges:
            expect(start < stop <= shapes[0][-1], f"the range [{start}, {stop}] is not within its input")
        return [(*shapes[0][:-1], stop - start) for start, stop in self.ranges]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [inputs[0][..., start:stop] for start, stop in self.ranges]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        (x,), (shape,) = inputs, shapes
        return [
            x if stop - start == shape[-1] else net.slice(x, start, stop, len(shape) - 1) for start, stop in self.ranges
        ]


@register("Reshape")
class Reshape(Layer):
    """By `leading_dim` and `time_step`, `selected` slots or `shape`. Rows that span samples are refused."""

    leading_dim: Index | None = None
    time_step: Index = 0
    selected: OneOrMany[Index] | None = None
    shape: tuple[Integer, ...] | None = None

    @property
    def facts(self) -> Facts:
        known = self.selected is None and (self.leading_dim or self.shape)
        shape = (-1, *self._dims(())) if known and self.leading_dim else self.shape
        return {"selected": self.selected} | ({"shape": shape} if known else {})

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        picked = self._picked(shapes[0])
        dims, floats = self._dims(picked), prod(picked)
        expect(
            floats % prod(dims) == 0,
            f"a sample's {floats} values don't fill whole rows of {list(dims)}, so rows would span samples",
        )
        return [(floats // prod(dims), *dims)]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        x = inputs[0][:, self.selected] if self.selected else inputs[0]
        return [x.reshape(-1, *self._dims(x.shape))]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        x = net.take(inputs[0], self.selected, axis=1) if self.selected else inputs[0]
        return [net.reshape(x, *self._dims(self._picked(shapes[0])))]

    def _picked(self, shape: Shape) -> Shape:
        if not self.selected:
            return shape
        expect_rank([shape], 3)
        expect(max(self.selected) < shape[1], f"its input has no slot {max(self.selected)}")
        return (shape[0], len(self.selected), shape[2])

    def _dims(self, shape: Shape) -> Shape:
        if self.selected is None and self.leading_dim:
            return (self.time_step, self.leading_dim) if self.time_step else (self.leading_dim,)
        if self.selected is None and self.shape is not None:
            expect(
                2 <= len(self.shape) <= 6 and self.shape[0] == -1 and min(self.shape[1:]) > 0,
                f"shape {list(self.shape)} must be -1 and then sizes; a fixed first entry ties it to one batch size",
            )
            return self.shape[1:]
        expect(
            self.selected is not None or self.leading_dim is None,
            "it was built with shape=, which HugeCTR doesn't save. " + _NOT_SAVED.format(keys='"shape": [-1, ...]'),
        )
        return (prod(shape[1:]),)


@register("Select")
class Select(Layer):
    """Takes `index` along `dim`. HugeCTR saves neither, so they come from the training script."""

    dim: Index | None = None
    index: OneOrMany[Index] = ()

    @property
    def _axis(self) -> int:
        if self.dim is None or not self.index:
            raise LayerError("HugeCTR doesn't save its parameters. " + _NOT_SAVED.format(keys='"dim" and "index"'))
        return self.dim

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        (shape,), axis = shapes, self._axis
        expect(axis > 0, "dim 0 picks fixed rows of a batch")
        expect(axis < len(shape) and max(self.index) < shape[axis], "dim or index lies outside its input")
        return [(*shape[:axis], len(self.index), *shape[axis + 1 :])]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [np.take(inputs[0], self.index, axis=self._axis)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.take(inputs[0], self.index, self._axis)]

    @classmethod
    def caveat(cls, uses: list[list[Shape]]) -> str | None:
        return (
            "HugeCTR runs Select with its float16 kernel in float32 models too, so unless this model used mixed "
            "precision it may not have trained as written. Compare with recorded predictions (verify --expected)."
        )


class ScaleParam(Schema):
    axis: Annotated[Index, Field(le=1)]
    factor: Annotated[Real, Field(ge=1)]


@register("Scale")
class Scale(Layer):
    """Repeats each element (axis 0) or each row (axis 1) `factor` times."""

    scale_param: ScaleParam

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        expect_rank(shapes, 2)
        (rows, width), times = shapes[0], int(self.scale_param.factor)
        return [(rows * times, width) if self.scale_param.axis else (rows, width * times)]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        return [np.repeat(inputs[0], int(self.scale_param.factor), axis=1 - self.scale_param.axis)]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        width, times = shapes[0][1], int(self.scale_param.factor)
        dims, repeats = ((1, width), [1, times, 1]) if self.scale_param.axis else ((width, 1), [1, 1, times])
        repeated = net.op("Expand", net.reshape(inputs[0], *dims), np.array(repeats, np.int64))
        return [net.reshape(repeated, self.output_shapes(shapes)[0][1])]


class JoinedSlots(Layer):
    bottom_counts: ClassVar[Sequence[int]] = range(1, MANY)

    def joined(self, shapes: list[Shape]) -> Shape:
        expect_rank(shapes, 3)
        expect(len({shape[:2] for shape in shapes}) == 1, "its inputs must have the same number of slots")
        return (*shapes[0][:2], sum(shape[2] for shape in shapes))


@register("FusedReshapeConcat")
class FusedReshapeConcat(JoinedSlots):
    """Joins embeddings, then returns all slots but the last as rows, and the last slot."""

    top_counts: ClassVar[Sequence[int]] = (2,)

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        rows, slots, width = self.joined(shapes)
        expect(slots > 1, "it needs at least two slots")
        return [(rows * (slots - 1), width), (rows, width)]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        x = np.concatenate(inputs, axis=2)
        return [x[:, :-1].reshape(-1, x.shape[2]), x[:, -1]]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        _, slots, width = self.joined(shapes)
        x = net.concat(inputs, axis=2)
        return [
            net.reshape(net.slice(x, start, stop, axis=1), width) for start, stop in pairwise((0, slots - 1, slots))
        ]


@register("FusedReshapeConcatGeneral")
class FusedReshapeConcatGeneral(JoinedSlots):
    """Joins embeddings, and makes each slot a row."""

    def output_shapes(self, shapes: list[Shape]) -> list[Shape]:
        rows, slots, width = self.joined(shapes)
        return [(rows * slots, width)]

    def forward(self, inputs: list[Array], weights: list[Array]) -> list[Array]:
        x = np.concatenate(inputs, axis=2)
        return [x.reshape(-1, x.shape[2])]

    def export(self, net: Network, inputs: list[Value], shapes: list[Shape], weights: list[Array]) -> list[Value]:
        return [net.reshape(net.concat(inputs, axis=2), self.joined(shapes)[2])]
