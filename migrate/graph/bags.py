"""Replaces EmbeddingBag Loops, which TensorRT can't build, with a lookup of [bags, width] keys and a reduction."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from migrate.graph.bag_loops import BagLoop, find_bags
from migrate.graph.constants import initializers, small_value
from migrate.graph.edits import Edit
from migrate.graph.network import Value, integers
from migrate.graph.tensor_types import inferred_types, numpy_type
from migrate.graph.wiring import SHAPE_READERS, all_nodes, attribute, producers, upstream

_ELEMENTWISE = ("Abs", "Add", "Cast", "Clip", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub")
_ZERO = np.int64(0)


@dataclass(frozen=True)
class JaggedBag:
    """One whose lengths each request chooses."""

    bag: BagLoop
    lengths: str
    """The tensor of the rewritten graph that has them."""
    key_inputs: frozenset[str]
    """The inputs that its keys and weights come from."""
    bound_inputs: frozenset[str]


@dataclass(frozen=True)
class RewrittenBags:
    bags: list[BagLoop]
    jagged: list[JaggedBag]
    fault: str | None
    """The boolean tensor that says that a bag is too long or its offsets make no sense. Float outputs are then NaN."""


def rewrite_bags(model: onnx.ModelProto, max_bag_size: int) -> RewrittenBags:
    if not (bags := find_bags(model.graph)):
        return RewrittenBags([], [], None)
    rewriter = _Rewriter(model, max_bag_size)
    for bag in bags:
        rewriter.rewrite(bag)
    return RewrittenBags(bags, rewriter.jagged, rewriter.finish())


class _Rewriter:
    def __init__(self, model: onnx.ModelProto, max_bag_size: int) -> None:
        self.jagged: list[JaggedBag] = []
        self._graph, self._net, self._most = model.graph, Edit(model, "bags"), max_bag_size
        self._stored, self._made_by = initializers(model.graph), producers(model.graph)
        self._types, self._inputs = inferred_types(model), {each.name for each in model.graph.input}
        self._faults: list[Value] = []

    def rewrite(self, bag: BagLoop) -> None:
        net = self._net
        if (width := self._common_width(bag)) is not None:
            shape = net.concat([np.array([-1], np.int64), net.reshape(net.cast(net.tensor(width), np.int64))], 0)
            if (fixed := small_value(self._stored, width)) is not None:
                shape = np.array([-1, fixed.item()], np.int64)
            self._pool(bag, lambda name: net.op("Reshape", net.tensor(name), shape), None)
            return

        bounds, count = net.cast(net.tensor(bag.bounds), np.int64), self._count(bag)
        starts = net.op("Slice", bounds, integers(0), count)
        ends = net.op("Slice", bounds, integers(1), net.op("Add", count, integers(1)))
        lengths = net.op("Sub", ends, starts)
        longest = self._longest_fixed(bag)
        steps = np.arange(longest or self._most, dtype=np.int64)[None]
        present = net.op("Less", steps, net.unsqueeze(lengths, 1))
        places, sources = net.op("Add", net.unsqueeze(starts, 1), steps), set[str]()
        self._pool(bag, lambda name: self._take(name, places, sources), present)
        if longest is None:
            self._watch(bag, starts, ends, lengths)
            self.jagged.append(JaggedBag(bag, lengths.name, self._given(sources), self._given({bag.bounds})))

    def finish(self) -> str | None:
        net = self._net
        for node in self._graph.node:
            if node.op_type in SHAPE_READERS and self._is_piece(node.input[0]) and not attribute(node, "start"):
                size = self._size(node.input[0])
                net.replace(node.output[0], size if node.op_type == "Shape" else net.op("Squeeze", size))
        if not self._faults:
            net.apply()
            return None
        fault: str = net.op("Greater", net.count(net.concat(self._faults, 0)), 0.0).name
        net.apply(keep=[fault])
        self._poison_outputs(fault)
        return fault

    def _pool(self, bag: BagLoop, padded: Callable[[str], Value], present: Value | None) -> None:
        """`padded` lays a tensor with one value for each key out as [bags, width]."""
        net, keys = self._net, self._net.cast(padded(bag.keys), np.int64)
        if present is not None:
            keys = net.op("Where", present, keys, _ZERO)
        vectors = net.op("Gather", net.tensor(bag.table), keys, axis=0)
        if bag.weights and not self._is_ones(bag.weights):
            vectors = net.op("Mul", vectors, net.unsqueeze(padded(bag.weights), 2))
        if bag.padding is not None:
            from_start = net.op("Where", net.op("Less", keys, _ZERO), net.op("Add", keys, np.int64(bag.wrap)), keys)
            real = net.op("Not", net.op("Equal", from_start, np.int64(bag.padding)))
            present = real if present is None else net.op("And", present, real)
        pooled = self._reduce(bag, net.cast(vectors, np.float32), present)
        known = self._types.get(bag.table)
        net.replace(bag.pooled, pooled if bag.in_float32 or not known else net.cast(pooled, known.dtype.type))

    def _reduce(self, bag: BagLoop, vectors: Value, present: Value | None) -> Value:
        net = self._net
        if present is None:
            if bag.mode == "Mean":
                return net.op(
                    "Div", net.sum(vectors, 1), net.cast(net.take(net.op("Shape", vectors), [1], 0), np.float32)
                )
            return net.sum(vectors, 1) if bag.mode == "Sum" else net.max(vectors, 1)
        mask, counts = net.unsqueeze(present, 2), net.sum(net.cast(present, np.float32), 1, keep=True)
        if bag.mode == "Max":
            highest = net.max(net.op("Where", mask, vectors, np.finfo(np.float32).min), 1)
            return net.op("Where", net.op("Greater", counts, 0.0), highest, 0.0)
        total = net.sum(net.op("Where", mask, vectors, 0.0), 1)
        return total if bag.mode == "Sum" else net.op("Div", total, net.op("Max", counts, 1.0))

    def _watch(self, bag: BagLoop, starts: Value, ends: Value, lengths: Value) -> None:
        net, size = self._net, self._size(bag.keys)
        wrong = [
            net.op("Greater", lengths, np.int64(self._most)),
            net.op("Less", lengths, _ZERO),
            net.op("Less", starts, _ZERO),
            net.op("Greater", ends, size),
        ]
        self._faults.append(net.any_of(wrong))
        if bag.ends_with_keys:
            self._faults.append(net.op("Less", net.slice(ends, -1, 2**31 - 1, 0), size))

    def _poison_outputs(self, fault: str) -> None:
        """An engine can't raise an error, and a Relu or a Max could swallow a NaN put in any earlier."""
        graph = self._graph
        for number, output in enumerate(graph.output):
            if (dtype := numpy_type(output.type.tensor_type.elem_type)).kind != "f" or output.name in self._inputs:
                continue
            unguarded, nan = f"{fault}/output_{number}", f"{fault}/nan_{number}"
            for node in all_nodes(graph):
                for names in node.input, node.output:
                    names[:] = [unguarded if name == output.name else name for name in names]
            graph.initializer.append(onnx.numpy_helper.from_array(np.array(np.nan, dtype), nan))
            graph.node.append(onnx.helper.make_node("Where", [fault, nan, unguarded], [output.name]))

    def _common_width(self, bag: BagLoop) -> str | None:
        """The step of offsets that are Range(0, keys, step), as those of a [bags, width] input are."""
        joined = self._made_by.get(bag.bounds)
        steps = self._made_by.get(joined.input[0]) if joined and joined.op_type == "Concat" else None
        if not steps or steps.op_type != "Range" or self._given({bag.bounds}):
            return None
        return steps.input[2] if small_value(self._stored, steps.input[0]) == 0 else None

    def _longest_fixed(self, bag: BagLoop) -> int | None:
        """Where the export fixed the offsets and the number of keys."""
        bounds, joined = small_value(self._stored, bag.bounds), self._made_by.get(bag.bounds)
        if joined and joined.op_type == "Concat" and len(joined.input) == 2 and not self._given({bag.bounds}):
            starts, keys = small_value(self._stored, joined.input[0]), self._types.get(bag.keys)
            if starts is not None and keys and (total := keys.size()):
                bounds = np.append(starts, total)
        return None if bounds is None else int(np.diff(bounds).max(initial=1))

    def _count(self, bag: BagLoop) -> Value:
        return integers(bag.count) if isinstance(bag.count, int) else self._net.reshape(self._net.tensor(bag.count))

    def _take(self, name: str, places: Value, sources: set[str]) -> Value:
        """The values at these places of a list, with 0 for a place outside it.

        A piece that the request's own numbers cut from a longer list is read from that list, because TensorRT needs
        shapes that follow from those of the inputs.
        """
        net = self._net
        if self._is_piece(name):
            node = self._made_by[name]
            if node.op_type in ("Split", "Slice"):
                return self._take(node.input[0], net.op("Add", places, self._span(name)[0]), sources)
            inner = self._take(node.input[0], places, sources)
            settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            others = map(net.tensor, node.input[1:])
            return inner if node.op_type == "Reshape" else net.op(node.op_type, inner, *others, **settings)
        sources.add(name)
        values = net.tensor(name)
        size = net.op("Shape", values)
        inside = net.op("And", net.op("GreaterOrEqual", places, _ZERO), net.op("Less", places, size))
        return net.op("Gather", net.op("Pad", values, integers(0, 1)), net.op("Where", inside, places, size), axis=0)

    def _size(self, name: str) -> Value:
        if not self._is_piece(name):
            return self._net.op("Shape", self._net.tensor(name))
        node = self._made_by[name]
        if node.op_type not in ("Split", "Slice"):
            return self._size(node.input[0])
        start, end = self._span(name)
        return self._net.op("Sub", end, start)

    def _span(self, name: str) -> tuple[Value, Value]:
        """Where a piece starts and ends. One that doesn't fit its list is a fault."""
        net, node = self._net, self._made_by[name]
        first, size = net.cast(net.tensor(node.input[1]), np.int64), self._size(node.input[0])
        if node.op_type == "Split":
            number = list(node.output).index(name)
            end = net.sum(net.slice(first, 0, number + 1, 0), 0, keep=True)
            start = net.op("Sub", end, net.take(first, [number], 0))
            self._faults.append(net.op("Not", net.op("Equal", net.sum(first, 0, keep=True), size)))
        else:
            start, end = first, net.cast(net.tensor(node.input[2]), np.int64)
            end = net.op("Where", net.op("Less", end, size), end, size)
        self._faults.append(net.op("Or", net.op("Less", start, _ZERO), net.op("Less", end, start)))
        return start, end

    def _is_piece(self, name: str) -> bool:
        """Whether it is cut from a list at places that a request's values choose, or follows from such a piece."""
        if (node := self._made_by.get(name)) is None or not node.input:
            return False
        others = [small_value(self._stored, each) for each in node.input[1:]]
        if node.op_type in ("Split", "Slice"):
            whole, cuts = self._types.get(node.input[0]), set(node.input[1:3])
            is_list = whole is not None and whole.shape is not None and len(whole.shape) == 1
            return is_list and bool(self._given(cuts)) and all(step == 1 for step in others[3:])
        if not all(value is not None and value.size == 1 for value in others):
            return False
        return node.op_type in (*_ELEMENTWISE, "Reshape") and self._is_piece(node.input[0])

    def _is_ones(self, name: str) -> bool:
        while (node := self._made_by.get(name)) and node.op_type in ("Cast", "CastLike", "Expand", "Reshape"):
            name = node.input[0]
        return (value := small_value(self._stored, name)) is not None and bool((value == 1).all())

    def _given(self, names: set[str]) -> frozenset[str]:
        """The inputs on whose values these tensors depend."""
        return frozenset(upstream(self._made_by, names, values_only=True) & self._inputs)
