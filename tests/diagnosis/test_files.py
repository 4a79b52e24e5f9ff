"""Each fault is put into a repository that had no finding."""

import json
import re
import shutil

import pytest

import migrate
from migrate.diagnosis.rules import RULES, engines
from migrate.engine.toolkit import Gpu
from tests.diagnosis import logs
from tests.diagnosis.conftest import record_engine
from tests.diagnosis.repositories import (
    BATCHING,
    OLD_INPUTS,
    chain,
    edit,
    edit_ps,
    engine_model,
    ensemble,
    found,
    python_model,
    step,
    write_model,
)
from tests.legacy.old import add_ensemble, add_old_model
from tests.support.cases import Case, cli
from tests.support.checkpoints import snapshot, write_table
from tests.support.environment import PROJECT, shared


def foreign(repo):
    """An ensemble, and an engine for NVIDIA's plugin, that this package didn't write."""
    python_model(repo, "prep")
    engine_model(repo, "net", BATCHING + "instance_group { count: 2 kind: KIND_GPU }")
    chain(repo, "flow", "prep", "net")
    engine_model(repo, "hps", "instance_group { kind: KIND_GPU gpus: 0 }", kind="INT32")
    write_table(repo / "hps" / "1" / "table", [1, 2], [[0.5] * 4] * 2)
    entry = {
        "model": "clicks",
        "sparse_files": ["/models/hps/1/table"],
        "embedding_vecsize_per_table": [4],
        "maxnum_catfeature_query_per_table_per_sample": [4],
        "default_value_for_each_table": [0],
        "deployed_device_list": [0],
        "hit_rate_threshold": 1,
    }
    (repo / "ps.json").write_text(json.dumps({"supportlonglong": False, "models": [entry]}))


def config(name, old, new):
    return lambda repo: edit(repo / name / "config.pbtxt", old, new)


def added(name, text):
    return config(name, "max_batch_size", f"{text}\nmax_batch_size")


def ps(**settings):
    return lambda repo: edit_ps(repo, **settings)


def removed(path):
    return lambda repo: shutil.rmtree(repo / path) if (repo / path).is_dir() else (repo / path).unlink()


def written(path, text):
    return lambda repo: (repo / path).write_text(text)


def logged(text):
    return written("../log", text)


def accelerator(kind, name):
    return f'optimization {{ execution_accelerators {{ {kind}_execution_accelerator {{ name: "{name}" }} }} }}'


def circle(repo):
    ensemble(repo, "loop", step("prep", "x", "y"), step("prep", "a", "b"), step("net", "b", "a"))


def images(repo):
    python_model(repo, "resize", dims="3, 640, 640")
    ensemble(repo, "camera", step("resize", "x", "y"), dims="3, 640, 640")


def foreign_engine(repo):
    manifest = json.loads((repo / "m/1/manifest.json").read_text())
    (repo / "m/1/manifest.json").write_text(json.dumps(manifest | {"engine": None}))


def other_table(repo):
    shutil.copytree(repo / "m/1/tables/0", repo / "m/retrained")
    edit_ps(repo, sparse_files=["m/retrained"])


