"""update with a newly exported repository, on disk."""

import shutil

import numpy as np
import pytest

import migrate
from migrate.repository.history import loaded_here, promote
from migrate.repository.versions import open_version
from migrate.sources.old_repository.pairing import step_settings
from migrate.triton.config import read_config
from tests.sources.old_repository.old import has
from tests.support.checkpoints import snapshot
from tests.support.converting import convert, refusal
from tests.support.editing import edit
from tests.support.ensembles import (
    CLICKS,
    DAY,
    ENSEMBLE,
    SIZES,
    add_member,
    convert_day_1,
    released_ensemble,
    update_to,
)


@pytest.fixture
def day1(repo):
    convert_day_1(repo)
    return repo


def retrained_alone(day, folder):
    """With one weight moved by too little to change which day its answers are."""
    shutil.copytree(DAY[day] / "clicks/1", folder)
    np.memmap(folder / "_dense_300.model", "<f4", "r+")[-1] += 1e-6
    return folder


@pytest.mark.parametrize("part", ["", "clicks", "clicks/1"])
@pytest.mark.parametrize("with_sizes", [False, True])
def test_any_part_of_an_export_brings_its_workflow(part, with_sizes, repo):
    convert_day_1(repo, slot_sizes=SIZES[1] if with_sizes else None)
    result = migrate.update(repo, DAY[2] / part, name="clicks_ens", slot_sizes=SIZES[2] if with_sizes else None)
    assert has(result.notes, "The workflow changes with the weights")
    assert result.model.workflow_comparison.passed
    assert (CLICKS.predicted(repo), CLICKS.predicted(repo, model_version=1)) == (2, 1)
    migrate.rollback(repo)
    assert CLICKS.predicted(repo) == 1


def test_a_retry_changes_nothing(day1):
    update_to(2, day1, keep=2)
    before = snapshot(day1)
    assert not update_to(2, day1, keep=2).changed
    assert snapshot(day1) == before


def test_a_checkpoint_keeps_the_workflow_and_sizes_being_served(day1, tmp_path):
    update_to(2, day1)
    migrate.rollback(day1)
    assert has(
        migrate.update(day1, retrained_alone(1, tmp_path / "run")).notes, "The workflow stays, clicks_nvt version 1"
    )
    assert (CLICKS.predicted(day1), open_version(day1).number) == (1, 3)
    migrate.update(day1, retrained_alone(1, tmp_path / "same"), keep=1)
    assert update_to(2, day1, keep=1).removed_versions == (1, 2, 3)
    update_to(1, day1, keep=1)
    assert {path.name for path in (day1 / "clicks_nvt").iterdir() if path.is_dir()} == {"4", "5", "999999"}


def test_keep_spares_what_a_server_has_or_may_be_loading(day1):
    with loaded_here(open_version(day1)):
        assert [update_to(day, day1, keep=1).removed_versions for day in (2, 1)] == [(), ()]
    assert CLICKS.predicted(day1, model_version=2) == 2
    with loaded_here(open_version(day1)):
        assert update_to(2, day1, keep=1).removed_versions == (1, 2)


def test_what_cannot_be_paired_is_refused_and_changes_nothing(day1, tmp_path):
    export = shutil.copytree(DAY[2], tmp_path / "exports/day2")
    sizes, before = ("--slot-sizes", "61,31,7"), snapshot(day1)
    assert "give update --slot-sizes" in refusal("update", day1, export)
    assert "only with a newly exported workflow" in refusal(
        "update", day1, retrained_alone(2, tmp_path / "run"), *sizes
    )
    assert "in none of its models" in refusal("update", day1, retrained_alone(2, export / "weights"), *sizes)
    edit(export / "clicks_nvt/config.pbtxt", '"age" data_type: TYPE_INT32', '"age" data_type: TYPE_INT64')
    assert "adds age TYPE_INT64, and drops age TYPE_INT32" in refusal("update", day1, export, *sizes)
    (export / "clicks_nvt/1/workflow/workflow.pkl").write_bytes(b"cut short")
    assert "The export was not taken" in refusal("update", day1, export, *sizes, status=1)
    assert snapshot(day1) == before


def test_sizes_that_were_cardinalities_are_not_repeated_for_others(repo, tmp_path):
    """With no slot_id file and a smaller vocabulary, the keys show nothing."""
    migrate.convert(DAY[2], repo, backend="cpu", slot_sizes=SIZES[2])
    export = shutil.copytree(DAY[1], tmp_path / "exports/day1")
    (export / "clicks/1/0_sparse_300.model/slot_id").unlink()
    assert "were the cardinalities" in refusal("update", repo, export)


