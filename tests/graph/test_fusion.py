"""The fused graph beside the one that it was made from."""

import importlib.util

import numpy as np
import onnx
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.engine.builder import parse_network
from migrate.engine.toolkit import import_rtx
from migrate.graph.column_products import with_columns_as_rows
from migrate.graph.fusion import fused
from migrate.graph.interaction_fusion import with_fused_interactions
from migrate.graph.plugin_nodes import plugin_calls, set_table_identities, without_plugins
from migrate.graph.pooled_nodes import pooled_calls
from migrate.graph.stages import StagedGraph
from migrate.graph.wiring import attribute, with_outputs
from migrate.tables.native_library import NATIVE_VARIABLE, native_library
from migrate.tables.pooling import pool_vectors
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert, load_onnx
from tests.support.environment import require

WIDTH = 4
TABLES = np.random.default_rng(0).normal(0, 1, (3, 64, WIDTH)).astype(np.float32)
CONSTANTS = """
    int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i3 = {3}, int64[1] last = {-1},
    int64[2] sizes = {2, 4}, int64[4] grid = {0, 2, 3, -1}, int64[3] pairs = {-1, 2, 4}, int64[2] apart = {0, 2},
    int64 padding = {0}, float zero = {0}, float one = {1}, float[2, 1] counts = {2, 5}
"""
MASK = "is_padding = Equal(keys, padding) real = Not(is_padding) mask = Unsqueeze(real, i2) flags = Cast<to=1>(mask)"
COUNT = "count = ReduceSum<keepdims=0>(flags, i1)"
WEIGHT = "w = Unsqueeze(weights, i2)"
SUM = "out = ReduceSum<keepdims=0>(x, i1)"


def lookup(name, table, keys="keys"):
    return f'{name} = HPS_TRT<ps_config_file="ps.json", model_name="m", table_id={table}, emb_vec_size=4>({keys})'


