"""What reads what in an ONNX graph, through the bodies of its Loop and If nodes too."""

from collections.abc import Iterable, Iterator
from graphlib import TopologicalSorter
from typing import Any

import onnx

SHAPE_READERS = ("Shape", "Size")


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def node_label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for each in all_graphs(graph) for node in each.node)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and whatever its bodies take from outside."""
    names = [name for name in node.input if name]
    for body in bodies(node):
        own = {*producers(body), *(each.name for each in body.input), *(each.name for each in body.initializer)}
        used = [*(name for inner in body.node for name in reads(inner)), *(each.name for each in body.output)]
        names += [name for name in used if name not in own]
    return names


def producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def upstream(made_by: dict[str, onnx.NodeProto], names: Iterable[str], *, values_only: bool = False) -> set[str]:
    """These tensors and all that they are computed from. `values_only` leaves out those that give only a shape."""
    found, waiting = set[str](), list(names)
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        found.add(name)
        if node := made_by.get(name):
            waiting += _value_reads(node) if values_only else reads(node)
    return found


def downstream(graph: onnx.GraphProto, names: Iterable[str]) -> Iterator[onnx.NodeProto]:
    """The nodes whose results depend on the values of these tensors, in a graph that is in order."""
    reached = set(names)
    for node in graph.node:
        if not reached.isdisjoint(_value_reads(node)):
            reached.update(filter(None, node.output))
            yield node


def _value_reads(node: onnx.NodeProto) -> list[str]:
    """Without those that give only a shape or a type."""
    return [] if node.op_type in SHAPE_READERS else node.input[:1] if node.op_type == "CastLike" else reads(node)


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated field of a protobuf message, to items that may be its own."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def remove_where(field: Any, names: set[str], *, keep: bool = False) -> None:
    """Remove the items that have these names, or all the others. What stays isn't copied, as weights would be."""
    for place in reversed(range(len(field))):
        if (field[place].name in names) != keep:
            del field[place]


def tidy(graph: onnx.GraphProto, keep: Iterable[str] = ()) -> None:
    """Put the nodes in an order in which they can run, and drop what no output needs. Inputs stay."""
    nodes = list(graph.node)
    needed = upstream(producers(graph), [*keep, *(output.name for output in graph.output)])
    places = {name: place for place, node in enumerate(nodes) for name in node.output if name in needed}
    before = {place: [places[name] for name in reads(nodes[place]) if name in places] for place in places.values()}
    is_sorted = all(other < place for place, others in before.items() for other in others)
    replace_all(graph.node, (nodes[at] for at in (before if is_sorted else TopologicalSorter(before).static_order())))
    remove_where(graph.initializer, needed, keep=True)
    remove_where(graph.value_info, needed, keep=True)


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """A copy that returns these tensors in place of its own outputs. It still has all its nodes."""
    copy = copy_of(model)
    known = {each.name: each for each in (*model.graph.input, *model.graph.value_info, *model.graph.output)}
    replace_all(copy.graph.output, (known.get(name) or onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)))
    return copy


def opset_of(model: onnx.ModelProto) -> int:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
