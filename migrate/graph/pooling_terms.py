"""Follows lookups' vectors through a graph, for as long as each vector stays a sum of some of a sample's rows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, NamedTuple

import numpy as np
import onnx

from migrate.common.arrays import Array
from migrate.graph.constants import initializers, small_value
from migrate.graph.plugin_nodes import PluginCall
from migrate.graph.tensor_types import TensorType
from migrate.graph.wiring import attribute, producers, reads, upstream
from migrate.tables.pooling import ALL_COLUMNS

_SELECTIONS = ("Slice", "Split", "Gather")


class Factor(NamedTuple):
    """A tensor with a value for each key, which multiplies its vector or says whether that counts."""

    tensor: str
    use: Literal["times", "if", "unless"]


class Divisors(NamedTuple):
    """A tensor that has `columns` values for each sample, or once for them all."""

    tensor: str
    columns: int


@dataclass(frozen=True)
class Term:
    """One of a sample's vectors: the sum of `size` columns of a lookup, each with its factors, and then divided."""

    call: PluginCall
    first: int
    size: int
    factors: tuple[Factor, ...] = ()
    mean: bool = False
    divisors: Divisors | None = None
    divisor: int = 0
    """Its place among a sample's `divisors`."""


class Vectors(NamedTuple):
    """A tensor of shape [samples, *terms.shape, width]."""

    terms: Array
    width: int
    whole: bool = False
    """Whether they are a lookup's own, all in their order, with nothing added up or divided."""
    ragged: bool = False
    """If so, its one term stands for each of any number of columns."""

    @property
    def rank(self) -> int:
        return self.terms.ndim + 2


