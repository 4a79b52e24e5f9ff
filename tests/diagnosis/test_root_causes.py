"""The cause that is named is the one that the evidence gives, and not merely the commonest."""

import pytest

import migrate
from tests.diagnosis.logs import failure, glog
from tests.diagnosis.repositories import tensors, write_model
from tests.diagnosis.test_logs import findings

NO_PANDAS = failure("Internal: ModuleNotFoundError: No module named 'pandas'", "prep")


def loads(name, version):
    return glog(f"loading: {name}:{version}", level="I") + glog(f"successfully loaded '{name}'", level="I")


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"model.py": "from scoring import score", "scoring.py": "\nimport hugectr"}, "scoring.py, line 2"),
        ({"model.py": "from . import scoring", "scoring.py": "from hugectr import *"}, "scoring.py, line 1"),
        ({"model.py": "import kit.a", "kit/a.py": "from .b import c", "kit/b.py": "import hugectr"}, "b.py, line 1"),
        ({"model.py": "import kit.a", "kit/__init__.py": "import hugectr.inference"}, "__init__.py, line 1"),
        ({"model.py": "import numpy", "train.py": "import hugectr"}, None),
        ({"model.py": "import tools", "tools.py": "def train():\n  import hugectr"}, None),
        ({"model.py": "import a", "a.py": "import b", "b.py": "import a, model"}, None),
        ({"model.py": "import hugectr", "hugectr.py": "OFFSETS = []"}, None),
    ],
)
def test_imports_are_followed_through_a_models_own_modules(tmp_path, files, place):
    write_model(tmp_path, "prep", f'backend: "python" max_batch_size: 8 {tensors()}')
    (tmp_path / "prep/1/kit").mkdir()
    for name, text in files.items():
        (tmp_path / "prep/1" / name).write_text(text)
    found = [(each.rule, place in each.cause) for each in migrate.doctor(tmp_path).findings]
    assert found == ([("python-imports-hugectr", True)] if place else [])


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("in ensemble 'flow', Exceeds maximum queue size", "queue was full"),
        ("RuntimeError: CUDA out of memory", "out of memory"),
        ("Failed to increase the shared memory pool size for key 'a'", "out of memory"),
        ("Request timeout expired", "timed out"),
        ("Request for unknown model: 'flow' is not found", "model ready"),
        ("Socket closed", "dropped the connection"),
    ],
)
def test_random_inputs_are_not_blamed_for_a_stated_failure(error, words):
    text = f"Thread [2] had error: {error}\n[Model Analyzer] perf_analyzer did not produce any output.\n"
    *_, requests, analyzer = findings(text)
    assert all(words in each.cause and "random" not in each.cause for each in (requests, analyzer))


@pytest.mark.parametrize(
    "line",
    [
        "ERROR: ld.so: object '/lib/libmy_plugin.so' from LD_PRELOAD cannot be preloaded (file too short): ignored.\n",
        glog("Not found: unable to load shared library: /lib/libmy_plugin.so: cannot open shared object file"),
    ],
)
def test_a_plugin_that_was_given_and_did_not_open_is_named(line):
    missing = glog("Cannot find plugin: HPS_TRT, version: 1") + failure("Internal: unable to create TensorRT engine")
    (finding,) = findings(line + missing)
    assert finding.rule == "plugin-not-loaded"
    assert "/lib/libmy_plugin.so could not be opened" in finding.fix


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        (NO_PANDAS + loads("prep", 1), "warning"),
        (NO_PANDAS + loads("prep", 12), "error"),
        (NO_PANDAS + loads("prep2", 1), "error"),
        (loads("prep", 1) + NO_PANDAS, "error"),
        (NO_PANDAS + loads("prep", 1) + NO_PANDAS, "error"),
        (NO_PANDAS + glog("loading: prep:1", level="I"), "error"),
    ],
    ids=["mended", "another version", "another model", "loaded before", "failed again", "still loading"],
)
def test_a_failure_is_a_warning_once_the_same_version_has_loaded(text, severity):
    assert [(each.rule, each.severity) for each in findings(text)] == [("python-module-missing", severity)]


def test_a_checkpoints_tables_are_not_taken_for_stray_folders(tmp_path):
    (tmp_path / "ctr0_sparse_10.model").mkdir()
    (tmp_path / "ctr_dense_10.model").touch()
    with pytest.raises(migrate.InputError, match="is a HugeCTR checkpoint"):
        migrate.doctor(tmp_path)
    write_model(tmp_path, "net", f'backend: "onnxruntime" max_batch_size: 8 {tensors()}', {"model.onnx": ""})
    assert [each.rule for each in migrate.doctor(tmp_path).findings] == ["stray-folder"]
