"""Replaces HPS_TRT nodes, and the pooling after them, with one HPS_POOLED node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from migrate.graph.constants import as_initializers
from migrate.graph.edits import Edit
from migrate.graph.network import Value
from migrate.graph.plugin_nodes import PluginCall, plugin_calls, with_stand_ins
from migrate.graph.pooled_nodes import POOLED_OP_TYPE, PooledCall, PooledOutput, PooledPart
from migrate.graph.pooling_terms import Divisors, Factor, TermTracer, Vectors
from migrate.graph.tensor_types import inferred_types
from migrate.graph.wiring import attribute, copy_of, opset_of, producers, tidy
from migrate.tables.pooling import Bag, Bags

_OLDEST_OPSET = 13
"""Before it, axes were attributes."""


def fused(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model with the same outputs. It is `model` itself if there is neither pooling nor a second lookup to join."""
    calls = plugin_calls(model)
    if len({call.model_name for call in calls}) != 1 or opset_of(model) < _OLDEST_OPSET:
        return model
    result = copy_of(model)
    as_initializers(result.graph)
    _shapes_from_keys(result, calls)
    types = inferred_types(with_stand_ins(result))
    ends = TermTracer(result.graph, types, calls).ends()
    terms = [term for vectors in ends.values() for term in vectors.terms.flat]
    if len({term.call for term in terms}) < 2 and all(term.size == 1 for term in terms):
        return model
    _Fusion(result).replace(ends)
    return result


def _shapes_from_keys(model: onnx.ModelProto, calls: list[PluginCall]) -> None:
    """Otherwise a mean that asks how many vectors there are would keep them all."""
    tidy(model.graph)
    net, lookups = Edit(model, "shapes"), {call.vectors: call for call in calls}
    for node in model.graph.node:
        if not (node.input and (call := lookups.get(node.input[0]))):
            continue
        if node.op_type == "Identity" or (node.op_type == "Cast" and attribute(node, "to") == onnx.TensorProto.FLOAT):
            lookups[node.output[0]] = call
        elif node.op_type == "Shape":
            shape = net.concat([net.op("Shape", net.tensor(call.keys)), np.array([call.width], np.int64)], 0)
            net.replace(node.output[0], net.slice(shape, attribute(node, "start", 0), attribute(node, "end", 3), 0))
    net.apply()


class _Fusion:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._net, self._made_by = Edit(model, "pooling"), producers(model.graph)
        self._values: dict[str, Value] = {}
        self._nodes: dict[int, onnx.NodeProto] = {}
        """An HPS_TRT node of each table."""

    def replace(self, ends: Mapping[str, Vectors]) -> None:
        net, parts = self._net, list[PooledPart]()
        for name, vectors in ends.items():
            output = PooledOutput(f"{name}/pooled", vectors.terms.size, vectors.width)
            pooled = self._values[output.name] = gs.Variable(
                output.name, np.float32, [None, output.places, output.width]
            )
            net.replace(name, pooled if vectors.rank == 3 else net.reshape(pooled, *vectors.terms.shape, output.width))
            parts += self._parts(vectors, output)
        nodes = [self._nodes[part.table_id] for part in parts]
        settings = {name: attribute(nodes[0], name).decode() for name in ("ps_config_file", "model_name")}
        call = PooledCall(parts)
        settings["plan"] = call.plan()
        if any(identities := [attribute(node, "table_identity", b"").decode() for node in nodes]):
            settings["table_identities"] = ",".join(identities)
        inputs = [self._values.get(name) or net.tensor(name) for name in call.inputs]
        outputs = [self._values[output.name] for output in call.outputs]
        net.graph.nodes.append(gs.Node(POOLED_OP_TYPE, f"/{net.scope}/{POOLED_OP_TYPE}", settings, inputs, outputs))
        net.apply()

    def _parts(self, vectors: Vectors, output: PooledOutput) -> Iterator[PooledPart]:
        sources = defaultdict(list)
        for place, term in enumerate(vectors.terms.flat):
            bag = Bag(term.first, term.size, place, term.divisor)
            sources[term.call, term.factors, term.mean, term.divisors].append(bag)
        for (call, factors, mean, divisors), bags in sources.items():
            self._nodes[call.table_id] = self._made_by[call.vectors]
            keys = self._net.tensor(call.keys)
            weights = self._weights(keys, factors) if factors else None
            divisors = divisors and self._divisors(keys, divisors)
            yield PooledPart(call.table_id, output, Bags(bags, mean), call.keys, weights, divisors)

    def _weights(self, keys: Value, factors: tuple[Factor, ...]) -> str:
        net, zero, weights = self._net, np.float32(0), np.float32(1)
        for factor in factors:
            value = net.op("Flatten", net.tensor(factor.tensor), axis=1)
            if factor.use == "times":
                weights = net.op("Mul", weights, value)
            else:
                weights = net.op("Where", value, *((weights, zero) if factor.use == "if" else (zero, weights)))
        return self._input(net.op("Expand", weights, net.op("Shape", keys)))

    def _divisors(self, keys: Value, divisors: Divisors) -> str:
        net = self._net
        rows = net.concat([net.slice(net.op("Shape", keys), 0, 1, 0), np.ones(1, np.int64)], 0)
        return self._input(net.op("Expand", net.reshape(net.tensor(divisors.tensor), divisors.columns), rows))

    def _input(self, value: Value) -> str:
        self._values[value.name] = value
        return str(value.name)