E, W = "error", "warning"
SLOW_FLOW = (
    logs.metrics("flow", 99, 99, 0, 160) + logs.metrics("prep", 99, 30, 100, 50) + logs.metrics("net", 99, 99, 0, 9)
)
BATCH_INPUT = 'batch_input { kind: BATCH_ELEMENT_COUNT target_name: "n" data_type: TYPE_FP32 source_input: "%s" }'
ON_CPU = logs.instance("net_0_1", "CPU")
# The rule, its severity, the model that it names, the healthy repository, the fault, and words of the finding.
FAULTS = [
    (
        "hugectr-backend",
        E,
        "old",
        "foreign",
        lambda r: write_model(r, "old", f'backend: "hugectr" {OLD_INPUTS}'),
        "convert",
    ),
    (
        "hps-with-hugectr-inputs",
        E,
        "old",
        "foreign",
        lambda r: write_model(r, "old", f'backend: "hps" {OLD_INPUTS}'),
        "convert",
    ),
    ("python-imports-hugectr", E, "prep", "foreign", written("prep/1/model.py", "\nimport hugectr"), "training script"),
    (
        "python-imports-hugectr",
        E,
        "prep",
        "foreign",
        written("prep/1/model.py", "from hugectr.inference import A"),
        "line 1",
    ),
    ("stray-folder", E, "tables", "cpu", lambda r: (r / "tables/0").mkdir(parents=True), "every folder"),
    ("stray-folder", E, ".ipynb_checkpoints", "cpu", lambda r: (r / ".ipynb_checkpoints").mkdir(), "every folder"),
    ("config-invalid", E, "prep", "foreign", added("prep", "batches: 2"), "batches"),
    ("config-invalid", E, "prep", "foreign", added("prep", 'name: "other"'), "'other'"),
    ("config-invalid", E, "prep", "foreign", config("prep", "200", "200 preferred_batch_size: 9"), "has 9"),
    ("config-invalid", E, "net", "foreign", config("net", "KIND_GPU", "KIND_CPU"), "only on a GPU"),
    ("config-invalid", E, "flow", "foreign", added("flow", "instance_group { count: 2 }"), "instance_group"),
    ("version-missing", E, "flow", "foreign", removed("flow/1"), "no version folder"),
    ("version-missing", E, "m", "cpu", config("m", "versions: [1]", "versions: [7]"), "version 7"),
    ("model-file-missing", E, "m", "cpu", removed("m/1/model.py"), "hang"),
    ("model-file-missing", E, "prep", "foreign", lambda r: (r / "prep/2").mkdir(), "2/model.py"),
    ("batch-input-source", E, "net", "foreign", added("net", BATCH_INPUT % "boxes"), "'boxes'"),
    ("engine-missing", E, "m", "bundled", removed("m/1/model.plan"), "hps-migrate build"),
    ("engine-missing", E, "net", "foreign", added("net", 'default_model_filename: "a.trt"'), "a.trt"),
    ("engine-other-tensorrt", E, "m", "bundled", logged(logs.server_version("2.47.0")), "24.06 has 10.1."),
    ("plugin-not-loaded", E, "m", "bundled", removed("libhps_plugin.so"), "libhps_plugin.so"),
    (
        "plugin-not-loaded",
        E,
        "m",
        "merlin",
        logged(logs.failure("Cannot deserialize plugin", "m")),
        "merlin.so tritonserver",
    ),
    ("ensemble-step-missing", E, "flow", "foreign", removed("prep"), "'prep'"),
    ("ensemble-step-missing", E, "flow", "foreign", config("flow", "version: -1", "version: 2"), "version 2"),
    ("ensemble-wiring", E, "flow", "foreign", config("net", '"x"', '"image"'), "'image' of net"),
    ("ensemble-wiring", E, "flow", "foreign", config("flow", 'value: "y"', 'value: "z"'), "writes its tensor 'y'"),
    ("ensemble-wiring", E, "loop", "foreign", circle, "circle"),
    ("ensemble-type", E, "flow", "foreign", config("net", "FP32", "FP16"), "TYPE_FP16 as x of net"),
    ("ensemble-shape", E, "flow", "foreign", config("net", "[4]", "[5]"), "[-1, 5] as x of net"),
    ("ensemble-batch-size", E, "flow", "foreign", config("flow", "size: 8", "size: 16"), "only 8"),
    ("ps-invalid", E, "m", "cpu", removed("ps.json"), "missing"),
    ("ps-invalid", E, None, "cpu", written("ps.json", "{"), "not valid JSON"),
    ("ps-invalid", E, None, "cpu", written("ps.json", "[]"), "list of"),
    ("ps-invalid", E, "m", "cpu", ps(model="m-v9"), "'m-v1'"),
    ("ps-invalid", E, "m", "cpu", ps(embedding_vecsize_per_table=[None]), "embedding_vecsize_per_table"),
    ("ps-invalid", E, "m", "bundled", ps(embedding_vecsize_per_table=["8"]), "quoted"),
    ("ps-invalid", E, "m", "bundled", lambda r: edit(r / "ps.json", "\n  ]\n}", "],}"), "strict"),
    ("ps-invalid", E, "m", "merlin", ps(top={"fuse_embedding_table": True}), "fuse"),
    ("ps-table-path", E, "m", "cpu", ps(sparse_files=["gone"]), "gone"),
    ("ps-table-path", E, "m", "cpu", other_table, "trained with"),
    ("ps-table-path", E, "m", "cpu", ps(sparse_files=[]), "0 tables"),
    ("ps-table-path", W, "m", "merlin", ps(sparse_files=["m/1/tables/0"]), "working directory"),
    ("ps-table-path", W, "hps", "foreign", ps(sparse_files=["/mnt/elsewhere"]), "this machine"),
    ("ps-table-path", E, "hps", "foreign", removed("hps/1/table/key"), "lacks the file key"),
    ("ps-width", E, "m", "bundled", ps(embedding_vecsize_per_table=[99]), "[99]"),
    ("ps-width", E, "hps", "foreign", ps(embedding_vecsize_per_table=[2]), "vectors of 4 floats"),
    ("ps-key-limit", E, "m", "merlin", ps(max_batch_size=32), "64 x 3"),
    ("ps-key-limit", W, "m", "bundled", ps(maxnum_catfeature_query_per_table_per_sample=[2]), "ignore"),
    ("ps-key-limit", E, "hps", "foreign", config("hps", "size: 8", "size: 65"), "65 x 4"),
    ("ps-devices", E, "m", "merlin", ps(deployed_device_list=[1]), "GPU 0"),
    ("ps-devices", W, "hps", "foreign", config("hps", "gpus: 0", ""), "every GPU"),
    ("ps-key-type", E, "m", "merlin", ps(top={"supportlonglong": True}), "INT32"),
    ("ps-key-type", E, "m", "bundled", ps(top={"supportlonglong": False}), "INT64"),
    ("ps-key-type", E, "hps", "foreign", lambda r: write_table(r / "hps/1/table", [2**32], [[0] * 4]), "4294967296"),
    ("ps-hit-rate", E, "m", "merlin", ps(hit_rate_threshold=0.9), "0.9"),
    ("ps-hit-rate", W, "m", "bundled", ps(hit_rate_threshold=0.9), "ignore"),
    ("ps-default-value", E, "m", "cpu", ps(default_value_for_each_table=[1.0]), "zeros"),
    ("ps-default-value", W, "hps", "foreign", ps(default_value_for_each_table=[1.0]), "zeros"),
    ("files-changed", E, "m", "cpu", written("m/1/model.onnx", "other"), "model.onnx"),
    ("files-changed", E, "m", "bundled", written("m/1/model.plan", "other"), "model.plan"),
    ("files-changed", E, "m", "cpu", written("m/1/manifest.json", "{}"), "damaged"),
    ("engine-unverified", W, "m", "bundled", foreign_engine, "never checked"),
    ("config-against-model", E, "m", "bundled", config("m", "max_batch_size: 64", "max_batch_size: 65"), "64 rows"),
    ("config-against-model", E, "m", "cpu", config("m", "TYPE_INT64", "TYPE_INT32"), "keys TYPE_INT64 [3]"),
    ("wrong-device", E, "net", "foreign", logged(ON_CPU), "proxy"),
    ("wrong-device", W, "net", "foreign", logged("/root/.cache/pytriton/workspace_a1\n" + ON_CPU), "bound function"),
    ("batching-off", W, "a", "foreign", lambda r: python_model(r, "a", rows=0), "does nothing"),
    ("batching-off", W, "a", "foreign", lambda r: engine_model(r, "a", rows=0, dims="-1, 4"), "alone"),
    (
        "no-queue-delay",
        W,
        "a",
        "foreign",
        lambda r: engine_model(r, "a", "dynamic_batching {} instance_group { count: 8 }"),
        "8 ",
    ),
    ("python-instances", W, "prep", "foreign", added("prep", "instance_group { count: 9 kind: KIND_CPU }"), "8 cores"),
    ("large-python-tensors", W, "resize", "foreign", images, "4.9 MB"),
    ("variable-dims", W, "prep", "foreign", config("prep", "[4]", "[-1]"), "allow_ragged_batch"),
    ("ignored-accelerator", W, "prep", "foreign", added("prep", accelerator("cpu", "openvino")), "openvino"),
    ("ignored-accelerator", W, "net", "foreign", added("net", accelerator("gpu", "tensorrt")), "tensorrt backend"),
    ("slow-ensemble", W, "flow", "foreign", logged(SLOW_FLOW), "150.0 in prep"),
    (
        "small-queue",
        W,
        "prep",
        "foreign",
        config("prep", "200", "200 default_queue_policy { max_queue_size: 2 }"),
        "of 2",
    ),
]
# Changes that come close to a fault.
HARMLESS = [
    added("net", BATCH_INPUT % "x"),
    added("prep", "instance_group { count: 8 kind: KIND_CPU }"),
    config("prep", "200", "200 default_queue_policy { max_queue_size: 512 }"),
    written(
        "prep/1/model.py", "from nvtabular.workflow import hugectr\ntry:\n  import hugectr\nexcept ImportError:\n  pass"
    ),
    written("prep/1/model.py", "import hugectr2onnx  # import hugectr\nraise SystemExit('doctor ran this')"),
    written("prep/1/manifest.json", '{"files": []}'),
    written("README.md", "Files in the root are ignored."),
    lambda repo: (repo / "prep/0").mkdir(),
    lambda repo: (repo / "prep/.staging/a").mkdir(parents=True),
    lambda repo: python_model(repo, "a", dims="-1", ragged=True),
    lambda repo: python_model(repo, "a", "", rows=0),
    lambda repo: python_model(repo, "a", dims="3, 640, 640"),
    lambda repo: write_model(repo, "a", 'backend: "onnxruntime"' + accelerator("cpu", "openvino"), {"model.onnx": ""}),
    removed("net/config.pbtxt"),
    ps(hit_rate_threshold=0.5, gpucache=False),
    ps(hit_rate_threshold=0.5, embedding_cache_type="static"),
    logged(logs.instance("prep_0_0", "CPU") + logs.instance("net_0_0", "GPU") + logs.GPU_SEEN),
    logged(SLOW_FLOW.replace("891000", "8910000")),
]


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


