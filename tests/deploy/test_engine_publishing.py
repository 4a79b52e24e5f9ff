"""An engine is verified, then published, then served. The real CPU runner stands where the engine's would."""

import shlex
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest

import migrate
from migrate.deploy import engines, fleet
from migrate.repository.ps_config import read_ps
from migrate.repository.versions import open_version
from migrate.tables.store import file_store
from migrate.triton.config import read_config
from tests.support import graphs
from tests.support.build_tools import CpuTools
from tests.support.cases import cli
from tests.support.checkpoints import snapshot, write_checkpoint
from tests.support.converting import SAMPLE, SAMPLE_SLOT_SIZES, convert, op_types, requests
from tests.support.environment import PROJECT
from tests.support.two_graphs import Days
from tests.tables.redis.clusters import configure, unused_address


def test_a_waiting_version_is_served_once_its_engine_has_passed(use_tools, checkpoint, retrained, repo):
    assert convert(checkpoint, repo, engine="required").models[0].engine_comparison.passed
    assert migrate.update(repo, retrained, engine="skip").served_version == 1

    built = migrate.build(repo, serve_root="/models")
    assert (built.version, built.comparison.passed, built.engine) == (2, True, repo / "m/2/model.plan")
    served = open_version(repo)
    assert (served.number, served.manifest.replaces) == (2, 1)
    assert served.manifest.engine.plugin_library == "/models/libhps_plugin.so"
    assert b"/models/ps.json" in built.engine.read_bytes()
    assert (repo / "libhps_plugin.so").read_bytes() == b"first"
    assert migrate.verify(repo).passed
    assert migrate.rollback(repo).served_version == 1


@pytest.mark.parametrize(("fault", "error"), [("answers", migrate.CheckError), ("builder", migrate.MachineError)])
def test_a_failed_engine_leaves_the_repository_alone(fault, error, use_tools, checkpoint, retrained, repo, tmp_path):
    convert(checkpoint, repo, engine="required")
    migrate.update(repo, retrained, engine="skip")
    third = write_checkpoint(tmp_path / "third", graphs.dlrm(), seed=2)
    use_tools(fault, library=b"second")
    before = snapshot(tmp_path)
    for attempt in (
        lambda: migrate.build(repo),
        lambda: migrate.build(repo, model_version=1),
        lambda: migrate.update(repo, third, keep=1),
        lambda: convert(third, repo, name="other", engine="required"),
        lambda: convert(third, tmp_path / "another", engine="required"),
    ):
        with pytest.raises(error):
            attempt()
        assert snapshot(tmp_path) == before


def test_an_engine_is_checked_on_the_files_but_not_served_before_redis_has_them(use_tools, checkpoint, retrained, repo):
    with unused_address() as address:
        convert(checkpoint, repo, engine="required", redis=address)
        configure(repo, timeout_ms=50)
        with pytest.raises(migrate.MachineError, match="stays in service"):
            migrate.update(repo, retrained, engine="skip")
        with pytest.raises(migrate.MachineError, match="did not answer"):
            migrate.build(repo)
    assert (repo / "m/2/model.plan").is_file()
    assert open_version(repo).number == 1


def test_a_migrated_engine_is_verified_with_its_rows_placed(use_tools, monkeypatch, repo):
    seen, opening = [], CpuTools.open

    def open_and_look(tools, store, plan):
        seen.append(read_ps(store.version.repository)["models"])
        return opening(tools, store, plan)

    monkeypatch.setattr(CpuTools, "open", open_and_look)
    migrate.convert(PROJECT / "sample_models/legacy_repository", repo, engine="required", gpu_memory="200kB")
    assert seen == [read_ps(repo)["models"]]
    assert all(seen[0][0]["gpu_rows_per_table"])


POLICIES = ["version_policy { latest { num_versions: 1 } }", "version_policy { all {} }", ""]


@pytest.mark.parametrize(
    ("library", "flags", "lookup"),
    [(b"HPS_POOLED", [], "HPS_POOLED"), (b"HPS_POOLED", ["--unfused"], "HPS_TRT"), (b"first", [], "HPS_TRT")],
)
def test_pooling_is_fused_for_the_builder_alone(library, flags, lookup, use_tools, repo, tmp_path):
    convert(write_checkpoint(tmp_path / "bags", graphs.dlrm(nnz=(3, 1, 2))), repo)
    use_tools(library=library)
    assert cli("build", repo, *flags).exit_code == 0
    (node,) = [node for node in onnx.load(repo / "m/1/model.plan").graph.node if node.op_type.startswith("HPS")]
    assert node.op_type == lookup
    (identity,) = [each.s.decode() for each in node.attribute if each.name.startswith("table_identit")]
    assert [identity] == file_store(open_version(repo)).identities()
    assert "HPS_TRT" in op_types(repo)


