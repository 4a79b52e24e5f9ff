"""Tables in memory, and how a table's columns reach each kind of model."""

import importlib.util

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from tests.scoring.samples import COLUMNS, IDS, INPUTS, NAMED, assert_close, assert_right
from tests.sources.old_repository.workflow.steps import fitted
from tests.sources.onnx import models
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert
from tests.support.ensembles import CLICKS
from tests.support.environment import require
from tests.support.triton import serving

RAW = {name: array.reshape(-1).tolist() for name, array in np.load(CLICKS.request).items()}


def test_arrow_tables_by_slot_or_by_input(model, small_batches):
    chunked = pa.concat_tables([pa.table(COLUMNS)[:3], pa.table(COLUMNS)[3:]])
    by_input = pa.table({name: array.tolist() for name, array in INPUTS.items()})
    with migrate.load(model) as loaded:
        for table in chunked, pa.record_batch(COLUMNS), chunked.to_reader():
            assert_right(model, loaded.predict(table, **NAMED)["label"])
        assert_right(model, loaded.predict(by_input)["label"])
        for wrong, words in ([1, 2], "found list"), (chunked, "--key-columns"), (chunked[:0], "no rows"):
            with pytest.raises(migrate.InputError, match=words):
                loaded.predict(wrong)


def test_pandas_frames_with_an_index_and_columns_that_arrow_cannot_hold(model, small_batches):
    require(importlib.util.find_spec("pandas"), "pandas is not installed")
    import pandas as pd

    frame = pd.DataFrame(COLUMNS | {"junk": [object(), 1, "a", None, 2.5]}).set_index("id")
    frame = frame.astype({"user": "category", "y": "Int64"})
    table = migrate.predict(model, frame, keep_columns=["id"], **NAMED).to_arrow()
    assert table["id"].to_pylist() == IDS
    assert_right(model, table["label"])
    with migrate.load(model) as loaded:
        assert_right(model, loaded.predict(frame, **NAMED)["label"])
    with pytest.raises(migrate.InputError, match="'junk', should hold values of one plain type"):
        migrate.predict(model, frame, keep_columns=["junk"], **NAMED)


def test_raw_columns_give_trainings_answers(clicks):
    right = np.load(CLICKS.expected[1])["OUTPUT0"]
    assert_close(migrate.predict(clicks, pa.table(RAW), name="clicks_ens").to_arrow()["OUTPUT0"], right)
    unnamed = migrate.predict(clicks, pa.table(RAW))
    assert_close(unnamed.outputs["label"], right)
    assert "went through the workflow" in unnamed.notes[0]
    with migrate.load(clicks, name="clicks_ens") as loaded:
        for given in pa.table(RAW), RAW:
            assert_close(loaded.predict(given)["OUTPUT0"], right)
    with pytest.raises(migrate.InputError, match="looks transformed"):
        migrate.predict(clicks, pa.table(RAW | {"age": [0.5] * 48}), name="clicks_ens")


def test_a_null_does_not_round_the_large_ids_beside_it(repo, tmp_path):
    workflow = fitted("strings_and_large_ids", tmp_path)
    migrate.convert(workflow.add_to(tmp_path / "exports/old"), repo, backend="cpu", slot_sizes=workflow.slot_sizes)
    rows, right = workflow.case["request"], migrate.predict(repo, workflow.reply()).outputs["OUTPUT0"]
    name = next(name for name, cells in rows.items() if isinstance(cells[0], int) and max(cells) > 2**53)
    with_gap = pa.table(rows | {name: [rows[name][0], None, *rows[name][2:]]})
    scores = migrate.predict(repo, with_gap).outputs["label"]
    assert_close(np.delete(scores, 1), np.delete(right, 1))
    assert_close(scores[1], migrate.predict(repo, with_gap[1:2]).outputs["label"])
    with pytest.raises(migrate.InputError, match="may have been rounded"):
        migrate.predict(repo, pa.table(rows | {name: np.array(rows[name], float)}))


