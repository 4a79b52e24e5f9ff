"""TensorRT takes some operators only with two dimensions or more, and a ranker's scores often have one."""

import numpy as np
import onnx

from migrate.graph.edits import Edit
from migrate.graph.tensor_types import inferred_types

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_DEFAULT_AXES = dict.fromkeys(SOFTMAXES, -1) | {"ArgMax": 0, "ArgMin": 0}


def widen_vector_steps(model: onnx.ModelProto) -> None:
    """Each whose input may have one dimension gets another in front, for that step alone."""
    if not (nodes := [node for node in model.graph.node if node.op_type in _DEFAULT_AXES and not node.domain]):
        return
    net, types = Edit(model, "widened"), inferred_types(model)
    for node in nodes:
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        known, axis = types.get(node.input[0]), settings.pop("axis", _DEFAULT_AXES[node.op_type])
        if axis in (0, -1) and not (known and len(known.shape or ()) > 1):
            wide = net.op(node.op_type, net.unsqueeze(net.tensor(node.input[0]), 0), axis=axis or 1, **settings)
            net.replace(node.output[0], net.op("Squeeze", wide, np.zeros(1, np.int64)))
    net.apply()
