"""EmbeddingBag, as PyTorch's two exporters write it."""

import numpy as np
import onnx
import pytest

import migrate
from migrate.graph.plugin_nodes import plugin_calls
from migrate.graph.stages import StagedGraph
from migrate.graph.wiring import all_graphs, all_nodes
from tests.sources.onnx.models import EXPORTS, convert, exported, original, score
from tests.support.converting import load_onnx, op_types, refusal

NAMES = sorted(path.stem for path in EXPORTS.glob("*.onnx"))


@pytest.mark.parametrize("name", NAMES)
def test_it_answers_as_pytorch_does_and_builds(name, repo):
    path, request, answer = exported(name)
    convert(path, repo, max_bag_size=4)
    assert "HPS_TRT" in op_types(repo)
    assert not {"Loop", "If", "Split"} & set(op_types(repo))
    np.testing.assert_allclose(score(repo, **request), answer, atol=1e-6)
    assert migrate.build(repo, runtime="rtx").engine_bytes


def test_a_request_may_have_no_keys_at_all(repo):
    path, request, answer = exported("max_script")
    convert(path, repo, max_bag_size=4)
    np.testing.assert_allclose(score(repo, keys=request["keys"][:0], offsets=[0, 0]), answer[[1, 1]], atol=1e-6)


def test_offsets_need_a_limit_and_a_matrix_does_not(repo):
    assert "--max-bag-size" in refusal("convert", EXPORTS / "max_dynamo.onnx", "-o", repo)
    convert(EXPORTS / "matrix_dynamo.onnx", repo)
    assert "dynamic_batching" in (repo / "m/config.pbtxt").read_text()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("max_script", {"offsets": [0, 5]}),
        ("max_script", {"offsets": [0, 4, 3, 6]}),
        ("weighted_dynamo", {"offsets": [-1, 2, 5]}),
        ("mean_dynamo", {"offsets": [0, 4, 8]}),
        ("mean_script", {"offsets": [0, 4, 8, 10]}),
        ("jagged_dynamo", {"lengths": [5, 0, 2, 2]}),
        ("jagged_dynamo", {"lengths": [1, 1, 2, 2]}),
    ],
)
def test_a_long_bag_or_senseless_offsets_give_an_error_and_in_the_graph_nan(name, change, repo):
    path, request, _ = exported(name)
    convert(path, repo, max_bag_size=4, lookup="embedded")
    request |= {key: np.array(values) for key, values in change.items()}
    with pytest.raises(migrate.InputError, match="more than the 4 keys of --max-bag-size"):
        score(repo, **request)
    # This is the file that an engine is built from. Most of these models end in a Relu, which may swallow a NaN.
    assert np.isnan(StagedGraph(load_onnx(repo), ["score"], folder=repo / "m/1").run(request, None)["score"]).all()


def test_sizes_must_agree(repo):
    path, request, _ = exported("weighted_script")
    convert(path, repo, max_bag_size=4)
    with pytest.raises(migrate.InputError, match="'keys' has 9, 'weights' has 8"):
        score(repo, **request | {"weights": request["weights"][1:]})
    with pytest.raises(migrate.InputError, match="in bags of any length, so it isn't split"):
        score(repo, **request | {"offsets": np.zeros(66, int)})
    convert(EXPORTS / "jagged_dynamo.onnx", repo, name="two", max_bag_size=4)
    with pytest.raises(migrate.InputError, match="2 for each row"):
        migrate.predict(repo, {"keys": [1, 2, 3], "lengths": [1, 1, 1]}, name="two")


def changed(name, tmp_path, old, new):
    model = onnx.load(EXPORTS / f"{name}.onnx")
    inner = [node for body in list(all_graphs(model.graph))[1:] for node in body.node]
    next(node for node in inner if node.op_type == old).op_type = new
    onnx.save(model, tmp_path / "changed.onnx")
    return tmp_path / "changed.onnx"


def test_a_loop_that_is_nearly_a_bag_is_left_alone(tmp_path, repo):
    path, request = changed("weighted_script", tmp_path, "Mul", "Add"), exported("weighted_script")[1]
    (table,) = migrate.inspect(path, min_table_size=100).graph_tables
    assert not table.moves
    assert "no known form" in table.reason
    convert(path, repo, inputs=request)
    model = load_onnx(repo)
    assert not plugin_calls(model)
    assert "Loop" in {node.op_type for node in all_nodes(model.graph)}
    np.testing.assert_allclose(score(repo, **request), original(path, **request), atol=1e-6)


def test_such_a_loop_over_sequences_is_refused(tmp_path, repo):
    message = refusal("convert", changed("max_dynamo", tmp_path, "ReduceMax", "ReduceMin"), "-o", repo)
    assert "SequenceInsert" in message
    assert "not a known export of EmbeddingBag" in message