def graph(body, columns=6):
    """`v` holds the vectors of `keys`."""
    return onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        g (int64[B, {columns}] keys, float[B, {columns}] weights) => (float[] out) <{CONSTANTS}>
        {{ {lookup("v", 0)} {body} }}"""
    )


def run(model, inputs, tables=TABLES):
    def vectors(table, keys):
        return tables[table][keys % 64]

    staged = StagedGraph(model, [output.name for output in model.graph.output])
    return staged.run(
        inputs,
        lambda call, keys, _: vectors(call.table_id, keys),
        lambda table, pooling: pool_vectors(pooling, lambda keys: vectors(table, keys)),
    )


def checked(model, inputs=None):
    """The fused model, once it has given the same answers."""
    rng = np.random.default_rng(1)
    if inputs is None:
        inputs = {"keys": rng.integers(0, 4, (6, 6)), "weights": rng.normal(0, 1, (6, 6)).astype(np.float32)}
        inputs["keys"][0] = 0
    before = model.SerializeToString()
    result = fused(model)
    assert model.SerializeToString() == before
    expected = run(model, inputs)
    for name, array in run(result, inputs).items():
        assert array.shape == expected[name].shape
        np.testing.assert_allclose(array, expected[name], 1e-5, 1e-5)
    return result


POOLED = {
    "sum": "out = ReduceSum(v, i1)",
    "mean": "out = ReduceMean<axes=[-2], keepdims=0>(v)",
    "weights": f"{WEIGHT} x = Mul(w, v) {SUM}",
    "masked mean": f"""{MASK} {COUNT} x = Mul(v, flags) s = ReduceSum<keepdims=0>(x, i1) n = Max(count, one)
        out = Div(s, n)""",
    "weights and padding": f"{MASK} {WEIGHT} y = Mul(v, w) c = Cast<to=1>(y) x = Where(mask, c, zero) {SUM}",
    "padding first": f"{MASK} p = Unsqueeze(is_padding, i2) x = Where(p, zero, v) {SUM}",
    "tf2onnx's mask, with 0 / 0": f"""{MASK} {COUNT} off = Not(mask) f = Cast<to=1>(off) z = Mul(zero, f)
        y = Mul(flags, v) x = Add(y, z) s = ReduceSum<keepdims=0>(x, i1) out = Div(s, count)""",
    "a count from the shape": """c = Cast<to=1>(v) s = ReduceSum<keepdims=0>(c, i1) shape = Shape(c)
        k = Gather(shape, i1) n = Cast<to=1>(k) out = Div(s, n)""",
    "two tables": f"{lookup('u', 1)} a = ReduceSum(v, i1) b = ReduceMean<axes=[1]>(u) out = Concat<axis=1>(b, a)",
}
POOLED_IF_FIXED = {
    "rank 3": "x = Reshape(v, grid) out = ReduceSum(x, i2)",
    "split": "a, b = Split<axis=1>(v, sizes) c = ReduceSum(a, i1) d = ReduceSum(b, i1) out = Concat<axis=1>(d, c)",
    "a constant for each slot": "x = Reshape(v, grid) s = ReduceSum<keepdims=0>(x, i2) out = Div(s, counts)",
    "one-hot tables": f"{lookup('u', 1)} out = Concat<axis=1>(u, v)",
}


@pytest.mark.parametrize(
    ("name", "columns"),
    [*((name, columns) for name in POOLED for columns in (6, "K")), *((name, 6) for name in POOLED_IF_FIXED)],
)
def test_pooling_that_goes_whole_into_the_node(name, columns):
    result = checked(graph((POOLED | POOLED_IF_FIXED)[name], columns))
    (call,) = pooled_calls(result)
    (output,) = call.outputs
    assert not plugin_calls(result)
    assert {node.op_type for node in result.graph.node if output.name in node.input} <= {"Identity", "Reshape"}
    assert (
        output.places * WIDTH * 6
        == run(result, {"keys": np.ones((6, 6), int), "weights": np.ones((6, 6), "f4")})["out"].size
    )


LOOKALIKES = {
    "over samples": "out = ReduceSum(v, i0)",
    "over values": "out = ReduceSum(v, last)",
    "over everything": "out = ReduceSum(v)",
    "max": "out = ReduceMax<axes=[1]>(v)",
    "strided columns": "x = Reshape(v, grid) out = ReduceSum(x, i1)",
    "columns apart": f"x = Gather<axis=1>(v, apart) {SUM}",
    "samples reshaped": f"x = Reshape(v, pairs) {SUM}",
    "squares": f"x = Mul(v, v) {SUM}",
    "weights from the vectors": f"w = ReduceSum(v, i2) x = Mul(v, w) {SUM}",
    "one weight for a sample": f"s = ReduceSum(weights, i1) w = Unsqueeze(s, i2) x = Mul(v, w) {SUM}",
    "a filler that isn't zero": f"{MASK} x = Where(mask, v, one) {SUM}",
    "a bias": f"{MASK} b = Mul(one, flags) x = Add(v, b) {SUM}",
    "divided first": f"{WEIGHT} x = Div(v, w) {SUM}",
    "rounded first": f"h = Cast<to=10>(v) x = Cast<to=1>(h) {SUM}",
    "vectors needed too": "s = ReduceSum(v, i1) out = Mul(v, s)",
    "a sum of sums": "x = Reshape(v, grid) y = ReduceMean<axes=[2]>(x) out = ReduceSum(y, i1)",
    "divided twice": "s = ReduceSum(v, i1) n = Add(one, one) y = Div(s, n) out = Div(y, n)",
    "a divisor for each value": "s = ReduceSum(v, i1) w = Slice(weights, i0, i1, i1) out = Div(s, w)",
    "a sum over two tables": f"{lookup('u', 1)} x = Concat<axis=1>(u, v) {SUM}",
    "keys from vectors": f"s = ReduceSum<keepdims=0>(v, i1) k = Cast<to=7>(s) {lookup('x', 1, 'k')} {SUM}",
}


@pytest.mark.parametrize("columns", [6, "K"])
@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_looks_like_pooling_keeps_its_answers(name, columns):
    checked(graph(LOOKALIKES[name], columns))


@pytest.mark.parametrize("name", ["masked mean", "weights and padding"])
def test_tensorrt_parses_the_weights_and_divisors(name, tmp_path):
    require(importlib.util.find_spec("tensorrt_rtx"), "tensorrt-rtx is not installed")
    result = fused(graph(POOLED[name]))
    (call,) = pooled_calls(result)
    before = without_plugins(result, call.inputs[1:])
    for output in before.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(before, tmp_path / "inputs.onnx")
    assert parse_network(import_rtx(), tmp_path / "inputs.onnx").network.num_outputs == len(call.inputs) - 1


def test_each_part_keeps_its_tables_identity():
    model = graph(POOLED["two tables"])
    set_table_identities(model, ["a:1", "b:2"])
    (node,) = [node for node in fused(model).graph.node if node.op_type == "HPS_POOLED"]
    assert attribute(node, "table_identities") == b"b:2,a:1"
    assert attribute(node, "plan") == [1, 2, 4, 2, 1, 0, 0, -1, -1, 1, 1, 0, 6, 0, 0, 0, 0, 0, -1, -1, 0, 1, 0, 6, 1, 0]


@settings(max_examples=12)
@given(nnz=st.lists(st.integers(1, 4), min_size=1, max_size=5), combiner=st.sampled_from(["sum", "mean"]))
def test_a_hugectr_embedding_becomes_one_node(tmp_path_factory, nnz, combiner):
    folder = tmp_path_factory.mktemp("fusion")
    convert(write_checkpoint(folder / "checkpoint", graphs.bare_embedding(nnz, combiner=combiner)), folder / "repo")
    model = load_onnx(folder / "repo")
    result = checked(model, {"keys": np.random.default_rng(0).integers(-1, 3, (5, sum(nnz)))})
    if max(nnz) == 1:
        assert result is model
        return
    ((part,),) = [call.parts for call in pooled_calls(result)]
    assert [bag.size for bag in part.bags.items] == nnz
    assert (part.divisors is not None) == (combiner == "mean")
    assert not plugin_calls(result)


@pytest.mark.parametrize(("nnz", "width"), [((1,), 1), ((2, 1, 1), 4), ((1,) * 26, 37)])
def test_the_native_interaction_gives_onnx_runtimes_answers(nnz, width, native_store, monkeypatch, repo, tmp_path):
    convert(write_checkpoint(tmp_path / "checkpoint", graphs.dlrm(nnz, width=width)), repo)
    model, rng = with_outputs(load_onnx(repo), ["hugectr:interaction"]), np.random.default_rng(0)
    result = with_fused_interactions(fused(model))
    assert "Transpose" not in [node.op_type for node in result.graph.node]
    inputs = {"dense": rng.random((7, 3), np.float32), "keys": rng.integers(0, 64, (7, sum(nnz)))}
    tables = rng.normal(0, 1, (1, 64, width)).astype(np.float32)
    (expected,) = run(model, inputs, tables).values()
    for instructions in native_library().instruction_sets:
        monkeypatch.setenv(NATIVE_VARIABLE, instructions)
        np.testing.assert_allclose(*run(result, inputs, tables).values(), expected, 1e-5, 1e-5)


def test_an_interaction_that_picks_other_pairs_is_left_alone(checkpoint, repo):
    convert(checkpoint, repo)
    model = load_onnx(repo)
    (places,) = [node.input[1] for node in model.graph.node if node.op_type == "Gather"]
    (stored,) = [tensor for tensor in model.graph.initializer if tensor.name == places]
    stored.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(stored)[::-1].copy(), places))
    assert with_fused_interactions(model) is model


def test_a_long_column_is_multiplied_as_a_row(repo, tmp_path):
    layers = graphs.bare_embedding((1, 1), width=600)["layers"]
    convert(write_checkpoint(tmp_path / "wide", graphs.graph(*layers, graphs.fc("out", "logit", 1))), repo)
    model, inputs = load_onnx(repo), {"keys": np.arange(6).reshape(3, 2)}
    result, tables = with_columns_as_rows(model), np.random.default_rng(0).random((1, 64, 600), np.float32)
    assert [1, 1200] in [tensor.dims for tensor in result.graph.initializer]
    np.testing.assert_allclose(*run(result, inputs, tables).values(), *run(model, inputs, tables).values(), 1e-5, 1e-5)