class TermTracer:
    """Whatever it doesn't understand ends the trail, and is left to the graph."""

    def __init__(self, graph: onnx.GraphProto, types: Mapping[str, TensorType], lookups: Sequence[PluginCall]) -> None:
        self._graph, self._types, self._lookups = graph, types, lookups
        self._stored, self._made_by = initializers(graph), producers(graph)
        self._known: dict[str, Vectors] = {}
        self._rules: dict[str, Callable[[onnx.NodeProto], Sequence[Vectors]]] = {
            **dict.fromkeys(("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), self._reshape),
            **dict.fromkeys(("ReduceSum", "ReduceMean"), self._reduce),
            **{"Slice": self._slice, "Split": self._split, "Gather": self._gather, "Concat": self._concat},
            **{"Mul": self._mul, "Where": self._where, "Add": self._add, "Div": self._div},
        }

    def ends(self) -> dict[str, Vectors]:
        """The last tensors on the trails: all that the rest of the graph needs of these lookups."""
        for call in filter(self._is_traceable, self._lookups):
            columns = self._types[call.keys].size(1)
            terms = [Term(call, column, 1) for column in range(columns)] if columns else [Term(call, 0, ALL_COLUMNS)]
            self._known[call.vectors] = Vectors(np.array(terms), call.width, whole=True, ragged=not columns)
        needed, readers = {each.name for each in self._graph.output}, defaultdict(list)
        for node in self._graph.node:
            for name in set(reads(node)):
                readers[name].append(node.op_type)
        # Following two readers of the same vectors would fetch their rows twice.
        needed |= {name for name, ops in readers.items() if len(ops) > 1 and not set(ops) <= set(_SELECTIONS)}
        for node in self._graph.node:
            if traced := self._known.keys() & reads(node):
                rule = None if node.domain or traced & needed else self._rules.get(node.op_type)
                if rule and (results := rule(node)) and all(each.terms.size for each in results):
                    self._known.update(zip(node.output, results, strict=True))
                else:
                    needed |= traced
        return {name: vectors for name, vectors in self._known.items() if name in needed and not vectors.ragged}

    def _is_traceable(self, call: PluginCall) -> bool:
        return len(self._shape(call.keys) or ()) == 2 and self._is_early(call.keys)

    def _is_early(self, name: str) -> bool:
        """Whether it is known before any lookup."""
        return upstream(self._made_by, [name]).isdisjoint(call.vectors for call in self._lookups)

    def _shape(self, name: str) -> tuple[int | str, ...] | None:
        return self._types[name].shape if name in self._types else None

    def _fixed(self, node: onnx.NodeProto) -> Vectors | None:
        """Its first input, if that is traced and has a fixed number of vectors."""
        vectors = self._known.get(node.input[0])
        return None if vectors is None or vectors.ragged else vectors

    def _integers(self, node: onnx.NodeProto, place: int, default: list[int] | None = None) -> list[int] | None:
        if place >= len(node.input) or not node.input[place]:
            return default
        values = small_value(self._stored, node.input[place])
        return None if values is None else [int(value) for value in values.ravel()]

    def _reshape(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        if node.op_type in ("Identity", "Cast"):
            unchanged = attribute(node, "to", onnx.TensorProto.FLOAT) == onnx.TensorProto.FLOAT
            return [self._known[node.input[0]]] if unchanged else []
        vectors, shape = self._fixed(node), self._shape(node.output[0])
        if not vectors or not shape or len(shape) < 2 or shape[-1] != vectors.width:
            return []
        if self._types[node.output[0]].size(1) != vectors.terms.size * vectors.width:
            return []
        return [vectors._replace(terms=vectors.terms.reshape([int(size) for size in shape[1:-1]]))]

    def _slice(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        vectors, starts, stops = self._fixed(node), self._integers(node, 1), self._integers(node, 2)
        axes, steps = self._integers(node, 3), self._integers(node, 4, [1])
        if not (vectors and starts and stops and axes) or len(axes) != 1 or steps != [1]:
            return []
        if (axis := _inner_axis(vectors, axes[0])) is None:
            return []
        return [_taken(vectors, np.arange(vectors.terms.shape[axis])[starts[0] : stops[0]], axis)]

    def _split(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        vectors, sizes = self._fixed(node), self._integers(node, 1)
        if not (vectors and sizes) or (axis := _inner_axis(vectors, attribute(node, "axis", 0))) is None:
            return []
        parts = np.split(np.arange(vectors.terms.shape[axis]), np.cumsum(sizes)[:-1])
        return [_taken(vectors, part, axis) for part in parts]

    def _gather(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        vectors, places = self._fixed(node), small_value(self._stored, node.input[1])
        if not vectors or places is None or (axis := _inner_axis(vectors, attribute(node, "axis", 0))) is None:
            return []
        count = vectors.terms.shape[axis]
        return [_taken(vectors, places, axis)] if ((-count <= places) & (places < count)).all() else []

    def _concat(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        parts = [self._known[name] for name in node.input if name in self._known and not self._known[name].ragged]
        if len(parts) < len(node.input) or (axis := _inner_axis(parts[0], attribute(node, "axis"))) is None:
            return []
        return [Vectors(np.concatenate([part.terms for part in parts], axis), parts[0].width)]

    def _reduce(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        vectors, axes = self._known.get(node.input[0]), self._integers(node, 1, attribute(node, "axes"))
        if not (vectors and axes) or len(axes) != 1 or (axis := _inner_axis(vectors, axes[0])) is None:
            return []
        bags, mean = np.moveaxis(vectors.terms, axis, -1), node.op_type == "ReduceMean"
        sums = [_sum(bag, mean, vectors.ragged) for bag in bags.reshape(-1, bags.shape[-1])]
        if None in sums:
            return []
        terms = np.array(sums).reshape(bags.shape[:-1])
        return [Vectors(np.expand_dims(terms, axis) if attribute(node, "keepdims", 1) else terms, vectors.width)]

    def _operands(self, node: onnx.NodeProto) -> Sequence[str]:
        """Of a commutative node, the traced one first."""
        return node.input[:] if node.input[0] in self._known else node.input[::-1]

    def _mul(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        name, other = self._operands(node)
        return self._with_factor(name, Factor(other, "times"))

    def _where(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        condition, chosen, otherwise = node.input
        if self._is_zero(otherwise):
            return self._with_factor(chosen, Factor(condition, "if"))
        return self._with_factor(otherwise, Factor(condition, "unless")) if self._is_zero(chosen) else []

    def _add(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        """tf2onnx writes a Where as mask * vectors + (not mask) * 0."""
        name, other = self._operands(node)
        maker = self._made_by.get(other)
        if maker is None or maker.op_type != "Mul" or not self._is_for_each_key(self._known[name], other):
            return []
        zero, flags = maker.input[:] if self._is_zero(maker.input[0]) else maker.input[::-1]
        cast = self._made_by.get(flags)
        source = self._types.get(cast.input[0]) if cast is not None and cast.op_type == "Cast" else None
        return [self._known[name]] if self._is_zero(zero) and source and source.dtype == bool else []

    def _div(self, node: onnx.NodeProto) -> Sequence[Vectors]:
        vectors, name = self._fixed(node), node.input[1]
        if not vectors or (shape := self._shape(name)) is None or not self._is_early(name):
            return []
        rows, *sizes = (1,) * (vectors.rank - len(shape)) + shape
        if sizes not in ([1] * (vectors.rank - 1), [*vectors.terms.shape, 1]):
            return []
        if any(term.divisors or not self._has_rows_of(term, rows) for term in vectors.terms.flat):
            return []
        by = Divisors(name, prod(map(int, sizes)))
        terms = [replace(term, divisors=by, divisor=at % by.columns) for at, term in enumerate(vectors.terms.flat)]
        return [Vectors(np.array(terms).reshape(vectors.terms.shape), vectors.width)]

    def _with_factor(self, name: str, factor: Factor) -> Sequence[Vectors]:
        vectors = self._known.get(name)
        if not vectors or not self._is_for_each_key(vectors, factor.tensor):
            return []
        terms = [replace(term, factors=(*term.factors, factor)) for term in vectors.terms.flat]
        return [vectors._replace(terms=np.array(terms).reshape(vectors.terms.shape))]

    def _is_for_each_key(self, vectors: Vectors, name: str) -> bool:
        shape = self._shape(name)
        if not (vectors.whole and shape and len(shape) == vectors.rank and shape[-1] == 1 and self._is_early(name)):
            return False
        fits = isinstance(shape[1], str) if vectors.ragged else shape[1:-1] == vectors.terms.shape
        return fits and self._has_rows_of(vectors.terms.flat[0], shape[0])

    def _has_rows_of(self, term: Term, rows: int | str) -> bool:
        """False where one row of vectors would be spread over another tensor's many."""
        return rows == 1 or (self._shape(term.call.keys) or ())[0] != 1

    def _is_zero(self, name: str) -> bool:
        value = small_value(self._stored, name)
        return value is not None and value.size == 1 and value.ndim <= 2 and not value.any()


def _inner_axis(vectors: Vectors, axis: int) -> int | None:
    """A tensor's axis as one of its terms', unless it is that of the samples or of the values."""
    axis += vectors.rank if axis < 0 else 0
    return axis - 1 if 0 < axis < vectors.rank - 1 else None


def _taken(vectors: Vectors, places: Array, axis: int) -> Vectors:
    return Vectors(np.asarray(vectors.terms.take(places, axis)), vectors.width)


def _sum(terms: Array, mean: bool, ragged: bool) -> Term | None:
    """None unless they are single, neighbouring columns of one lookup."""
    first: Term = terms[0]
    if ragged:
        return replace(first, mean=mean)
    if len(terms) == 1:
        return first
    if any(term != Term(first.call, first.first + at, 1, first.factors) for at, term in enumerate(terms)):
        return None
    return replace(first, size=len(terms), mean=mean)
