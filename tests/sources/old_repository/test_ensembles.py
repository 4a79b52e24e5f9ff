"""What `convert` does with ensembles and their steps. The real NVTabular is in test_nvtabular.py."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import migrate
from tests.sources.old_repository.old import add_ensemble, add_model_out_of_order, add_old_model, has
from tests.support import graphs as g
from tests.support.cases import cli

CATS, CONTS = ["C1", "C2", "C3"], ["I1", "I2", "I3"]
COLUMNS = dict.fromkeys(CATS, "INT64") | dict.fromkeys(CONTS, "FP32")
TRAINING_SCRIPT = {"model.py": "import hugectr\n"}
# Loading this as a pickle would raise.
WORKFLOW = {"workflow/workflow.pkl": "no pickle", "workflow/metadata.json": '{"versions": {"nvtabular": "23.02.00"}}'}


def with_ensemble(old, files, cardinalities=(), cats=CATS, **keywords):
    add_old_model(old, "m", g.dlrm(kind=g.LOCALIZED))
    add_ensemble(old, "m", COLUMNS, files, {"cats": cats, "conts": CONTS}, **keywords)
    for column, count in zip(CATS, cardinalities, strict=False):
        (folder := old / "m_nvt/1/workflow/categories").mkdir(exist_ok=True)
        pq.write_table(pa.table({column: range(count)}), folder / f"unique.{column}.parquet")
    return old


def step_settings(new):
    return json.loads((new / "m_nvt/1/step.json").read_text())


def test_a_broken_step_with_its_workflow_is_replaced(old, new):
    shutil.rmtree(with_ensemble(old, TRAINING_SCRIPT | WORKFLOW, (10, 10, 10)) / "m_ens/1")
    result = migrate.convert(old, new, engine="skip")
    assert result.passed and has(result.notes, "needs NVTabular 23.02.00")
    assert (new / "m_nvt/1/model.py.old").read_text() == "import hugectr\n"
    assert "migrate" not in "".join(line for line in (new / "m_nvt/1/model.py").open() if "import " in line)
    assert (step_settings(new)["cats"], step_settings(new)["slot_sizes"]) == (CATS, None)
    assert (new / "m_ens/config.pbtxt").read_text() == (old / "m_ens/config.pbtxt").read_text()
    assert (new / "m_ens/1").is_dir()


def test_slot_sizes_win_over_cardinalities_that_the_table_refutes(old, new):
    with_ensemble(old, WORKFLOW, (10, 13, 10))
    assert has(migrate.convert(old, new.with_name("bad"), engine="skip").problems, "answer wrongly", "10,13,10")
    result = migrate.convert(old, new, engine="skip", slot_sizes=[10, 10, 10])
    assert result.passed and has(result.notes, "--slot-sizes, 10,10,10", "cardinalities, 10,13,10")
    assert step_settings(new)["slot_sizes"] == [10, 10, 10]


def test_columns_follow_the_inputs_where_the_tables_are_in_another_order(old, new):
    add_ensemble(add_model_out_of_order(old, "m"), "m", COLUMNS, WORKFLOW, {"cats": CATS, "conts": CONTS})
    assert migrate.convert(old, new, engine="skip", slot_sizes=[10, 10, 12]).passed
    assert (step_settings(new)["slot_sizes"], step_settings(new)["slot_columns"]) == ([10, 10, 12], [1, 2, 0])


def test_an_early_releases_columns_and_sizes_are_read_from_the_workflow_folder(old, new):
    files = {
        "workflow/column_types.json": json.dumps({"cats": CATS[::-1], "conts": CONTS}),
        "workflow/slot_size_array.json": "[10, 10, 10]",
    }
    add_ensemble(add_old_model(old, "m"), "m", COLUMNS, WORKFLOW | files)
    assert migrate.convert(old, new, engine="skip").passed
    assert (step_settings(new)["cats"], step_settings(new)["slot_sizes"]) == (CATS[::-1], [10, 10, 10])


@pytest.mark.parametrize(
    ("files", "keywords", "cause"),
    [
        (TRAINING_SCRIPT, {}, "m_nvt/1/model.py imports hugectr"),
        ({"model.py": "from nvtabular.inference.workflow.hugectr import X"}, {}, "ended with release 23.05"),
        ({"model.py": "print('hello')"}, {}, "has no TritonPythonModel"),
        ({"model.py": "def ("}, {}, "not valid Python"),
        ({}, {}, "model.py is missing"),
        (WORKFLOW, {"cats": CATS[:2]}, "2 categorical columns, and its model has 3 slots"),
        (WORKFLOW, {"key_type": "UINT32"}, "TYPE_UINT32 in m_nvt and TYPE_INT64 in m"),
        (None, {}, "needs the model 'm_nvt'"),
    ],
)
def test_an_ensemble_that_cannot_load_is_explained_and_exits_1(old, new, files, keywords, cause):
    with_ensemble(old, files, **keywords)
    if files is None:
        shutil.rmtree(old / "m_nvt")
    result = cli("convert", old, "-o", new, "--engine", "skip")
    assert result.exit_code == 1
    assert has(result.stdout.splitlines(), "Problem:", cause)
    assert migrate.verify(new).passed


def test_an_ensemble_waits_for_its_own_model(old, new):
    add_old_model(with_ensemble(old, WORKFLOW), "other")
    assert migrate.convert(old, new, engine="skip", name="other").copied == ()
    result = migrate.convert(old, new, engine="skip", name="m")
    assert result.passed and result.copied == ("m_nvt", "m_ens")
