import numpy as np
import pytest

import migrate
from migrate.common.row_formats import INT8
from migrate.repository.versions import open_version
from tests.sources.onnx.models import Graph, convert, one_table, score, with_plugin


@pytest.mark.parametrize("lookup", ["hps", "embedded"])
def test_rows_are_rounded_and_the_default_is_not(lookup, tmp_path, repo):
    path, rows = with_plugin(tmp_path, default_value_for_each_table=[0.1])
    convert(path, repo, rows="int8", lookup=lookup)
    np.testing.assert_array_equal(score(repo, keys=[[4, 5]]), np.float32([[INT8.rounded(rows)[2], [0.1] * 4]]))


def test_an_update_keeps_the_rows_and_tf32(tmp_path, repo):
    convert(one_table(tmp_path / "first.onnx"), repo, rows="fp16", precision="tf32")
    migrate.update(repo, retrained := one_table(tmp_path / "second.onnx", seed=1), engine="skip")
    options = open_version(repo, "m", 2).manifest.options
    assert (options.rows, options.precision) == ("fp16", "tf32")
    retrained.unlink()
    comparison = migrate.verify(repo, model_version=2).comparison
    assert comparison.worst_error < 1e-6 < comparison.rounding.worst_shift


def test_an_output_of_ids_may_change_with_the_rounding(tmp_path, repo):
    graph = Graph()
    nearly_tied = graph.constant(np.float32([[0, 0, 1, 1.0001]]).repeat(300, axis=0), "items")
    best = graph.op("ArgMax", graph.op("Gather", nearly_tied, graph.input("keys", "int64", "batch", 1)), axis=2)
    comparison = convert(graph.save(tmp_path / "m.onnx", best, "int64"), repo, rows="fp16").models[0].comparison
    assert (comparison.worst_error, comparison.rounding.worst_shift, score(repo, keys=[[7]]).item()) == (0, 1, 2)


def test_tf32_is_refused_for_a_model_in_float16(tmp_path, repo):
    graph = Graph()
    vectors = graph.op(
        "Gather", graph.random("items", 300, 4, dtype="float16"), graph.input("keys", "int64", "batch", 1)
    )
    with pytest.raises(migrate.InputError, match="computes in float16"):
        convert(graph.save(tmp_path / "m.onnx", graph.op("Tanh", vectors), "float16"), repo, precision="tf32")
