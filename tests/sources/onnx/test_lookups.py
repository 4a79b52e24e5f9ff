"""Which tables move, what their keys mean, and what is checked."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import migrate
from migrate.graph.operators import unsupported_operators
from migrate.repository.versions import open_version
from migrate.tables.host_table import HostTable
from migrate.triton.config import read_config
from tests.sources.onnx.models import SAMPLE, Graph, convert, one_table, original, score
from tests.support.converting import load_onnx, op_types, refusal

ACROSS = {"ReduceMax": {"axes": [0]}, "Softmax": {"axis": 0}}
FEATURES = st.fixed_dictionaries(
    {
        "keys": st.sampled_from(["int32", "int64", "uint8", "float32"]),
        "shape": st.sampled_from([(), (1,), (3,), (2, 3), ("length",), ("length", 2)]),
        "row": st.sampled_from([(), (1,), (4,), (2, 2)]),
        "table": st.sampled_from(["float32", "float16", "shared", "identity", "cast"]),
        "step": st.sampled_from(["none", "hash", "offset", "remap"]),
        "op": st.sampled_from(["Gather", "GatherND"]),
    }
)


@settings(max_examples=40)
@given(st.lists(FEATURES, min_size=1, max_size=3), st.sampled_from([13, 17, 20]), st.sampled_from(["hps", "embedded"]))
def test_random_graphs_answer_the_same_before_and_after(tmp_path_factory, features, opset, lookup):
    graph, folder, parts, request = Graph(opset=opset), tmp_path_factory.mktemp("random"), [], {}
    shared = graph.random("shared", 120, 4)
    for number, feature in enumerate(features):
        name, kind = f"in{number}", feature["table"]
        keys = graph.op("Cast", graph.input(name, feature["keys"], "batch", *feature["shape"]), to=7)
        shape = [9, *(7 if size == "length" else size for size in feature["shape"])]
        request[name] = graph.rng.integers(0 if feature["keys"] == "uint8" else -100, 100, shape).astype(
            feature["keys"]
        )
        if feature["step"] == "remap":
            keys = graph.op("Gather", graph.rng.permutation(120), keys)
        elif feature["step"] != "none":
            keys = graph.op("Mod" if feature["step"] == "hash" else "Add", keys, np.int64(17))
        dtype = "float16" if kind in ("float16", "cast") else "float32"
        table = shared if kind == "shared" else graph.random(f"t{number}", 120, *feature["row"], dtype=dtype)
        table = graph.op("Identity", table) if kind == "identity" else table
        table = graph.op("Cast", table, to=1) if kind == "cast" else table
        keys = graph.op("Unsqueeze", keys, [-1]) if feature["op"] == "GatherND" else keys
        vectors = graph.op("Flatten", graph.op("Cast", graph.op(feature["op"], table, keys), to=1))
        weights = graph.op("CumSum", graph.op("Abs", vectors), np.int64(1))  # So that the order counts.
        parts.append(graph.op("ReduceSum", graph.op("Mul", vectors, graph.op("Sin", weights)), [1]))
    path = graph.save(folder / "model.onnx", graph.op("Concat", *parts, axis=1))
    convert(path, folder / "repo", lookup=lookup, max_batch_size=8)
    assert op_types(folder / "repo").count("HPS_TRT") == (len(features) if lookup == "hps" else 0)
    np.testing.assert_allclose(score(folder / "repo", **request), original(path, **request), atol=1e-4)


def test_inspect_says_what_moves_and_why():
    report = migrate.inspect(SAMPLE / "clicks.onnx", min_table_size="10kB")
    tables = {table.name: table for table in report.graph_tables}
    assert {name: table.moves for name, table in tables.items()} == {
        "user.weight": True,
        "item.weight": True,
        "history.weight": True,
        "weekday.weight": False,
    }
    assert (tables["user.weight"].bytes, tables["user.weight"].readers[0][:6]) == (64_000, "Gather")
    assert tables["history.weight"].readers[0].startswith("mean bag, Loop")
    assert "stays: it is smaller than --min-table-size" in str(report)


def test_with_no_table_to_move_the_rest_is_converted(repo):
    assert "no table to move" in str(migrate.convert(SAMPLE / "clicks.onnx", repo, engine="skip"))
    assert migrate.verify(repo, inputs=SAMPLE / "inputs.npz", expected=SAMPLE / "expected.npz").passed
    assert not (repo / "ps.json").exists()


@pytest.mark.parametrize("options", [{}, {"lookup": "embedded"}, {"plugin": "merlin"}])
def test_negative_keys_count_from_the_end_and_others_give_zeros(options, tmp_path, repo):
    graph = Graph()
    vectors = graph.op("Gather", graph.random("items", 300, 4), graph.input("keys", "int32", "batch", 1))
    path, keys = graph.save(tmp_path / "model.onnx", vectors), np.int32([[-1], [-300], [299], [300], [-301]])
    assert "past the end" in str(convert(path, repo, **options))
    found = score(repo, keys=keys)
    np.testing.assert_array_equal(found[:3], original(path, keys=keys[:3]))
    assert not found[3:].any()


def test_tied_weights_stay_for_their_other_use_and_positions_stay(tmp_path, repo):
    graph = Graph()
    items, keys = graph.random("items", 300, 4), graph.input("keys", "int64", "batch", 3)
    vectors = graph.op("Gather", items, keys)
    steps = graph.op("Range", np.int64(0), graph.op("Gather", graph.op("Shape", vectors), np.int64(1)), np.int64(1))
    summed = graph.op("ReduceSum", graph.op("Add", vectors, graph.op("Gather", graph.random("at", 50, 4), steps)), [1])
    path = graph.save(tmp_path / "model.onnx", graph.op("MatMul", summed, graph.op("Transpose", items)))
    assert "the engine keeps a copy" in str(convert(path, repo))
    assert op_types(repo).count("HPS_TRT") == 1
    assert {"items", "at"} <= {tensor.name for tensor in load_onnx(repo).graph.initializer}
    assert "keep the stand-in's values" in str(migrate.inspect(path, sparse=npy(tmp_path)))


def npy(folder):
    np.save(folder / "rows.npy", np.ones((500, 4), np.float32))
    return folder / "rows.npy"


def test_keys_that_come_from_another_tables_vectors(tmp_path, repo):
    graph = Graph()
    groups = graph.constant(graph.rng.integers(0, 90, 300).astype(np.float32), "groups")
    keys = graph.op("Cast", graph.op("Gather", groups, graph.input("keys", "int64", "batch", 2)), to=7)
    path = graph.save(tmp_path / "model.onnx", graph.op("Gather", graph.random("items", 90, 4), keys))
    convert(path, repo)
    assert op_types(repo).count("HPS_TRT") == 2
    request = {"keys": np.array([[0, 299], [17, -4]])}
    np.testing.assert_array_equal(score(repo, **request), original(path, **request))


def test_an_old_opset_with_its_table_among_the_inputs(tmp_path, repo):
    graph = Graph(opset=11)
    keys, table = graph.input("keys", "int64", "batch", 3), graph.random("items", 20_000, 4)
    graph.input(table, "float32", 20_000, 4)
    path = graph.save(tmp_path / "model.onnx", graph.op("ReduceSum", graph.op("Gather", table, keys), axes=[1]))
    assert [spec.name for spec in convert(path, repo, lookup="embedded").models[0].inputs] == ["keys"]


@pytest.mark.parametrize(("mixing", "batched"), [(None, True), ("ReduceMean", False), ("CumSum", False)])
def test_requests_are_merged_only_if_rows_are_independent(mixing, batched, tmp_path, repo):
    """With weights this small, the neighbours move an answer by far less than any tolerance."""
    graph = Graph()
    vectors = graph.op("Gather", graph.random("items", 300, 4, scale=1e-5), graph.input("keys", "int64", "batch", 3))
    if mixing:
        mixed = graph.op(mixing, vectors, np.int64(0)) if mixing == "CumSum" else graph.op(mixing, vectors, axes=[0])
        vectors = graph.op("Add", vectors, mixed)
    notes = convert(graph.save(tmp_path / "model.onnx", graph.head(vectors, 12)), repo).notes
    config = read_config(repo / "m/config.pbtxt")
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (64 * batched, batched)
    assert list(config.input[0].dims) == [-1, 3][batched:]
    assert any("changes with the other rows" in note for note in notes) != batched


@pytest.mark.parametrize("step", ["ReduceMax", "Softmax", "CumSum", "Slice"])
def test_rows_that_meet_only_for_values_that_no_sample_has(step, tmp_path, repo):
    graph = Graph()
    vectors = graph.op("Gather", graph.random("items", 300, 4), graph.input("keys", "int64", "batch", 3))
    own, price = graph.head(vectors, 12), graph.input("price", "float32", "batch", 1)
    if step == "Slice":
        parts = graph.op(step, own, [1], [2**62]), graph.op(step, own, [0], [1])
        mixed = graph.op("Concat", *parts, axis=0)
    else:
        mixed = graph.op(step, own, np.int64(0)) if step == "CumSum" else graph.op(step, own, **ACROSS[step])
    path = graph.save(tmp_path / "model.onnx", graph.op("Where", graph.op("Less", price, np.float32(50)), own, mixed))
    assert re.search(f"not merge requests, because {step} '.*' works across the rows", str(convert(path, repo).notes))
    with pytest.raises(migrate.InputError, match="it isn't split for you"):
        score(repo, keys=np.ones((65, 3), int), price=np.full((65, 1), 99.0))


def test_a_constant_that_takes_only_its_type_from_the_request_joins_no_rows(tmp_path, repo):
    graph = Graph()
    vectors = graph.op("Gather", graph.random("items", 300, 4), graph.input("keys", "int64", "batch", 3))
    scaled = graph.op("Softmax", graph.op("Mul", vectors, graph.op("CastLike", 2.0, vectors)))
    convert(graph.save(tmp_path / "model.onnx", scaled), repo)
    assert open_version(repo).manifest.is_batched


@pytest.mark.parametrize(("op", "axis"), [("Softmax", 0), ("LogSoftmax", -1), ("ArgMax", 0), ("ArgMin", -1)])
def test_a_step_along_the_only_dimension_builds(op, axis, tmp_path, repo):
    graph, keys = Graph(), np.array([4, 299, 17])
    scores = graph.op("Gather", graph.random("items", 300), graph.input("keys", "int64", "batch"))
    path = graph.save(tmp_path / "model.onnx", graph.op("Cast", graph.op(op, scores, axis=axis), to=1))
    convert(path, repo)
    np.testing.assert_allclose(score(repo, keys=keys), original(path, keys=keys), atol=1e-6)
    assert migrate.build(repo, runtime="rtx").engine_bytes


def test_sampled_keys_reach_all_over_each_table(tmp_path, repo):
    graph = Graph()
    mixed, parts = graph.input("x", "float32", "batch", 3), []
    for column, rows in (0, 100_000), (2, 40):
        keys = graph.op("Cast", graph.op("Gather", mixed, [column], axis=1), to=7)
        parts.append(graph.op("Gather", graph.random(f"t{column}", rows, 2), keys))
    convert(graph.save(tmp_path / "model.onnx", graph.head(graph.op("Concat", *parts, axis=1), 4)), repo)
    sampled = np.load(repo / "m/1/probe.npz")["0/inputs/x"]
    assert sampled.max(axis=0)[[0, 2]].tolist() == [99_999, 39]
    assert len(np.unique(sampled[:, 0] // 10_000)) >= 10
    assert 0 < sampled[:, 1].std() < 1


def test_a_wrong_row_is_caught_where_the_weights_are_near_zero(tmp_path, repo, monkeypatch):
    path = one_table(tmp_path / "source/model.onnx", scale=1e-6)
    convert(path, repo)
    right = HostTable.lookup
    monkeypatch.setattr(HostTable, "lookup", lambda table, keys, *more: right(table, keys ^ 1, *more))
    with pytest.raises(migrate.CheckError, match=r"(?s)though the outputs do.*the table 'items'"):
        convert(path, tmp_path / "wrong")
    assert not migrate.verify(repo).passed
    shutil.rmtree(path.parent)
    assert not migrate.verify(repo).passed
    monkeypatch.undo()
    assert migrate.verify(repo).passed


def test_input_supplies_what_cannot_be_sampled(tmp_path, repo):
    graph = Graph()
    keys = graph.op("Sub", graph.input("keys", "int64", "batch", 3), np.int64(10**6))
    path = graph.save(tmp_path / "model.onnx", graph.head(graph.op("Gather", graph.random("items", 300, 4), keys), 12))
    graph.nodes[1].input[0] = graph.random("tiny", 5, 4)
    stays = graph.save(tmp_path / "stays.onnx", graph.nodes[-1].output[0])
    for each in path, stays:
        assert "--input" in refusal("convert", each, "-o", repo, "--min-table-size", "1kB")
    request = {"keys": 10**6 + np.arange(30).reshape(10, 3)}
    assert "Only --input was checked" in str(convert(path, repo, inputs=request))
    assert migrate.verify(repo).passed
    assert "Only --input" in str(migrate.update(repo, path, engine="skip"))
    convert(stays, repo, name="stays", inputs={"keys": 10**6 + request["keys"] % 5}, min_table_size="1kB")


def test_scores_that_are_masked_with_infinity_get_advice(tmp_path, repo):
    graph = Graph()
    scores = graph.op("Gather", graph.random("items", 300, 2), graph.input("keys", "int64", "batch"))
    path = graph.save(tmp_path / "model.onnx", graph.op("Add", scores, np.float32([0, -np.inf])))
    assert "export it with -1e9" in refusal("convert", path, "-o", repo)


def test_every_operator_that_tensorrt_lacks_is_named_at_once(tmp_path, repo):
    graph = Graph(opset=18)
    keys = graph.op("Unique", graph.op("BitwiseAnd", graph.input("keys", "int64", "batch", 3), np.int64(255)))
    path = graph.save(tmp_path / "model.onnx", graph.op("Mystery", graph.op("Gather", graph.random("t", 300, 4), keys)))
    message = refusal("convert", path, "-o", repo)
    assert all(part in message for part in ("BitwiseAnd 'bitwiseand0'", "Unique 'unique1'", "Mystery", "Export"))
    assert len(migrate.inspect(path).obstacles) == 2


@pytest.mark.parametrize("op", ["CumProd", "DFT", "Log1p"])
def test_so_is_one_of_a_recent_opset(op):
    graph = Graph()
    graph.op(op, "x")
    (line,) = unsupported_operators(onnx.GraphProto(node=graph.nodes))
    assert line.startswith(f"TensorRT can't take {op} ")


def test_a_free_length_is_bounded_for_the_engine(tmp_path, repo):
    graph = Graph()
    vectors = graph.op("Gather", graph.random("items", 300, 4), graph.input("keys", "int64", "batch", "length"))
    convert(graph.save(tmp_path / "model.onnx", vectors), repo, max_bag_size=20)
    assert open_version(repo).manifest.profile == {"keys": ((1, 1), (64, 20), (64, 20))}
    assert json.loads((repo / "ps.json").read_text())["models"][0]["maxnum_catfeature_query_per_table_per_sample"] == [
        20
    ]
    dims = [
        [dim.dim_param or dim.dim_value for dim in each.type.tensor_type.shape.dim]
        for each in load_onnx(repo).graph.input
    ]
    assert dims == [["batch", "length"]]
    assert migrate.build(repo, runtime="rtx").plugin_nodes_cut == 1
