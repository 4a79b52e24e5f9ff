"""Assembles the whole ONNX model."""

from math import prod

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from migrate.graph.network import BATCH, LookupBuilder, Network, Value
from migrate.options import Options
from migrate.sources.hugectr.export_embeddings import EmbeddingExporter
from migrate.sources.hugectr.model import TrainedModel

_IR_VERSION = 8
_LAYER_PREFIX = "hugectr:"


def onnx_name(tensor: str) -> str:
    """The ONNX tensor that holds a HugeCTR tensor. A layer that changes nothing has none of its own."""
    return _LAYER_PREFIX + tensor


def export_onnx(model: TrainedModel, options: Options, lookups: LookupBuilder) -> onnx.ModelProto:
    net = Network(half=options.precision == "fp16")
    values = _add_inputs(net, model, options)
    embeddings = EmbeddingExporter(net, model, options, lookups)
    for embedding in model.embeddings:
        net.scope = embedding.top
        values[embedding.top] = _named(embeddings.export(embedding, values), embedding.top)
    for node, weights in model.steps:
        net.scope = node.layer.top[0]
        results = node.layer.export(net, [values[name] for name in node.inputs], node.shapes, weights)
        for name, value in zip(node.outputs, results, strict=True):
            values[name] = _named(value, name)

    for name, tensor in model.outputs.items():
        net.scope, shape = name, model.shapes[tensor]
        is_flat = shape == (1, prod(shape))
        output = net.op("Identity", values[tensor]) if is_flat else net.reshape(values[tensor], prod(shape))
        output.name, output.dtype, output.shape = name, np.float32, [BATCH, prod(shape)]
        net.graph.outputs.append(output)

    exported: onnx.ModelProto = gs.export_onnx(net.graph.cleanup(), ir_version=_IR_VERSION)
    exported.producer_name = "hps-migrate"
    exported.graph.initializer.extend(net.external)
    return exported


def _add_inputs(net: Network, model: TrainedModel, options: Options) -> dict[str, Value]:
    inputs, values = model.inputs, {}
    if inputs.dense_width:
        dense = gs.Variable(inputs.dense_name, np.float32, [BATCH, inputs.dense_width])
        net.graph.inputs.append(dense)
        net.mark_raw(dense)
        net.scope = inputs.dense_name
        values[inputs.dense_name] = net.op("Log", net.op("Add", dense, 1.0)) if options.dense_log1p else dense
    for sparse in inputs.sparse:
        values[sparse.name] = gs.Variable(sparse.name, np.dtype(options.target.key_dtype), [BATCH, sparse.width])
        net.graph.inputs.append(values[sparse.name])
    return values


def _named(value: Value, tensor: str) -> Value:
    if value.inputs and not value.name.startswith(_LAYER_PREFIX):
        value.name = onnx_name(tensor)
    return value
