"""Padding, pooling, offsets and key types, against values worked out by hand."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import migrate
from migrate.graph.plugin_nodes import plugin_calls, without_plugins
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint, write_table
from tests.support.converting import TABLE, answers, convert, load_onnx, op_types, refusal, requests

MODES = [{}, {"lookup": "embedded"}, {"plugin": "merlin"}]
INT64 = np.iinfo(np.int64)


def scalar_table(tmp_path, nnz, values, combiner="sum"):
    folder = write_checkpoint(tmp_path / "checkpoint", graphs.bare_embedding(nnz, width=1, combiner=combiner))
    write_table(folder / TABLE, list(values), list(values.values()))
    return folder


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("combiner", "expected"),
    [("sum", [[9, 4, 8], [2, 0, 0], [0, 0, 1]]), ("mean", [[3, 4, 4], [1, 0, 0], [0, 0, 1]])],
)
def test_unknown_keys_count_in_a_mean_and_padding_does_not(combiner, expected, mode, tmp_path):
    folder = scalar_table(tmp_path, (3, 1, 2), {0: 1, 5: 2, 6: 4}, combiner)
    keys = [[0, 6, 6, 6, 6, 6], [5, -1, 99, -1, 99, 7], [-1, -1, -1, 99, -1, 0]]
    assert answers(folder, {"keys": keys}, **mode)["out"].tolist() == expected


@pytest.mark.parametrize("mode", MODES)
def test_padding_never_gets_an_offset(mode, tmp_path):
    folder = scalar_table(tmp_path, (1, 1, 2), {key: key + 1 for key in range(9)})
    keys = [[0, 0, 0, 2], [-1, -1, -1, 1]]
    assert answers(folder, {"keys": keys}, slot_sizes=[2, 4, 3], **mode)["out"].tolist() == [[1, 3, 16], [0, 0, 8]]


def test_offsets_run_on_across_inputs_in_their_declared_order(tmp_path):
    graph = graphs.graph(
        graphs.data(0, first=[1, 1], second=[1]),
        graphs.embedding("second", "b", 1),
        graphs.embedding("first", "a", 1),
        graphs.layer("Concat", ["a", "b"], "out"),
    )
    folder = write_checkpoint(tmp_path / "checkpoint", graph)
    write_table(folder / TABLE, [5, 6], [50, 60])
    write_table(folder / "model1_sparse_1000.model", range(5), range(5))
    assert answers(folder, {"first": [[1, 2]], "second": [[1]]}, slot_sizes=[2, 3, 2])["out"].tolist() == [[1, 4, 60]]


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
@pytest.mark.parametrize(
    "stored",
    [[7], [3, 4, 5], [5, 3, 4], [-9, -7, -6], [INT64.max, INT64.max - 1], [INT64.min, 0, 2**53, 2**53 + 1, INT64.max]],
    ids=["one", "range", "shuffled", "gaps", "top", "extremes"],
)
def test_every_int64_key_is_exact(stored, lookup, tmp_path):
    values = {key: number + 1 for number, key in enumerate(stored)}
    near = {key + step for key in (*stored, 0) for step in (-1, 0, 1, 2**32)} | {INT64.min, INT64.max}
    asked = sorted(key for key in near if INT64.min <= key <= INT64.max)
    found = answers(scalar_table(tmp_path, (1,), values), {"keys": np.array(asked)[:, None]}, lookup=lookup)["out"]
    assert found[:, 0].tolist() == [values.get(key, 0) for key in asked]


def test_a_table_that_stores_minus_one_needs_another_padding_key(tmp_path, repo):
    folder = scalar_table(tmp_path, (2,), {-1: 6, 3: 2}, "mean")
    assert "--padding-key" in refusal("convert", folder, "-o", repo)
    assert "stores the key 3" in refusal("convert", folder, "-o", repo, "--padding-key", "3")
    assert answers(folder, {"keys": [[-1, 3], [-1, -5]]}, padding_key=-5)["out"].tolist() == [[4], [6]]


def test_a_one_hot_lookup_is_the_plugin_node_alone(tmp_path, repo):
    convert(scalar_table(tmp_path, (1, 1), {0: 1}, "mean"), repo)
    assert op_types(repo) == ["HPS_TRT", "Reshape", "Identity"]
    node = load_onnx(repo).graph.node[0]
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == {
        "ps_config_file": str(repo / "ps.json").encode(),
        "model_name": b"m-v1",
        "table_id": 0,
        "emb_vec_size": 1,
    }


def test_a_sum_needs_no_mask(tmp_path, repo):
    convert(scalar_table(tmp_path, (2, 2), {0: 1}), repo)
    assert set(op_types(repo)) == {"HPS_TRT", "Reshape", "ReduceSum", "Identity"}


@pytest.mark.parametrize("options", [{}, {"slot_sizes": [2, 2]}, {"padding_key": 77}])
@pytest.mark.parametrize("highest", [3, 2**31 - 1])
def test_minus_one_never_reaches_merlins_plugin(options, highest, tmp_path, repo):
    convert(scalar_table(tmp_path, (1, 2), {0: 1, highest: 2}), repo, plugin="merlin", **options)
    model = load_onnx(repo)
    (keys,) = ReferenceEvaluator(without_plugins(model, [call.keys for call in plugin_calls(model)])).run(
        None, {"keys": np.int32([[-1, -1, -3], [77, 77, -1]])}
    )
    assert keys.dtype == np.int32
    assert not np.isin(keys, [-1, 0, highest]).any()
    assert len(plugin_calls(model)) == 1


@pytest.mark.parametrize("key", [2**31, 2**32 + 1, -2])
def test_merlin_refuses_keys_that_it_would_truncate(key, tmp_path, repo):
    folder = scalar_table(tmp_path, (1,), {1: 1, key: 2})
    assert "would truncate" in refusal("convert", folder, "-o", repo, "--plugin", "merlin")


def test_a_request_is_never_truncated_to_int32(tmp_path):
    with pytest.raises(migrate.InputError, match="don't fit int32"):
        answers(scalar_table(tmp_path, (1,), {1: 1}), {"keys": [[2**32 + 1]]}, plugin="merlin")


def test_an_embedded_model_is_standard_onnx_that_any_runtime_runs(checkpoint, repo):
    convert(checkpoint, repo, lookup="embedded")
    path = repo / "m/1/model.onnx"
    onnx.checker.check_model(path, full_check=True)
    assert not (repo / "ps.json").exists()
    expected = answers(checkpoint, requests())["label"]
    for runtime in onnxruntime.InferenceSession(path), ReferenceEvaluator(onnx.load(path)):
        np.testing.assert_allclose(runtime.run(None, requests())[0], expected, atol=1e-6)
