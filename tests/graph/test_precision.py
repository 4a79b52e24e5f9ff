import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from onnx.reference import ReferenceEvaluator

import migrate
from migrate.graph.bounds import Bounds
from migrate.graph.network import Network
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint, write_table
from tests.support.converting import DENSE, TABLE, answers, convert, op_types, requests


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


def scaled_operands(repo):
    return op_types(repo).count("Abs")


def test_nothing_is_scaled_where_no_request_can_overflow(tmp_path, repo):
    graph = graphs.graph(
        graphs.data(0, keys=[2, 2]),
        graphs.embedding(),
        graphs.layer("Reshape", "emb", "flat", leading_dim=8),
        graphs.layer("MultiCross", "flat", "crossed", mc_param={"num_layers": 2, "projection_dim": 2}),
        graphs.layer("MLP", "crossed", "out", mlp_param={"num_outputs": [8, 1], "activation": "Relu"}),
    )
    convert(write_checkpoint(tmp_path / "checkpoint", graph), repo, precision="fp16")
    assert (op_types(repo).count("MatMul"), scaled_operands(repo)) == (6, 0)


@pytest.mark.parametrize(
    ("value", "weight", "options", "scaled"),
    [
        (2000, 1, {}, 0),
        (-6000, 1, {}, 1),  # Only the sum of three keys and four columns passes float16's range.
        (6000, -1, {"rows": "int8"}, 1),
        (1, 1e5, {}, 1),
        (1e-7, 1e4, {}, 1),
        (1e4, 1e-8, {}, 1),
    ],
)
def test_the_worst_request_is_answered_in_true_float16(value, weight, options, scaled, tmp_path, repo):
    layers = graphs.bare_embedding([3])["layers"]
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.graph(*layers, graphs.fc("out", "sum", 1)))
    write_table(folder / TABLE, range(10), np.full((10, 4), value))
    np.float32([weight] * 4 + [0]).tofile(folder / DENSE)
    convert(folder, repo, precision="fp16", lookup="embedded", **options)
    assert scaled_operands(repo) == scaled
    found = in_true_float16(repo, {"keys": np.array([[1, 2, 3]])})
    assert found.item() == pytest.approx(12 * value * weight, rel=2e-3, abs=0)


@pytest.mark.parametrize("seed", range(20))
def test_every_tensor_stays_within_its_bounds(seed):
    rng, net = np.random.default_rng(seed), Network(half=True)
    x = gs.Variable("x", np.float32, [None, 4])
    low = rng.normal()
    values = [net.bound(x, lambda: Bounds(low, low + 2))]
    steps = [
        *(lambda a, b, op=op: net.op(op, a, b) for op in ("Add", "Sub", "Mul")),
        *(lambda a, b, op=op: net.op(op, a) for op in ("Relu", "Sigmoid", "Softmax", "Elu")),
        lambda a, b: net.slice(net.concat([a, b], axis=1), 2, 6, axis=1),
        lambda a, b: net.op("Where", net.op("Less", a, 0.0), a, b),
        lambda a, b: net.linear(a, np.float32(rng.normal(size=(4, 4))), np.float32(rng.normal(size=4))),
        lambda a, b: net.reshape(net.slice(net.matmul(net.reshape(a, 4, 1), net.reshape(b, 1, 4), 1), 1, 2, 1), 4),
    ]
    for step in rng.permutation(steps):
        values.append(step(*(values[at] for at in rng.integers(len(values), size=2))))
    for value in values:
        value.dtype = np.float32
    net.graph.inputs, net.graph.outputs = [x], values[1:]
    corners = np.float32(low + 2 * rng.integers(0, 2, (64, 4)))
    for value, found in zip(
        values[1:], ReferenceEvaluator(gs.export_onnx(net.graph)).run(None, {"x": corners}), strict=True
    ):
        bounds = net._bounds_of(value)
        slack = 1e-2 * bounds.magnitude
        assert bounds.low - slack <= found.min() <= found.max() <= bounds.high + slack < np.inf


def test_tf32_changes_only_the_engine(checkpoint, repo, tmp_path):
    comparison = convert(checkpoint, repo, precision="tf32").models[0].comparison
    convert(checkpoint, tmp_path / "exact")
    assert op_types(repo) == op_types(tmp_path / "exact")
    assert comparison.tolerance == 1e-4  # A CPU has no TF32.


@pytest.mark.parametrize(
    ("solver", "used"),
    [
        ({"enable_tf32_compute": True}, "TF32"),
        ({"use_mixed_precision": True}, "mixed precision"),
        ({"mixed_precision": 1024}, "mixed precision"),
        ({"use_mixed_precision": False}, None),
    ],
)
def test_tf32_is_recommended_where_training_was_no_more_exact(solver, used, tmp_path, repo):
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.dlrm() | {"solver": solver})
    advice = [note.partition(",")[0] for note in migrate.inspect(folder).notes if "--precision tf32" in note]
    assert advice == ([f"Training used {used}"] if used else [])
    assert not any("tf32" in note for note in convert(folder, repo, precision="tf32").notes)