def test_a_model_that_mixes_samples_gets_full_batches_and_a_note(repo, tmp_path):
    graph = graphs.dlrm((2, 1), dense_dim=2)
    graph["layers"][5] |= {"type": "PReLU_Dice", "prelu_dice_param": {"alpha": 0.2, "eps": 1e-8}}
    convert(write_checkpoint(tmp_path / "c", graph), repo, max_batch_size=3)
    result = migrate.predict(repo, pa.table(COLUMNS), **NAMED)
    first = migrate.predict(repo, {name: array[:3] for name, array in INPUTS.items()})
    assert_close(result.outputs["label"][:3], first.outputs["label"])
    assert "depend on the other rows" in result.notes[0]


def onnx_model(path):
    graph = models.Graph()
    table = graph.random("items", 300, 4)
    history = graph.op("Flatten", graph.op("Gather", table, graph.input("history", "int64", "batch", 2, 3)))
    item = graph.op("Gather", table, graph.input("item", "int32", "batch"))
    joined = graph.op("Concat", history, item, graph.input("dense", "float32", "batch", 2), axis=1)
    return graph.save(path, graph.head(joined, 30))


ONNX_INPUTS = {
    "history": np.arange(30).reshape(5, 2, 3),
    "item": np.arange(5, dtype=np.int32),
    "dense": INPUTS["dense"] / 1000,
}
ONNX_COLUMNS = {name: array.tolist() for name, array in ONNX_INPUTS.items()}


def test_an_onnx_model_takes_a_column_for_each_input(repo, tmp_path):
    models.convert(path := onnx_model(tmp_path / "model.onnx"), repo)
    right = models.original(path, **ONNX_INPUTS)
    assert_close(migrate.predict(repo, pa.table(ONNX_COLUMNS)).outputs["score"], right)
    lines = (f'"{list(range(6 * n, 6 * n + 6))}",{n},{x},{y}\n' for n, (x, y) in enumerate(ONNX_COLUMNS["dense"]))
    (tmp_path / "in.csv").write_text("".join(["history,item,x,y\n", *lines]))
    assert_close(migrate.predict(repo, tmp_path / "in.csv", dense_columns=["x", "y"]).outputs["score"], right)
    for change, options, words in (
        ({"history": ONNX_INPUTS["history"].transpose(0, 2, 1).tolist()}, {}, r"nested lists of shape \[3, 2\]"),
        ({"dense": [[1.0]] * 4 + [[1.0, 2.0]]}, {}, "Pad them"),
        ({"dense": [1.0] * 5}, {}, "1 values in a row"),
        ({"item": [2**40] * 5}, {}, "don't fit int32"),
        ({}, {"key_columns": ["item"]}, "one integer input"),
    ):
        with pytest.raises(migrate.InputError, match=words):
            migrate.predict(repo, pa.table(ONNX_COLUMNS | change), **options)


def test_a_server_scores_tables_for_models_and_ensembles(repo, tmp_path):
    workflow = fitted("lists", tmp_path)
    migrate.convert(workflow.add_to(tmp_path / "exports/old"), repo, backend="cpu", slot_sizes=workflow.slot_sizes)
    models.convert(path := onnx_model(tmp_path / "model.onnx"), repo, name="exported", backend="cpu")
    right = np.tile(migrate.predict(repo, workflow.reply(), name="m").outputs["OUTPUT0"], 2)
    rows = {name: cells * 2 for name, cells in workflow.case["request"].items()}
    pq.write_table(pa.table(rows | {"id": range(80)}), raw := tmp_path / "raw.parquet")
    with serving(repo) as server:
        for name, url, output in ("m_ens", server.http_url, "OUTPUT0"), ("m", server.grpc_url, "label"):
            result = migrate.predict(repo, raw, tmp_path / "out.parquet", name=name, url=url, keep_columns=["id"])
            found = pq.read_table(result.output)
            assert (found.column_names, found["id"].to_pylist()) == (["id", output], list(range(80)))
            assert_close(found[output], right)
        served = migrate.predict(repo, pa.table(ONNX_COLUMNS), name="exported", url=server.http_url)
        assert_close(served.outputs["score"], models.original(path, **ONNX_INPUTS))
        with pytest.raises(migrate.InputError, match="C2 has missing values"):
            migrate.predict(repo, pa.table(rows | {"C2": [None, *rows["C2"][1:]]}), name="m_ens", url=server.http_url)
