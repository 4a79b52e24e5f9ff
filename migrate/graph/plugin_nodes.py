"""HPS_TRT nodes: adding them, and cutting a graph at them for runtimes that have no such plugin."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from migrate.graph.network import Network, Value

OP_TYPE = "HPS_TRT"
BATCH = "batch"


@dataclass(frozen=True)
class PluginLookups:
    ps_config_file: str
    model_name: str

    def vectors(self, net: Network, keys: Value, columns: int, table: int, width: int) -> Value:
        vectors = net.op(
            OP_TYPE,
            keys,
            ps_config_file=self.ps_config_file,
            model_name=self.model_name,
            table_id=table,
            emb_vec_size=width,
        )
        vectors.dtype, vectors.shape = np.float32, [BATCH, columns, width]
        return vectors


@dataclass(frozen=True)
class PluginCall:
    keys: str
    vectors: str
    model_name: str
    table_id: int
    width: int


def plugin_calls(model: onnx.ModelProto) -> list[PluginCall]:
    calls = []
    for node in model.graph.node:
        if node.op_type == OP_TYPE:
            given = {attribute.name: attribute for attribute in node.attribute}
            name = given["model_name"].s.decode().rstrip("\0")
            calls.append(PluginCall(node.input[0], node.output[0], name, given["table_id"].i, given["emb_vec_size"].i))
    return calls


def computed_keys(model: onnx.ModelProto) -> list[str]:
    """The plugin inputs that the graph computes, as opposed to taking them straight from the request."""
    inputs = {value.name for value in model.graph.input}
    return list(dict.fromkeys(call.keys for call in plugin_calls(model) if call.keys not in inputs))


def without_plugins(model: onnx.ModelProto, outputs: list[str], *, keep_inputs: bool = False) -> onnx.ModelProto:
    """The part of the graph that computes `outputs`, taking each plugin's vectors as an input."""
    graph = gs.import_onnx(model)
    tensors = graph.tensors()
    for node in graph.nodes:
        if node.op == OP_TYPE:
            graph.inputs.append(node.outputs[0])
            node.outputs.clear()
    graph.outputs = [tensors[name] for name in outputs]
    for tensor in graph.outputs:
        tensor.dtype = tensor.dtype or np.float32
    graph.cleanup(remove_unused_graph_inputs=not keep_inputs)
    cut: onnx.ModelProto = gs.export_onnx(graph, ir_version=model.ir_version)
    return cut


def set_ps_config_file(model: onnx.ModelProto, path: str) -> None:
    for node in model.graph.node:
        for attribute in node.attribute if node.op_type == OP_TYPE else ():
            if attribute.name == "ps_config_file":
                attribute.s = path.encode()
