"""TensorRT takes a Softmax only of two dimensions or more, and a ranker's scores often have one."""

import numpy as np
import onnx

from migrate.graph.edits import Edit
from migrate.graph.tensor_types import inferred_types
from migrate.graph.wiring import attribute

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


def widen_softmaxes(model: onnx.ModelProto) -> None:
    """Each that may have one dimension gets another in front, for that step alone."""
    if not (nodes := [node for node in model.graph.node if node.op_type in SOFTMAXES and not node.domain]):
        return
    net, types = Edit(model, "softmax"), inferred_types(model)
    for node in nodes:
        known, axis = types.get(node.input[0]), attribute(node, "axis", -1)
        if axis in (0, -1) and not (known and len(known.shape or ()) > 1):
            wide = net.op(node.op_type, net.unsqueeze(net.tensor(node.input[0]), 0), axis=axis or 1)
            net.replace(node.output[0], net.op("Squeeze", wide, np.zeros(1, np.int64)))
    net.apply()
