"""What a Loop computes, as nested tuples that have no names in them, so that it can be matched to a pattern.

A term is `(op, *operands)`, a number, or an `Outer`. A value that a Loop carries is `("carried", its first value)`.
In a pattern, a string that starts with "?" stands for any term.
"""

from collections import ChainMap
from dataclasses import dataclass
from typing import Any

import onnx

from migrate.graph.constants import Stored, initializers, small_value
from migrate.graph.wiring import attribute, producers

Term = Any
ITERATION = ("iteration",)
_MOST_NODES = 80


@dataclass(frozen=True)
class Outer:
    """A tensor from outside the Loop."""

    name: str


class Scope:
    def __init__(self, stored: Stored, made_by: dict[str, onnx.NodeProto], given: dict[str, Term]) -> None:
        self._stored, self._made_by, self._terms = stored, made_by, given

    def term(self, name: str) -> Term:
        if name not in self._terms:
            node = self._made_by.get(name)
            self._terms[name] = self.of_node(node, list(node.output).index(name)) if node else self._leaf(name)
        return self._terms[name]

    def of_node(self, node: onnx.NodeProto, output: int = 0) -> Term:
        op, operands = node.op_type, [self.term(name) for name in node.input]
        if op == "If":
            branches = (attribute(node, name) for name in ("then_branch", "else_branch"))
            return op, *operands, *(self._inside(body, []).term(body.output[output].name) for body in branches)
        if op == "Loop":
            return self._loop(attribute(node, "body"), operands, output)
        if op == "Identity" or (op in ("Reshape", "Unsqueeze", "Squeeze") and _is_position(operands[0])):
            return operands[0]
        if op in ("Cast", "CastLike"):
            return operands[0] if isinstance(operands[0], int) else ("Cast", operands[0])
        if op == "Slice":
            return op, *operands[:3], *(() if operands[3:] in ([], [0], [0, 1]) else operands[3:])
        if op.startswith("Reduce"):
            axes = attribute(node, "axes")
            return op, *operands, *(axes or ()), attribute(node, "keepdims", 1)
        if op == "Expand" and operands[0] == 0:
            return "zeros"
        return op, *operands, *filter(None, [attribute(node, "axis")])

    def _loop(self, body: onnx.GraphProto, operands: list[Term], output: int) -> Term:
        """Its count, its two conditions, and the step of each value: first that of `output`."""
        trips, condition, *firsts = operands
        inside = self._inside(body, [ITERATION, condition, *(("carried", first) for first in firsts)])
        again, *steps = (inside.term(each.name) for each in body.output)
        return "Loop", trips, condition, again, steps.pop(output), *steps

    def _inside(self, body: onnx.GraphProto, arguments: list[Term]) -> "Scope":
        if len(body.node) > _MOST_NODES:
            return Scope({}, {}, {})
        given = self._terms | dict(zip((each.name for each in body.input), arguments, strict=True))
        return Scope(ChainMap(initializers(body), dict(self._stored)), self._made_by | producers(body), given)

    def _leaf(self, name: str) -> Term:
        if not name:
            return None
        value = small_value(self._stored, name)
        if value is not None and value.dtype.kind == "f" and not value.any():
            return "zeros" if value.ndim == 2 else 0
        if value is not None and value.size <= 1:
            return value.item() if value.size else "nothing"
        return Outer(name)


def _is_position(term: Term) -> bool:
    """Whether it is one integer, which means the same as a scalar and as a list."""
    if not isinstance(term, tuple):
        return isinstance(term, int) or term == "nothing"
    if term[0] == "Gather":
        return len(term) == 3 and _is_position(term[2])
    return term == ITERATION or (term[0] in ("carried", "Add") and all(map(_is_position, term[1:])))


def matched(term: Term, pattern: Term, found: dict[str, Term] | None = None) -> dict[str, Term] | None:
    """What each of the pattern's "?names" stands for, or None if the term doesn't have its form."""
    found = dict(found or {})
    if isinstance(pattern, str) and pattern.startswith("?"):
        return found if found.setdefault(pattern[1:], term) == term else None
    if not (isinstance(pattern, tuple) and isinstance(term, tuple)):
        return found if term == pattern else None
    if len(term) != len(pattern):
        return None
    for part, wanted in zip(term, pattern, strict=True):
        if (more := matched(part, wanted, found)) is None:
            return None
        found = more
    return found
