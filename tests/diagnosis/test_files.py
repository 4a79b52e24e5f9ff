"""Each fault is put into a repository that had no finding."""

import re
import shutil

import pytest

import migrate
from migrate.diagnosis.rules import RULES, engines
from migrate.engine.toolkit import Gpu
from tests.diagnosis import logs
from tests.diagnosis.conftest import record_engine
from tests.diagnosis.faults import FAULTS, HARMLESS, E, foreign, logged
from tests.diagnosis.repositories import found, write_model
from tests.sources.old_repository.old import add_ensemble, add_old_model
from tests.sources.old_repository.test_ensembles import COLUMNS, add_workflow
from tests.support import graphs
from tests.support.cases import Case, cli
from tests.support.checkpoints import snapshot, write_checkpoint
from tests.support.editing import edit, edit_ps
from tests.support.environment import PROJECT, shared


def diagnose(repo):
    log = repo.parent / "log"
    return migrate.doctor(repo, log=log if log.exists() else None, cores=8)


@pytest.mark.parametrize(
    ("rule", "severity", "model", "kind", "fault", "words"), FAULTS, ids=[each[0] for each in FAULTS]
)
def test_fault(repo, converted, rule, severity, model, kind, fault, words):
    foreign(repo) if kind == "foreign" else converted(kind)
    assert found(diagnose(repo)) == []
    fault(repo)
    result = diagnose(repo)
    follows = [("ensemble-step-failed", "flow")] if severity == E and model in ("prep", "net") else []
    assert list(dict.fromkeys(found(result))) == [(rule, model), *(follows if rule != "wrong-device" else [])]
    assert result.findings[0].severity == severity
    assert result.passed == (severity != E)
    assert words in str(result)


def test_a_wrong_setting_does_not_hide_why_the_load_failed(repo, converted):
    edit_ps(converted("cpu"), default_value_for_each_table=[1.0])
    logged(logs.failure("Internal: out of memory", "m"))(repo)
    assert found(diagnose(repo)) == [("ps-default-value", "m"), ("load-failed", "m")]


@pytest.mark.parametrize("change", HARMLESS)
def test_harmless_change(repo, change):
    foreign(repo)
    change(repo)
    assert found(diagnose(repo)) == []


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("din", ["--backend", "cpu"]),
        ("din", []),
        ("wdl", ["--lookup", "embedded"]),
        ("wdl", ["--plugin", "merlin", "--serve-root", "/models", "--gpus", "0,1", "--instances", "4"]),
        ("dlrm", ["--tables", "reference", "--gpu-cache", "0"]),
        ("embedding-collection", ["--backend", "cpu"]),
    ],
)
def test_conversions_are_healthy(repo, case, options):
    Case(case).convert(repo, "--max-batch-size", "32", *options)
    if "cpu" not in options:
        assert found(diagnose(repo)) == [("engine-missing", "m")]
        record_engine(repo)
    before = snapshot(repo)
    result = cli("doctor", repo)
    assert (result.exit_code, result.stdout) == (0, f"No known problem in {repo} (1 model).\n")
    assert snapshot(repo) == before


def test_kept_and_waiting_versions_are_healthy(repo, converted, tmp_path):
    retrained = write_checkpoint(tmp_path / "retrained", graphs.dlrm(), seed=1)
    converted("cpu")
    migrate.update(repo, retrained)
    assert found(diagnose(repo)) == []
    migrate.rollback(repo)
    assert found(diagnose(repo)) == []
    shutil.rmtree(repo)
    converted("bundled")
    migrate.update(repo, retrained, engine="skip")
    assert (repo / "m/2").is_dir()
    assert found(diagnose(repo)) == []


def test_the_printed_command_cures_an_old_repository(tmp_path):
    old = shared("cases", "legacy-repository", "repository")
    first = diagnose(old).findings[0]
    assert first.rule == "hugectr-backend"
    assert cli(*first.command.split()[1:4], tmp_path / "new", "--backend", "cpu").exit_code == 0
    assert found(migrate.doctor(tmp_path / "new", cores=1)) == []