def test_the_same_workflow_with_other_saved_sizes_is_taken(repo, tmp_path):
    """With no slot_id file, nothing refutes the wrong sizes of the first export."""
    export = shutil.copytree(DAY[1], tmp_path / "exports/day1")
    (export / "clicks/1/0_sparse_300.model/slot_id").unlink()
    (sizes := export / "clicks_nvt/1/workflow/slot_size_array.json").write_text("[52, 26, 7]")
    migrate.convert(export, repo, backend="cpu")
    sizes.write_text(str(SIZES[1]))
    assert [migrate.update(repo, export).changed for _ in range(2)] == [True, False]
    assert CLICKS.predicted(repo) == 1


def test_the_same_workflow_with_its_columns_in_another_order_is_taken(day1, tmp_path):
    export = shutil.copytree(DAY[1], tmp_path / "exports/reordered")
    config = export / "clicks_nvt/config.pbtxt"
    config.write_text(config.read_text().replace(r"\"age\", \"price\"", r"\"price\", \"age\""))
    assert [migrate.update(day1, export).changed for _ in range(2)] == [True, False]
    assert step_settings(day1 / "clicks_nvt/2")["conts"] == ["price", "age"]
    assert update_to(1, day1).changed
    assert CLICKS.predicted(day1) == 1


def test_another_hash_is_applied_to_the_same_workflow(day1, tmp_path):
    alone = retrained_alone(1, tmp_path / "run")
    assert "Name the export" in refusal("update", day1, alone, "--workflow-hash", "cudf-signed")
    assert [update_to(1, day1, workflow_hash="cudf-signed").changed for _ in range(2)] == [True, False]
    assert step_settings(day1 / "clicks_nvt/2")["workflow_hash"] == "cudf-signed"
    assert migrate.update(day1, alone, workflow_hash="cudf-signed").changed


def test_a_step_that_feeds_two_models_keeps_its_workflow(repo, tmp_path):
    old = shutil.copytree(DAY[1], tmp_path / "exports/day1")
    for name in "clicks", "clicks_ens":
        copy = shutil.copytree(old / name, old / name.replace("clicks", "twin")) / "config.pbtxt"
        copy.write_text(
            copy.read_text().replace("clicks", "twin").replace("twin_nvt", "clicks_nvt").replace("twin.", "clicks.")
        )
    assert has(migrate.convert(old, repo, backend="cpu").notes, "can't give clicks a new workflow", "also feeds twin")
    assert CLICKS.predicted(repo) == 1
    assert "also feeds twin" in refusal("update", repo, DAY[2], "--name", "clicks")


@pytest.mark.parametrize("its_input", ["CATCOLUMN", "ids"])
def test_a_member_between_the_step_and_the_model_keeps_the_workflow(its_input, repo, tmp_path):
    one, two = (shutil.copytree(DAY[day], tmp_path / f"exports/day{day}") for day in DAY)
    for export in one, two:
        edit(
            export / "clicks_ens/config.pbtxt",
            'input_map { key: "CATCOLUMN" value: "CATCOLUMN_nvt"',
            'input_map { key: "CATCOLUMN" value: "kept"',
        )
        add_member(export, "between", "INT64", its_input, "CATCOLUMN_nvt", "kept")
    result = migrate.convert(one, repo, backend="cpu")
    assert result.passed and has(result.notes, "can't give clicks a new workflow")
    assert read_config(repo / "clicks_ens/config.pbtxt") == read_config(one / "clicks_ens/config.pbtxt")
    assert "has another workflow" in refusal("update", repo, two)


def test_a_steps_cache_and_warmup_are_dropped(repo, tmp_path):
    old = shutil.copytree(DAY[1], tmp_path / "exports/day1")
    edit(
        old / "clicks_nvt/config.pbtxt",
        "backend:",
        'response_cache { enable: true } model_warmup { name: "w" } backend:',
    )
    notes, config = migrate.convert(old, repo, backend="cpu").notes, read_config(repo / "clicks_nvt/config.pbtxt")
    assert has(notes, "Dropped response_cache") and has(notes, "Dropped model_warmup")
    assert not (config.response_cache.enable or config.model_warmup)


def test_an_ensemble_that_names_the_version_before_is_reported(repo, tmp_path):
    old = shutil.copytree(DAY[1], tmp_path / "exports/day1")
    edit(old / "clicks_ens/config.pbtxt", "model_version: -1", "model_version: 1")
    migrate.convert(old, repo, backend="cpu")
    assert has(migrate.update(repo, DAY[2]).notes, "clicks_ens can't load", "Triton won't start")
    assert not migrate.rollback(repo).notes


