"""Tables in memory, and how a table's columns reach each kind of model."""

import importlib.util

import numpy as np
import pyarrow as pa
import pytest

import migrate
from tests.scoring.samples import (
    COLUMNS,
    IDS,
    INPUTS,
    NAMED,
    ONNX_COLUMNS,
    ONNX_INPUTS,
    assert_close,
    assert_right,
    onnx_model,
)
from tests.sources.old_repository.workflow.steps import fitted
from tests.sources.onnx import models
from tests.support import graphs
from tests.support.checkpoints import write_checkpoint
from tests.support.converting import convert
from tests.support.ensembles import CLICKS
from tests.support.environment import require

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


def test_named_key_columns_never_go_through_the_workflow(clicks):
    ids = {"age": [1], "user": [2], "item": [3], "site": [4], "price": [0.5]}
    named = {"dense_columns": ["age", "price"], "key_columns": ["user", "item", "site"]}
    with migrate.load(clicks) as loaded:
        right = loaded.predict({"dense": [[1, 0.5]], "keys": [[2, 3, 4]]})["label"]
        assert_close(loaded.predict(pa.table(ids), **named)["label"], right)
        with pytest.raises(migrate.InputError, match="looks raw"):
            loaded.predict(pa.table(ids | {"user": [-1]}), **named)
        with pytest.raises(migrate.InputError, match="are for tables"):
            loaded.predict(ids, **named)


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
