"""predict and verify with an ensemble's name, and --data before and after the workflow."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from tests.sources.old_repository.old import assert_scores, has
from tests.sources.old_repository.workflow.steps import fitted
from tests.support.converting import refusal
from tests.support.ensembles import CLICKS, ENSEMBLE, SIZES, convert_day_1

RAW = ENSEMBLE / "day1_heldout.parquet"


@pytest.fixture(scope="module")
def day1(tmp_path_factory):
    repository = tmp_path_factory.mktemp("raw") / "repo"
    assert convert_day_1(repository).models[0].workflow_comparison.passed
    return repository


def describe(folder, table):
    roles = {"cats": ["user", "item", "site"], "conts": ["age", "price"], "labels": ["label"]}
    listed = {k: [{"col_name": n, "index": table.column_names.index(n)} for n in names] for k, names in roles.items()}
    (folder / "_metadata.json").write_text(json.dumps(listed))
    pq.write_table(table, folder / "part.parquet")
    return folder


def test_verify_holds_an_ensemble_to_the_answers_of_training(day1):
    def passes(day):
        return migrate.verify(day1, name="clicks_ens", inputs=CLICKS.request, expected=CLICKS.expected[day]).passed

    assert (passes(1), passes(2)) == (True, False)
    assert "raw columns through clicks_nvt version 1" in str(migrate.verify(day1))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"age": [2**40] * 48}, "don't fit int32"),
        ({"site": [1] * 48}, "expected strings"),
        ({"item": [1]}, "1 samples"),
    ],
)
def test_bad_columns_are_refused(day1, change, words):
    with pytest.raises(migrate.InputError, match=words):
        migrate.predict(day1, dict(np.load(CLICKS.request)) | change, name="clicks_ens")


def test_raw_and_transformed_columns_of_the_same_names_are_told_apart(day1, tmp_path):
    raw = migrate.verify(day1, data=RAW, min_auc=0.8).data
    assert (raw.passed, raw.through_workflow) == (True, True)
    table = pq.read_table(RAW)
    assert migrate.verify(day1, data=describe(tmp_path, table)).data.labels == raw.labels

    made = CompiledStep(day1 / "clicks_nvt/1").transform({name: table[name].to_numpy() for name in table.column_names})
    ids, dense = made["CATCOLUMN"].reshape(-1, 3) - np.cumsum([0, *SIZES[1][:-1]]), made["DES"].reshape(-1, 2)
    table = pa.table([*ids.T, *dense.T, table["label"]], ["user", "item", "site", "age", "price", "label"])
    transformed = migrate.verify(day1, name="clicks_ens", data=describe(tmp_path, table)).data
    assert (transformed.labels, transformed.through_workflow) == (raw.labels, False)
    assert has(transformed.notes, "the workflow", "wasn't checked")


def test_lists_go_through_as_requests_and_as_data(repo, tmp_path):
    workflow = fitted("lists", tmp_path)
    migrate.convert(workflow.add_to(tmp_path / "exports/old"), repo, backend="cpu", slot_sizes=workflow.slot_sizes)
    scores = migrate.predict(repo, workflow.request(), name="m_ens").outputs["OUTPUT0"]
    assert_scores(scores, migrate.predict(repo, workflow.reply()).outputs["OUTPUT0"])
    pq.write_table(pa.table(workflow.case["request"] | {"y": scores > np.median(scores)}), tmp_path / "raw.parquet")
    assert "--label-columns" in refusal("verify", repo, "--data", tmp_path / "raw.parquet")
    assert migrate.verify(repo, data=tmp_path / "raw.parquet", label_columns="y", min_auc=1).passed


def test_a_workflow_that_needs_nvtabular_is_left_to_a_server(repo, tmp_path):
    workflow = fitted("feature_lambda", tmp_path)
    migrate.convert(workflow.add_to(tmp_path / "exports/old"), repo, backend="cpu", slot_sizes=workflow.slot_sizes)
    assert "Give --url" in refusal("verify", repo, "--name", "m_ens")
    assert has(migrate.verify(repo).notes, "needs NVTabular and wasn't checked")
