"""ONNX Runtime pads a matrix of one column to sixteen, and multiplies by them all. A single row needs no padding."""

import numpy as np
import onnx

from migrate.graph.constants import initializers, small_value
from migrate.graph.edits import Edit
from migrate.graph.wiring import copy_of, opset_of

_FEWEST_VALUES = 1024
"""With fewer, the product costs too little to matter."""


def with_columns_as_rows(model: onnx.ModelProto) -> onnx.ModelProto:
    """It is `model` itself if it multiplies by no long column."""
    stored, products = initializers(model.graph), []
    for node in model.graph.node:
        matrix = stored.get(node.input[1]) if node.op_type == "MatMul" and not node.domain else None
        if matrix is not None and matrix.dims[1:] == [1] and matrix.dims[0] >= _FEWEST_VALUES:
            column = small_value(stored, matrix.name)
            products += [(node, column[:, 0])] if column is not None and column.dtype == "float32" else []
    if not products or opset_of(model) < 13:
        return model
    net = Edit(result := copy_of(model), "columns")
    for node, vector in products:
        rows = net.tensor(node.input[0])
        products_in_a_row = net.op("Gemm", vector[None], net.reshape(rows, len(vector)), transB=1)
        shape = net.concat([net.slice(net.op("Shape", rows), 0, -1, 0), np.ones(1, np.int64)], 0)
        net.replace(node.output[0], net.op("Reshape", products_in_a_row, shape))
    net.apply()
    return result