def test_an_old_ensemble_before_and_after_its_migration(tmp_path, repo):
    old, cats, conts = tmp_path / "old", ["C1", "C2", "C3"], ["I1", "I2", "I3"]
    add_old_model(old, "m", versions=(1, 2))
    add_old_model(old, "unbatched", max_batch_size=0)
    add_ensemble(old, "m", COLUMNS, {"model.py": "import hugectr\n"}, {"cats": cats, "conts": conts})
    add_workflow(old)
    assert found(diagnose(old)) == [
        ("hugectr-backend", "m"),
        ("hugectr-backend", "unbatched"),
        ("python-imports-hugectr", "m_nvt"),
        ("ensemble-step-failed", "m_ens"),
    ]
    migrate.convert(old, repo, backend="cpu")
    assert found(migrate.doctor(repo, cores=1)) == []
    migrate.update(repo, write_checkpoint(old.with_name("retrained"), graphs.dlrm(), seed=9), name="m")
    assert found(migrate.doctor(repo, cores=1)) == []


def test_batching_changes_the_scores_of_a_model_that_mixes_samples(repo):
    record_engine(Case("din").convert(repo, "--max-batch-size", "32"))
    edit(repo / "m/config.pbtxt", "dims: [-1, ", "dims: [")
    edit(repo / "m/config.pbtxt", 'name: "m"', 'name: "m" max_batch_size: 32')
    assert found(diagnose(repo)) == [("batching-changes-scores", "m")]


def test_engines_of_two_tensorrt_versions_cannot_share_a_server(repo, converted, originals):
    migrate.convert(originals / "checkpoint", converted("bundled"), name="new", engine="skip", max_batch_size=8)
    record_engine(repo, "new", tensorrt="10.13.3")
    assert found(diagnose(repo)) == [("engine-other-tensorrt", "m")]


@pytest.mark.parametrize(("capability", "expected"), [("8.0", []), ("8.9", [("engine-other-gpu", "m")])])
def test_the_manifest_is_compared_with_the_servers_gpu(repo, converted, monkeypatch, capability, expected):
    monkeypatch.setattr("migrate.diagnosis.case.Case.is_on_the_server", True)
    monkeypatch.setattr(engines, "find_gpu", lambda index: Gpu("GPU", capability))
    monkeypatch.setattr(engines, "_serving_tensorrt", lambda case: (None, ""))
    assert found(diagnose(converted("bundled"))) == expected


def test_nvidias_demo_has_its_known_traps(repo):
    write_model(
        repo, "demo", shared("corpus/configs/hps-trt-dlrm.pbtxt").read_text(), {"dlrm_hugectr_with_hps.trt": ""}
    )
    result = migrate.doctor(repo, ps=shared("corpus/ps/hps-trt-dlrm-int32.json"))
    assert [rule for rule, _ in found(result)] == ["ps-table-path", "ps-default-value", "batching-off"]


def test_every_old_config_in_the_corpus_is_told_to_convert(repo):
    for path in shared("corpus/configs").glob("legacy-*"):
        write_model(repo, path.stem, path.read_text())
    for ps_file in shared("corpus/ps").iterdir():
        told = {model for rule, model in found(migrate.doctor(repo, ps=ps_file)) if rule == "hugectr-backend"}
        assert told == {path.name for path in repo.iterdir()}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "something to examine"),
        (["{repo}/prep"], "one model's folder"),
        (["{repo}/prep/1"], "holds no model"),
        (["{repo}/absent"], "No such file"),
        (["{repo}", "--cores", "0"], "--cores"),
        (["{repo}", "--ps", "{repo}/absent"], "--ps"),
        (["{repo}", "--url", "ftp://127.0.0.1"], "--url"),
    ],
)
def test_bad_usage(repo, words, message):
    foreign(repo)
    result = cli("doctor", *(word.format(repo=repo) for word in words))
    assert result.exit_code == 2
    assert message in result.stderr


def test_every_rule_has_a_fixture():
    in_own_tests = {"batching-changes-scores", "server-out-of-date", "model-not-loaded", "redis-hash-size"}
    in_own_tests |= {"command-interrupted", "versions-at-odds", "problem-recorded", "workflow-unpaired"}
    assert {each[0] for each in (*FAULTS, *logs.FAILING)} | in_own_tests == {rule.id for rule in RULES}


def test_the_manual_lists_every_rule():
    rows = re.findall(
        r"^\| `([a-z-]+)` \| (\w+) \| .+ \| .+ \|$", (PROJECT / "docs/reference/doctor-rules.md").read_text(), re.M
    )
    assert sorted(rows) == sorted((rule.id, rule.severity) for rule in RULES)
