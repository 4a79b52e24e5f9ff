"""Replaces the nodes of DLRM's interaction, as HugeCTR's is exported in float32, with an HPS_INTERACTION node."""

from collections.abc import Iterator
from typing import Any

import onnx

from migrate.graph.constants import initializers, small_value
from migrate.graph.edits import Edit
from migrate.graph.interaction_nodes import INTERACTION_OP_TYPE, InteractionCall
from migrate.graph.wiring import attribute, copy_of, producers


class _MismatchError(Exception):
    pass


def with_fused_interactions(model: onnx.ModelProto) -> onnx.ModelProto:
    """It is `model` itself if that has none."""
    if not (calls := list(_InteractionMatcher(model.graph).interactions())):
        return model
    net = Edit(result := copy_of(model), "interactions")
    for call in calls:
        joined = net.op(INTERACTION_OP_TYPE, net.tensor(call.dense), net.tensor(call.vectors), width=call.width)
        net.replace(call.output, net.reshape(joined, call.width))
    net.apply()
    return result


class _InteractionMatcher:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._made_by, self._stored = producers(graph), initializers(graph)

    def interactions(self) -> Iterator[InteractionCall]:
        for name in self._made_by:
            try:
                yield self._interaction(name)
            except _MismatchError:
                continue

    def _interaction(self, name: str) -> InteractionCall:
        dense, pairs, zero = self._inputs(name, "Concat", 3, axis=1)
        flat, places = self._inputs(pairs, "Gather", 2, axis=1)
        dots, flat_shape = self._inputs(flat, "Reshape", 2)
        features, transposed = self._inputs(dots, "MatMul", 2)
        row, vectors = self._inputs(features, "Concat", 2, axis=1)
        row_source, row_shape = self._inputs(row, "Reshape", 2)
        column, factor = self._inputs(zero, "Mul", 2)
        column_source, *limits = self._inputs(column, "Slice", 4)
        *leading, width = self._value(row_shape)
        count = round(abs(self._value(flat_shape)[-1]) ** 0.5)
        _expect(self._stored[places].dims == [count * (count - 1) // 2] if places in self._stored else False)
        below_diagonal = [i * count + j for i in range(count) for j in range(i)]
        _expect(self._inputs(transposed, "Transpose", 1, perm=[0, 2, 1]) == [features])
        _expect((row_source, column_source, leading) == (dense, pairs, [-1, 1]) and width > 0 and count > 1)
        _expect([self._value(each) for each in (*limits, factor)] == [[0], [1], [1], 0])
        _expect(self._value(flat_shape) == [-1, count * count] and self._value(places) == below_diagonal)
        _expect(self._stored[factor].data_type == onnx.TensorProto.FLOAT)
        return InteractionCall(dense, vectors, name, width + len(below_diagonal) + 1)

    def _inputs(self, name: str, op_type: str, count: int, **attributes: Any) -> list[str]:
        node = self._made_by.get(name)
        if node is None or (node.domain, node.op_type, len(node.input)) != ("", op_type, count):
            raise _MismatchError
        _expect(all(attribute(node, key) == value for key, value in attributes.items()))
        return list(node.input)

    def _value(self, name: str) -> Any:
        if (value := small_value(self._stored, name)) is None:
            raise _MismatchError
        return value.tolist()


def _expect(holds: bool) -> None:
    if not holds:
        raise _MismatchError
