"""HPS_TRT nodes: adding them, and cutting a graph at them for runtimes that have no such plugin."""

from dataclasses import dataclass

import numpy as np
import onnx

from migrate.graph.interaction_nodes import INTERACTION_OP_TYPE, InteractionCall, interaction_calls
from migrate.graph.network import Network, Value
from migrate.graph.pooled_nodes import POOLED_OP_TYPE, PooledCall, pooled_calls
from migrate.graph.wiring import copy_of, producers, remove_where, replace_all, tidy, upstream, with_outputs

OP_TYPE = "HPS_TRT"
_OUTSIDE_OP_TYPES = (OP_TYPE, POOLED_OP_TYPE, INTERACTION_OP_TYPE)


@dataclass(frozen=True)
class PluginLookups:
    ps_config_file: str
    model_name: str

    def vectors(self, net: Network, keys: Value, columns: int | None, table: int, width: int) -> Value:
        vectors = net.op(
            OP_TYPE,
            keys,
            ps_config_file=self.ps_config_file,
            model_name=self.model_name,
            table_id=table,
            emb_vec_size=width,
        )
        vectors.dtype, vectors.shape = np.float32, [net.rows, columns, width]
        return vectors


@dataclass(frozen=True)
class PluginCall:
    keys: str
    vectors: str
    model_name: str
    table_id: int
    width: int

    @property
    def inputs(self) -> list[str]:
        return [self.keys]

    @property
    def widths(self) -> dict[str, int]:
        """By the output's name."""
        return {self.vectors: self.width}


def plugin_calls(model: onnx.ModelProto) -> list[PluginCall]:
    calls = []
    for node in model.graph.node:
        if node.op_type == OP_TYPE:
            given = {attribute.name: attribute for attribute in node.attribute}
            name = given["model_name"].s.decode().rstrip("\0")
            calls.append(PluginCall(node.input[0], node.output[0], name, given["table_id"].i, given["emb_vec_size"].i))
    return calls


OutsideCall = PluginCall | PooledCall | InteractionCall


def outside_calls(model: onnx.ModelProto) -> list[OutsideCall]:
    """Those of all the nodes that ONNX Runtime can't compute."""
    return [*plugin_calls(model), *pooled_calls(model), *interaction_calls(model)]


def without_plugins(model: onnx.ModelProto, outputs: list[str], *, keep_inputs: bool = False) -> onnx.ModelProto:
    """The part of the graph that computes `outputs`, taking each plugin's vectors as an input."""
    cut = with_outputs(model, outputs)
    graph, widths = cut.graph, {name: width for call in outside_calls(model) for name, width in call.widths.items()}
    replace_all(graph.node, (node for node in graph.node if node.op_type not in _OUTSIDE_OP_TYPES))
    declared = {each.name: each for each in graph.value_info}
    for name, width in widths.items():
        unknown = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, None, width])
        graph.input.append(declared.get(name) or unknown)
    remove_where(graph.value_info, {*outputs, *widths})
    tidy(graph)
    if not keep_inputs:
        remove_where(graph.input, upstream(producers(graph), outputs), keep=True)
    return cut


def with_stand_ins(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each plugin becomes arithmetic on its keys that has its type and shape, so a builder sees the rest as it is."""
    whole, make_node = copy_of(model), onnx.helper.make_node
    graph = whole.graph
    replace_all(graph.node, (node for node in graph.node if node.op_type != OP_TYPE))
    for call in plugin_calls(model):
        floats, column, axes, row = (f"{call.vectors}/{part}" for part in ("floats", "column", "axes", "row"))
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([2], np.int64), axes))
        graph.initializer.append(onnx.numpy_helper.from_array(np.arange(1, call.width + 1, dtype=np.float32), row))
        graph.node.append(make_node("Cast", [call.keys], [floats], to=onnx.TensorProto.FLOAT))
        graph.node.append(make_node("Unsqueeze", [floats, axes], [column]))
        graph.node.append(make_node("Mul", [column, row], [call.vectors]))
    tidy(graph)
    return whole


def set_ps_config_file(model: onnx.ModelProto, path: str) -> None:
    for node in model.graph.node:
        for attribute in node.attribute if node.op_type == OP_TYPE else ():
            if attribute.name == "ps_config_file":
                attribute.s = path.encode()


def set_table_identities(model: onnx.ModelProto, identities: list[str]) -> None:
    """An attribute of our plugin's own, with which an engine refuses any tables but these."""
    nodes = [node for node in model.graph.node if node.op_type == OP_TYPE]
    for node, call in zip(nodes, plugin_calls(model), strict=True):
        node.attribute.append(onnx.helper.make_attribute("table_identity", identities[call.table_id]))
