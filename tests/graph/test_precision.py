import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import migrate
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import answers, convert, requests


def in_true_float16(repo, inputs):
    """ONNX Runtime widens float16 products on a CPU. The reference evaluator overflows as a GPU does."""
    return ReferenceEvaluator(onnx.load(repo / "m/1/model.onnx")).run(None, inputs)[0]


@pytest.mark.parametrize("log1p", [True, False])
def test_counts_above_the_float16_range(log1p, tmp_path, repo):
    graph = graphs.dlrm()
    graph["layers"].pop()  # With no sigmoid, nothing saturates.
    folder = write_checkpoint(tmp_path / "checkpoint", graph)
    inputs = requests(4) | {"dense": np.float32([[70_000, 1, 2], [3, 5e6, 0], [1e9, 2e9, 65_505], [0, 0, 0]])}
    expected = answers(folder, inputs, dense_log1p=log1p)["logit"]

    convert(folder, repo, dense_log1p=log1p, precision="fp16", lookup="embedded")
    for found in in_true_float16(repo, inputs), migrate.predict(repo, inputs).outputs["logit"]:
        np.testing.assert_allclose(found, expected, rtol=1e-2, atol=2e-3, equal_nan=False)
    assert log1p or np.abs(expected).max() > 65_504


def test_only_matrix_products_are_float16(checkpoint, repo):
    convert(checkpoint, repo, precision="fp16", dense_log1p=True, lookup="embedded")
    graph = onnx.shape_inference.infer_shapes(onnx.load(repo / "m/1/model.onnx"), strict_mode=True).graph
    halves = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    assert {node.op_type for node in graph.node if halves & {*node.input, *node.output}} == {"Cast", "MatMul"}
    assert all(node.output[0] in halves for node in graph.node if node.op_type == "MatMul")
    assert graph.input[0].type.tensor_type.elem_type == graph.output[0].type.tensor_type.elem_type == 1


def test_fp32_has_no_float16(checkpoint, repo):
    convert(checkpoint, repo)
    graph = onnx.load(repo / "m/1/model.onnx").graph
    assert onnx.TensorProto.FLOAT16 not in {tensor.data_type for tensor in graph.initializer}