def test_kept_and_waiting_versions_are_healthy(repo, converted, originals):
    converted("cpu")
    migrate.update(repo, originals / "checkpoint")
    assert found(diagnose(repo)) == []
    migrate.rollback(repo)
    assert found(diagnose(repo)) == []
    shutil.rmtree(repo)
    converted("bundled")
    migrate.update(repo, originals / "checkpoint", engine="skip")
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
    files = {"model.py": "import hugectr\n", "workflow/workflow.pkl": "no pickle", "workflow/metadata.json": "{}"}
    columns = dict.fromkeys(cats, "INT64") | dict.fromkeys(conts, "FP32")
    add_ensemble(old, "m", columns, files, {"cats": cats, "conts": conts})
    assert found(diagnose(old)) == [
        ("hugectr-backend", "m"),
        ("hugectr-backend", "unbatched"),
        ("python-imports-hugectr", "m_nvt"),
        ("ensemble-step-failed", "m_ens"),
    ]
    migrate.convert(old, repo, backend="cpu")
    assert found(migrate.doctor(repo, cores=1)) == []
    migrate.update(repo, old / "m/1", name="m")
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
    in_own_tests = {"batching-changes-scores", "server-out-of-date", "model-not-loaded"}
    assert {each[0] for each in (*FAULTS, *logs.FAILING)} | in_own_tests == {rule.id for rule in RULES}


def test_the_manual_lists_every_rule_in_order():
    rows = re.findall(
        r"^\| `([a-z-]+)` \| (\w+) \| .+ \| .+ \|$", (PROJECT / "docs/troubleshooting.md").read_text(), re.M
    )
    assert rows == [(rule.id, rule.severity) for rule in RULES]
