"""What `convert` does with ensembles and their steps. The workflows themselves are tested in workflow/."""

import json
import shutil

import pytest

import migrate
from migrate.triton.config import read_config
from tests.sources.old_repository.old import add_ensemble, add_model_out_of_order, add_old_model, has
from tests.sources.old_repository.workflow.steps import fitted
from tests.support import graphs as g
from tests.support.cases import cli

CATS, CONTS = ["C1", "C2", "C3"], ["I1", "I2", "I3"]
COLUMNS = {"C1": "INT32", "C2": "INT64", "C3": "FP64", "I1": "INT32", "I2": "FP32", "I3": "FP64"}
TRAINING_SCRIPT = {"model.py": "import hugectr\n"}
NO_PICKLE = {"workflow/workflow.pkl": "no pickle", "workflow/metadata.json": "{}"}


def add_workflow(old):
    """Its cardinalities are 8, 5 and 6."""
    shutil.copytree(fitted("criteo", old.parent).folder / "workflow", old / "m_nvt/1/workflow", dirs_exist_ok=True)
    return old


def with_ensemble(old, files, cats=CATS, kind=g.DISTRIBUTED, **keywords):
    add_old_model(old, "m", g.dlrm(kind=kind))
    add_ensemble(old, "m", COLUMNS, files, {"cats": cats, "conts": CONTS}, **keywords)
    return old


def step_settings(new):
    return json.loads((new / "m_nvt/1/step.json").read_text())


def test_a_broken_step_with_its_workflow_is_replaced(old, new):
    shutil.rmtree(add_workflow(with_ensemble(old, TRAINING_SCRIPT)) / "m_ens/1")
    result = migrate.convert(old, new, engine="skip")
    assert result.passed and has(result.notes, "m_nvt version 1 is compiled")
    assert (new / "m_nvt/1/model.py.old").read_text() == "import hugectr\n"
    assert not any("from migrate" in path.read_text() for path in new.glob("m_nvt/1/*.py"))
    assert (step_settings(new)["cats"], step_settings(new)["slot_sizes"]) == (CATS, [8, 5, 6])
    assert read_config(new / "m_nvt/config.pbtxt").HasField("dynamic_batching")
    was, now = (read_config(each / "m_ens/config.pbtxt") for each in (old, new))
    assert (now.input, now.output) == (was.input, was.output)
    assert [dict(step.output_map) for step in now.ensemble_scheduling.step] == [{"SCORES": "OUTPUT0"}]
    assert (new / "m_ens/1").is_dir()


def test_slot_sizes_win_over_cardinalities_that_the_table_refutes(old, new):
    add_workflow(with_ensemble(old, {}, kind=g.LOCALIZED))
    assert has(migrate.convert(old, new.with_name("bad"), engine="skip").problems, "answer wrongly", "8,5,6")
    result = migrate.convert(old, new, engine="skip", slot_sizes=[10, 10, 10])
    assert result.passed and has(result.notes, "--slot-sizes, 10,10,10", "cardinalities, 8,5,6")
    assert step_settings(new)["slot_sizes"] == [10, 10, 10]


def test_columns_follow_the_inputs_where_the_tables_are_in_another_order(old, new):
    add_ensemble(add_model_out_of_order(old, "m"), "m", COLUMNS, {}, {"cats": CATS, "conts": CONTS})
    assert migrate.convert(add_workflow(old), new, engine="skip", slot_sizes=[10, 10, 12]).passed
    assert (step_settings(new)["slot_sizes"], step_settings(new)["slot_columns"]) == ([10, 10, 12], [1, 2, 0])


def test_an_early_releases_columns_and_sizes_are_read_from_the_workflow_folder(old, new):
    files = {
        "workflow/column_types.json": json.dumps({"cats": CATS[::-1], "conts": CONTS}),
        "workflow/slot_size_array.json": "[10, 10, 10]",
    }
    add_ensemble(add_old_model(old, "m"), "m", COLUMNS, files)
    assert migrate.convert(add_workflow(old), new, engine="skip").passed
    assert (step_settings(new)["cats"], step_settings(new)["slot_sizes"]) == (CATS[::-1], [10, 10, 10])


@pytest.mark.parametrize(
    ("files", "keywords", "cause"),
    [
        (TRAINING_SCRIPT, {}, "m_nvt/1/model.py imports hugectr"),
        ({"model.py": "from nvtabular.inference.workflow.hugectr import X"}, {}, "ended with release 23.05"),
        ({"model.py": "print('hello')"}, {}, "has no TritonPythonModel"),
        ({"model.py": "def ("}, {}, "not valid Python"),
        ({}, {}, "model.py is missing"),
        (NO_PICKLE, {}, "workflow/workflow.pkl is not a pickle"),
        ({}, {"cats": CATS[:2]}, "2 categorical columns, and its model has 3 slots"),
        ({}, {"cats": ["C1", "C2", "C9"]}, "doesn't make C9"),
        ({}, {"key_type": "UINT32"}, "TYPE_UINT32 in m_nvt and TYPE_INT64 in m"),
        (None, {}, "needs the model 'm_nvt'"),
    ],
)
def test_an_ensemble_that_cannot_load_is_explained_and_exits_1(old, new, files, keywords, cause):
    with_ensemble(old, files, **keywords)
    if keywords:
        add_workflow(old)
    if files is None:
        shutil.rmtree(old / "m_nvt")
    result = cli("convert", old, "-o", new, "--engine", "skip")
    assert result.exit_code == 1
    assert has(result.stdout.splitlines(), "Problem:", cause)
    verified = migrate.verify(new)
    assert (verified.comparison.passed, verified.passed) == (True, False)
    assert has(verified.problems, cause)


def test_an_ensemble_waits_for_its_own_model(old, new):
    add_old_model(add_workflow(with_ensemble(old, {})), "other")
    assert migrate.convert(old, new, engine="skip", name="other").copied == ()
    result = migrate.convert(old, new, engine="skip", name="m")
    assert result.passed and result.copied == ("m_nvt", "m_ens")