def test_engines_stay_unfused_until_that_is_undone(use_tools, repo, tmp_path):
    days = [write_checkpoint(tmp_path / f"{seed}", graphs.dlrm(nnz=(3, 1, 2)), seed=seed) for seed in range(5)]
    convert(days[0], repo)
    use_tools(library=b"HPS_POOLED")
    migrate.build(repo, unfused=True)
    migrate.build(repo)
    migrate.update(repo, days[1])
    (command,) = migrate.update(repo, days[2], engine="skip").next_commands
    assert cli(*shlex.split(command)[1:]).exit_code == 0
    migrate.update(repo, days[3])
    assert cli("build", repo, "--fused", "--unfused").exit_code == 2
    assert cli("build", repo, "--fused").exit_code == 0
    migrate.update(repo, days[4])
    migrate.build(repo, model_version=1)
    fused = [b"HPS_POOLED" in (repo / f"m/{number}/model.plan").read_bytes() for number in range(1, 6)]
    assert fused == [False, False, False, True, True]


@pytest.fixture
def fused_repo(use_tools, repo, tmp_path):
    """Version 1 is fused and served, and version 2 waits."""
    days = [write_checkpoint(tmp_path / f"{seed}", graphs.dlrm(nnz=(3, 1, 2)), seed=seed) for seed in range(2)]
    use_tools(library=b"HPS_POOLED")
    convert(days[0], repo, engine="required")
    migrate.update(repo, days[1], engine="skip")
    return repo


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_plugin_that_cannot_pool_is_refused_until_no_other_engine_needs_that(
    is_lost, use_tools, fused_repo, tmp_path
):
    if is_lost:
        (fused_repo / "libhps_plugin.so").unlink()
    use_tools(library=b"first")
    with pytest.raises(migrate.InputError, match="can't load the engine of m version 1"):
        migrate.update(fused_repo, tmp_path / "1")
    with pytest.raises(migrate.InputError, match="can't load the engine of m version 1") as raised:
        migrate.build(fused_repo)
    assert cli(*shlex.split(str(raised.value).rpartition("hps-migrate ")[2])).exit_code == 0
    assert migrate.build(fused_repo).version == 2


def test_fused_engines_of_another_tensorrt_do_not_hold_the_plugin(use_tools, fused_repo):
    use_tools(library=b"first", tensorrt="11.0.0")
    assert migrate.build(fused_repo).version == 2


def test_an_update_to_what_is_served_supersedes_the_version_that_waits(use_tools, checkpoint, retrained, repo):
    convert(checkpoint, repo, engine="required")
    served = migrate.predict(repo, requests()).outputs["label"]
    migrate.update(repo, retrained, engine="skip")
    for _ in "first", "retried":
        assert migrate.update(repo, checkpoint, engine="skip").model.version == 3
    assert migrate.build(repo).version == 3
    np.testing.assert_array_equal(migrate.predict(repo, requests()).outputs["label"], served)
    assert not migrate.update(repo, checkpoint).changed
    assert migrate.rollback(repo).served_version == 1


def test_superseding_with_what_is_served_keeps_the_version_to_roll_back_to(use_tools, checkpoint, retrained, repo):
    convert(checkpoint, repo, engine="required")
    migrate.update(repo, retrained)
    migrate.update(repo, write_checkpoint(repo.parent / "third", graphs.dlrm(), seed=2), engine="skip")
    for _ in "first", "retried":
        assert migrate.update(repo, retrained, keep=2).removed_versions == ()
    assert [migrate.rollback(repo).served_version for _ in range(2)] == [2, 1]


@pytest.mark.parametrize(("day", "is_refused"), [(0, True), (1, False), (2, False)])
def test_the_graph_of_a_waiting_version_is_not_assumed_for_the_served_weights(day, is_refused, use_tools, repo):
    days = Days(repo.parent)
    convert(days[0], repo, engine="required", graph=days.first)
    assert migrate.update(repo, days[1], engine="skip", graph=days.second).served_version == 1
    days.update(repo, day, days.first if is_refused else days.second, asked=is_refused)


def test_a_failed_gate_names_the_version_that_build_would_serve(use_tools, repo):
    convert(SAMPLE, repo, engine="required", iteration=1000, slot_sizes=SAMPLE_SLOT_SIZES)
    for is_waiting in False, True:
        with pytest.raises(migrate.CheckError, match="was not published") as raised:
            migrate.update(repo, SAMPLE, engine="skip", data=SAMPLE / "heldout", min_auc=0.95)
        assert ("Version 2, from an earlier update, is still waiting" in str(raised.value)) == is_waiting
        migrate.update(repo, SAMPLE, engine="skip")


