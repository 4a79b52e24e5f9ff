"""Recognises the Loops that PyTorch's two exporters write for an EmbeddingBag. Any other Loop is left alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import onnx

from migrate.graph.constants import initializers, small_value
from migrate.graph.loop_terms import ITERATION, Outer, Scope, Term, matched
from migrate.graph.wiring import attribute, node_label, producers

Mode = Literal["Sum", "Mean", "Max"]
_MODES: tuple[Mode, ...] = ("Sum", "Mean", "Max")


@dataclass(frozen=True)
class BagLoop:
    """Row i of `pooled` reduces the rows of `table` for keys[bounds[i]:bounds[i + 1]]. All are tensors' names."""

    label: str
    pooled: str
    mode: Mode
    table: str
    keys: str
    bounds: str
    count: str | int
    weights: str | None = None
    padding: int | None = None
    wrap: int = 0
    """What is added to a negative key before it is compared with `padding`."""
    ends_with_keys: bool = False
    """Whether the Loop takes the last bag to end where the keys do, whatever `bounds` says."""
    in_float32: bool = False
    """Whether `pooled` is float32, whatever the table is."""
    pools_nothing_to_zeros: bool = True
    """As PyTorch does. False where the Loop gives what the runtime makes of reducing no rows."""


def find_bags(graph: onnx.GraphProto) -> list[BagLoop]:
    matcher = _Matcher(graph)
    found = (matcher.traced(node) or matcher.scripted(node) for node in graph.node)
    return [bag for bag in found if bag]


_I = ("carried", 0)
_NEXT = ("Add", _I, 1)


def _plain_rows() -> Iterator[tuple[Mode, Term]]:
    """Dynamo's row for one bag. The last bag's mean and maximum have code of their own."""
    start, end = ("Slice", "?bounds", _I, _NEXT), ("Slice", "?bounds", _NEXT, ("Add", _I, 2))
    rows, is_last, length = ("Slice", "?vectors", start, end), ("Equal", _I, "?last"), ("Sub", "?total", start)
    total = ("ReduceSum", rows, 0, 1)
    last_mean = ("If", ("Greater", length, 0), ("Div", total, ("Cast", length)), total)
    forms: list[tuple[Mode, Term]] = [
        *((mode, (f"Reduce{mode}", rows, 0, 1)) for mode in _MODES),
        ("Mean", ("If", is_last, last_mean, ("ReduceMean", rows, 0, 1))),
        ("Max", ("ReduceMax", ("If", is_last, ("Slice", "?vectors", start, "?total"), rows), 0, 1)),
    ]
    return ((mode, ("If", ("Equal", start, end), "zeros", form)) for mode, form in forms)


def _padded_rows() -> Iterator[tuple[Mode, Term]]:
    """With padding_idx, an inner Loop lists the places of the bag's other keys."""
    start, end = ("Gather", "?bounds", _I), ("Gather", "?bounds", _NEXT)
    place, places = ("carried", start), ("carried", "nothing")
    key, next_place = ("Gather", "?keys", place), ("Add", place, 1)
    for compared in key, ("If", ("Less", key, 0), ("Add", key, "?wrap"), key):
        step = ("If", ("Not", ("Equal", compared, "?padding")), ("Concat", places, place), places)
        listed = ("Loop", None, ("Less", start, end), ("Less", next_place, end), step, next_place)
        for mode in _MODES:
            pooled = (f"Reduce{mode}", ("Gather", "?vectors", listed), 0, 1)
            yield mode, ("If", ("Equal", ("Size", listed), 0), "zeros", pooled)


