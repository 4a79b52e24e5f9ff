"""Small constants: reading them, and working out whatever follows from them alone."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from itertools import count
from math import prod

import numpy as np
import onnx
from onnx import numpy_helper

from migrate.common.arrays import Array
from migrate.graph.wiring import all_graphs, attribute, bodies, remove_where, replace_all, tidy

_SMALL = 1 << 14
_FOLDED = {
    *("Add", "And", "Cast", "CastLike", "Concat", "Equal", "Gather", "Greater", "Less", "Mul", "Neg", "Not", "Or"),
    *("Reshape", "Slice", "Squeeze", "Sub", "Unsqueeze"),
}
_PLAIN_VALUES = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}

Stored = Mapping[str, onnx.TensorProto]


def initializers(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    return {tensor.name: tensor for tensor in graph.initializer}


def small_value(stored: Stored, name: str) -> Array | None:
    tensor = stored.get(name)
    if tensor is None or tensor.external_data or prod(tensor.dims) > _SMALL:
        return None
    return numpy_helper.to_array(tensor)


def as_initializers(graph: onnx.GraphProto) -> None:
    """Leave one kind of constant: Constant nodes become initializers, and no initializer is listed as an input."""
    remove_where(graph.input, set(initializers(graph)))
    for each in list(all_graphs(graph))[::-1]:
        for place in reversed(range(len(each.node))):
            if (node := each.node[place]).op_type != "Constant" or len(node.attribute) != 1:
                continue
            kind, value = node.attribute[0].name, onnx.helper.get_attribute_value(node.attribute[0])
            if kind == "value" or kind in _PLAIN_VALUES:
                tensor = value if kind == "value" else numpy_helper.from_array(np.array(value, _PLAIN_VALUES[kind]))
                each.initializer.append(tensor)
                each.initializer[-1].name = node.output[0]
                del each.node[place]


def fold_constants(graph: onnx.GraphProto, opset: int) -> None:
    """Also drop Identity nodes, and the dead branch of each If on a constant. Call `as_initializers` first.

    An export that wasn't optimized then has the form of one that was.
    """
    _fold(graph, ChainMap(), {}, opset, count())
    for each in list(all_graphs(graph))[::-1]:
        tidy(each)


def _fold(
    graph: onnx.GraphProto,
    outer: ChainMap[str, onnx.TensorProto],
    outer_aliases: dict[str, str],
    opset: int,
    serial: Iterator[int],
) -> None:
    stored, aliases = outer.new_child(initializers(graph)), dict(outer_aliases)
    outputs, kept, waiting = {each.name for each in graph.output}, [], list(graph.node)[::-1]

    def store(tensor: onnx.TensorProto) -> None:
        graph.initializer.append(tensor)
        stored[tensor.name] = graph.initializer[-1]

    while waiting:
        node = waiting.pop()
        node.input[:] = [aliases.get(name, name) for name in node.input]
        is_inner = outputs.isdisjoint(node.output)
        if node.op_type == "Identity" and is_inner:
            aliases[node.output[0]] = node.input[0]
        elif node.op_type == "If" and (condition := small_value(stored, node.input[0])) is not None:
            branch = attribute(node, "then_branch" if condition.all() else "else_branch")
            _rename_own(branch, f"/if_{next(serial)}")
            for tensor in branch.initializer:
                store(tensor)
            ends = zip(branch.output, node.output, strict=True)
            waiting += [*branch.node, *(onnx.helper.make_node("Identity", [a.name], [b]) for a, b in ends)][::-1]
        elif is_inner and (value := _value_of(node, stored, opset)) is not None:
            store(numpy_helper.from_array(value, node.output[0]))
        else:
            for body in bodies(node):
                _fold(body, stored, aliases, opset, serial)
            kept.append(node)
    replace_all(graph.node, kept)


def _value_of(node: onnx.NodeProto, stored: Stored, opset: int) -> Array | None:
    if node.domain or not node.input or not all(name in stored for name in node.input if name):
        return None
    first = stored[node.input[0]]
    if node.op_type == "Shape":
        return np.array(first.dims[attribute(node, "start") : attribute(node, "end")], np.int64)
    if node.op_type == "Size":
        return np.array(prod(first.dims), np.int64)
    values = {name: small_value(stored, name) for name in node.input if name}
    if node.op_type == "CastLike":
        values[node.input[1]] = np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(stored[node.input[1]].data_type))
    if node.op_type not in _FOLDED or any(value is None for value in values.values()):
        return None

    from onnx.reference import ReferenceEvaluator

    function = onnx.helper.make_function(
        "", "", list(values), node.output, [node], [onnx.helper.make_opsetid("", opset)]
    )
    (result,) = ReferenceEvaluator(function).run(None, values, attributes={})
    return np.asarray(result)


def _rename_own(graph: onnx.GraphProto, suffix: str) -> None:
    """Two branches may use the same names, which must not meet in the graph around them."""
    own = {*initializers(graph), *(name for node in graph.node for name in node.output if name)}
    for each in all_graphs(graph):
        for node in each.node:
            node.name += suffix if node.name else ""
            for names in node.input, node.output:
                names[:] = [name + suffix if name in own else name for name in names]
        for field in each.initializer, each.output:
            for item in field:
                item.name += suffix if item.name in own else ""