def test_slot_sizes_of_a_model_with_no_workflow_stay(checkpoint, repo):
    convert(checkpoint, repo)
    assert "has none" in refusal("update", repo, checkpoint, "--slot-sizes", "10,10,10")


def test_a_workflow_waits_with_its_weights_for_an_engine(repo, tmp_path):
    convert_day_1(repo, backend="tensorrt", engine="skip")
    assert update_to(2, repo, engine="skip", keep=1).served_version == CLICKS.predicted(repo) == 1
    assert "doesn't say which" in refusal("update", repo, retrained_alone(2, tmp_path / "run"))
    promote(open_version(repo, number=2))
    assert CLICKS.predicted(repo) == 2
    assert "versions: [2, 999999]" in (repo / "clicks_nvt/config.pbtxt").read_text()


def test_weights_that_were_rolled_back_do_not_return_without_their_workflow(repo, tmp_path):
    convert_day_1(repo, slot_sizes=None)
    update_to(2, repo, slot_sizes=None)
    migrate.rollback(repo)
    alone = {day: shutil.copytree(DAY[day] / "clicks/1", tmp_path / f"{day}") for day in (1, 2)}
    assert "weights of clicks_direct version 2, which has another workflow" in refusal("update", repo, alone[2])
    assert not migrate.update(repo, alone[1]).changed
    assert CLICKS.predicted(repo) == 1


def test_the_gate_takes_raw_columns_through_the_workflow_that_would_be_served(repo, tmp_path):
    convert_day_1(repo, slot_sizes=None)
    gate = {"data": ENSEMBLE / "day2_heldout.parquet", "min_auc": 0.8}
    with pytest.raises(migrate.CheckError, match="DOES NOT REACH"):
        migrate.update(repo, retrained_alone(2, tmp_path / "run"), **gate)
    assert migrate.update(repo, DAY[2], **gate).data.through_workflow


def test_the_first_new_workflow_of_a_released_repository_waits_for_a_reload(repo, tmp_path):
    released_ensemble(repo)
    assert has(migrate.update(repo, retrained_alone(1, tmp_path / "run")).notes, "The workflow stays")
    assert open_version(repo).manifest.format_version == 1
    with pytest.raises(migrate.MachineError, match="Run this command again"):
        update_to(2, repo)
    assert open_version(repo).number == 2
    assert update_to(2, repo).served_version == 3
    assert CLICKS.predicted(repo) == 2


def test_a_recorded_problem_fails_every_check_until_an_export_mends_it(repo, tmp_path):
    old = shutil.copytree(DAY[1], tmp_path / "exports/day1")
    (old / "clicks_nvt/1/workflow/slot_size_array.json").write_text("[26, 51, 7]")
    (reported,), (problem,) = migrate.convert(old, repo, backend="cpu").problems, open_version(repo).manifest.problems
    assert reported.startswith(problem)
    for name in None, "clicks_ens":
        verified = migrate.verify(repo, name=name)
        assert (verified.passed, verified.problems) == (False, (problem,))
    assert "problem-recorded" in [finding.rule for finding in migrate.doctor(repo).findings]
    assert "answer wrongly" in refusal("serve", repo, "--http-port", 0, "--grpc-port", 0, "--metrics-port", 0, status=1)
    assert "doesn't mend that" in refusal("update", repo, retrained_alone(1, tmp_path / "run"), status=1)

    assert migrate.update(repo, old, slot_sizes=SIZES[1]).served_version == 2
    assert (CLICKS.predicted(repo), migrate.verify(repo).passed, migrate.doctor(repo).passed) == (1, True, True)
    assert "answer wrongly" in refusal("rollback", repo, status=1)


def test_a_damaged_workflow_is_seen_and_never_returned_to(day1):
    update_to(2, day1)
    np.memmap(array := next((day1 / "clicks_nvt/1/arrays").iterdir()), "u1", "r+")[-1] ^= 1
    assert migrate.verify(day1, name="clicks_ens", model_version=1).changed_files == (array,)
    assert "is damaged" in refusal("rollback", day1, status=1)


def test_doctor_warns_of_an_ensemble_that_calls_the_step_and_the_adapter(day1):
    shutil.copy(DAY[1] / "clicks_ens/config.pbtxt", day1 / "clicks_ens")
    assert [finding.rule for finding in migrate.doctor(day1).findings] == ["workflow-unpaired"]
