"""Adding nodes to a finished graph."""

from collections.abc import Iterable

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from migrate.graph.network import Network, Value
from migrate.graph.wiring import opset_of, producers, replace_all, tidy


class Edit(Network):
    """New nodes for `model`, which has none of them until `apply`."""

    def __init__(self, model: onnx.ModelProto, scope: str) -> None:
        super().__init__(half=False, opset=opset_of(model), rows=None)
        self._model, self._replaced = model, set[str]()
        self._existing: dict[str, Value] = {}
        names = producers(model.graph)
        while any(name.startswith(f"/{scope}/") for name in names):
            scope += "_"
        self.scope = scope

    def tensor(self, name: str) -> Value:
        """One that the model has."""
        return self._existing.setdefault(name, gs.Variable(name))

    def replace(self, name: str, value: Value) -> None:
        """Whatever read the tensor `name` now reads `value`. The node that made it goes."""
        self.op("Identity", value).name = name
        self._replaced.add(name)

    def any_of(self, flags: Iterable[Value]) -> Value:
        first, *others = flags
        for other in others:
            first = self.op("Or", first, other)
        return first

    def count(self, flags: Value) -> Value:
        """How many are true, as a float32 scalar."""
        return self.op("ReduceSum", self.cast(flags, np.float32), keepdims=0)

    def apply(self, keep: Iterable[str] = ()) -> None:
        """What neither an output nor one of the tensors in `keep` needs is dropped."""
        graph, added = self._model.graph, gs.export_onnx(self.graph, do_type_check=False).graph
        replace_all(graph.node, [*(node for node in graph.node if self._replaced.isdisjoint(node.output)), *added.node])
        graph.initializer.extend([*added.initializer, *self.external])
        graph.value_info.extend(each for each in added.value_info if each.type.tensor_type.HasField("shape"))
        tidy(graph, keep)