def set_policy(repo, policy):
    config = read_config(repo / "m/config.pbtxt")
    config.ClearField("version_policy")
    (repo / "m/config.pbtxt").write_text(f"{config}\n{policy}")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("one_is_waiting", [False, True])
def test_keep_spares_the_only_engine_under_any_policy(policy, one_is_waiting, use_tools, checkpoint, retrained, repo):
    convert(checkpoint, repo, engine="required")
    if one_is_waiting:
        migrate.update(repo, write_checkpoint(repo.parent / "waiting", graphs.dlrm(), seed=2), engine="skip")
    set_policy(repo, policy)
    result = migrate.update(repo, retrained, engine="skip", keep=1)
    assert (result.served_version, result.removed_versions) == (1, (2,) * one_is_waiting)
    assert (repo / "m/1/model.plan").is_file()
    assert migrate.build(repo).version == open_version(repo).number == 2 + one_is_waiting
    assert migrate.rollback(repo).served_version == 1


@pytest.mark.parametrize("policy", POLICIES)
def test_a_version_replaces_the_one_before_under_any_policy(policy, checkpoint, retrained, repo):
    convert(checkpoint, repo, backend="cpu")
    set_policy(repo, policy)
    assert "version_policy now names versions" in migrate.update(repo, retrained, keep=2).to_text(verbose=True)
    assert open_version(repo).manifest.replaces == 1
    set_policy(repo, policy)
    assert migrate.rollback(repo).served_version == open_version(repo).number == 1


def test_no_engine_is_built_or_served_on_changed_files(use_tools, checkpoint, retrained, repo):
    convert(checkpoint, repo, engine="required")
    migrate.update(repo, retrained, engine="skip")
    vectors = repo / "m/2/tables/0/emb_vector"
    right = vectors.read_bytes()
    shutil.copyfile(repo / "m/1/tables/0/emb_vector", vectors)
    with pytest.raises(migrate.CheckError, match="emb_vector has changed"):
        migrate.build(repo)
    vectors.write_bytes(right)
    assert migrate.build(repo).version == 2
    shutil.copyfile(repo / "m/2/model.plan", repo / "m/1/model.plan")
    with pytest.raises(migrate.CheckError, match=r"model\.plan is missing or has changed"):
        migrate.rollback(repo)


@pytest.mark.parametrize(("fault", "error"), [("answers", migrate.CheckError), ("builder", migrate.MachineError)])
def test_a_fused_engine_that_fails_names_the_way_round(fault, error, use_tools, repo, tmp_path):
    convert(write_checkpoint(tmp_path / "bags", graphs.dlrm(nnz=(3, 1, 2))), repo)
    use_tools(fault, library=b"HPS_POOLED")
    for unfused in False, True:
        with pytest.raises(error, match=r"failed its check|out of memory") as raised:
            migrate.build(repo, unfused=unfused)
        assert ("--unfused" in str(raised.value)) != unfused
        assert ("comparison" in raised.value.to_dict()) == (fault == "answers")


def test_a_wrong_engine_for_merlins_plugin_is_not_worth_a_retry(use_tools, checkpoint, repo):
    use_tools("answers")
    with pytest.raises(migrate.MachineError, match="is converted, but has no engine") as raised:
        convert(checkpoint, repo, plugin="merlin", engine="required")
    assert raised.value.kind == "check"


@pytest.mark.parametrize("live", [False, True])
def test_an_update_minds_the_plugin_that_triton_has_loaded(live, use_tools, monkeypatch, repo, tmp_path):
    days = [write_checkpoint(tmp_path / f"{seed}", graphs.dlrm(nnz=(3, 1, 2)), seed=seed) for seed in range(3)]
    convert(days[0], repo, engine="required")
    assert "restart it" not in str(migrate.update(repo, days[1]))
    use_tools(library=b"HPS_POOLED")
    newer = engines.find_build_tools()
    monkeypatch.setattr(engines, "find_build_tools", lambda *given: replace(newer, plugin=given[-1] or newer.plugin))
    monkeypatch.setattr(fleet.Fleet, "change_over", lambda *arguments: True)
    with unused_address() as address:
        monkeypatch.setattr(fleet.Connection, "call", lambda *arguments: {})
        result = migrate.update(repo, days[2], url=str(address) if live else None)
    assert (repo / "libhps_plugin.so").read_bytes() == (b"first" if live else b"HPS_POOLED")
    assert (b"HPS_POOLED" in (repo / "m/3/model.plan").read_bytes()) != live
    assert ("restart it" in str(result)) != live
    assert "restart it" not in str(migrate.update(repo, days[2]))