class _Matcher:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._stored, self._made_by = initializers(graph), producers(graph)

    def traced(self, node: onnx.NodeProto) -> BagLoop | None:
        """TorchScript's form: a Loop with a count, whose body slices the keys and reads the table."""
        if node.op_type != "Loop" or len(node.output) != 1:
            return None
        span = ("Gather", "?bounds", ITERATION), ("Gather", "?ends", ITERATION)
        rows, term = ("Gather", "?table", ("Slice", "?keys", *span)), self._scope().of_node(node)
        for mode in _MODES:
            for vectors in rows, ("Mul", rows, ("Unsqueeze", ("Slice", "?weights", *span), 1)):
                found = matched(term, ("Loop", "?count", True, True, (f"Reduce{mode}", vectors, 0, 0)))
                if found and self._are_ends(found.pop("ends"), found["bounds"]):
                    bag = _bag(node_label(node), node.output[0], mode, found)
                    return bag and replace(bag, pools_nothing_to_zeros=mode == "Sum")
        return None

    def scripted(self, node: onnx.NodeProto) -> BagLoop | None:
        """Dynamo's form: all keys are looked up first, and a Loop pools their vectors into a sequence."""
        loop = self._node(node.input[0], "Loop") if node.op_type == "ConcatFromSequence" else None
        if loop is None or attribute(node, "axis") or attribute(node, "new_axis"):
            return None
        term = self._scope().of_node(loop, list(loop.output).index(node.input[0]))
        insert = ("SequenceInsert", ("carried", "?empty"), "?row")
        whole = matched(term, ("Loop", None, "?begins", ("Less", _NEXT, "?count"), insert, _NEXT))
        if not whole or not self._node(whole["empty"], "SequenceEmpty"):
            return None
        count = whole["count"]
        if whole["begins"] is not True and self._term(whole["begins"]) != ("Less", 0, count):
            return None
        for mode, pattern in *_plain_rows(), *_padded_rows():
            if (found := matched(whole["row"], pattern)) and (lookup := self._lookup(found.pop("vectors"))):
                last, total = found.pop("last", None), found.pop("total", None)
                if last not in (None, count - 1 if isinstance(count, int) else ("Sub", count, 1)):
                    return None
                if self._flat(found.get("keys", lookup["keys"])) != self._flat(lookup["keys"]):
                    return None
                if total is not None and not self._is_size(total, lookup["keys"]):
                    return None
                bag = _bag(node_label(loop), node.output[0], mode, found | lookup | {"count": count})
                return bag and replace(bag, ends_with_keys=total is not None, in_float32=True)
        return None

    def _lookup(self, vectors: Term) -> dict[str, Term] | None:
        """The table, keys and weights behind the vectors that a Loop pools."""
        found: dict[str, Term] = {}
        if (cast := self._node(vectors, "Cast")) and attribute(cast, "to") == onnx.TensorProto.FLOAT:
            vectors = Outer(cast.input[0])
        if product := self._node(vectors, "Mul"):
            vectors, column = Outer(product.input[0]), product.input[1]
            if weights := matched(self._term(Outer(column)), ("Unsqueeze", "?weights", 1)):
                found = weights
            elif (ones := small_value(self._stored, column)) is None or (ones != 1).any():
                return None
        gather = self._node(vectors, "Gather")
        if gather is None or attribute(gather, "axis"):
            return None
        return found | {"table": Outer(gather.input[0]), "keys": Outer(gather.input[1])}

    def _are_ends(self, ends: Term, bounds: Term) -> bool:
        if not isinstance(bounds, Outer):
            return False
        if (fixed := small_value(self._stored, bounds.name)) is not None and isinstance(ends, Outer):
            value = small_value(self._stored, ends.name)
            return value is not None and value.tolist() == fixed[1:].tolist()
        return bool(self._term(ends) == ("Slice", bounds, 1, 2**63 - 1))

    def _is_size(self, total: Term, keys: Outer) -> bool:
        """A fixed number is checked against each request."""
        term = self._term(total) if isinstance(total, Outer) else total
        return isinstance(term, int) or (term[:1] == ("Shape",) and self._flat(term[1]) == self._flat(keys))

    def _flat(self, term: Term) -> Term:
        while inner := matched(self._term(term), ("Reshape", "?tensor", -1)):
            term = inner["tensor"]
        return term

    def _scope(self) -> Scope:
        return Scope(self._stored, {}, {})

    def _term(self, outer: Term) -> Term:
        """The one node that makes it."""
        node = self._made_by.get(outer.name) if isinstance(outer, Outer) else None
        return self._scope().of_node(node) if node else ()

    def _node(self, tensor: Term, op: str) -> onnx.NodeProto | None:
        node = self._made_by.get(tensor.name if isinstance(tensor, Outer) else tensor)
        return node if node and node.op_type == op else None


def _bag(label: str, pooled: str, mode: Mode, found: dict[str, Term]) -> BagLoop | None:
    names = {role: term.name for role, term in found.items() if isinstance(term, Outer)}
    numbers = {role: term for role, term in found.items() if isinstance(term, int)}
    if set(found) != set(names) - {"padding", "wrap"} | set(numbers) & {"count", "padding", "wrap"}:
        return None
    count = names.get("count") or numbers["count"]
    tensors = names["table"], names["keys"], names["bounds"]
    return BagLoop(
        label, pooled, mode, *tensors, count, names.get("weights"), numbers.get("padding"), numbers.get("wrap", 0)
    )
