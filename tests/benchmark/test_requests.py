import json
import os
import shlex
import subprocess

import numpy as np
import pytest

import migrate
from migrate.benchmark import keys
from migrate.benchmark.workload import choose_model, make_workload
from migrate.diagnosis.models import read_models
from migrate.repository.versions import open_version
from migrate.sources.old_repository.adapter import read_adapter
from migrate.sources.old_repository.standalone.old_protocol import Translator
from tests.diagnosis.conftest import record_engine
from tests.diagnosis.repositories import chain, python_model
from tests.support.cases import Case, cli
from tests.support.converting import convert, refusal

pytestmark = pytest.mark.xdist_group("benchmarking")


def workload(repository, name=None, inputs=None, distribution="uniform"):
    found = read_models(repository)
    return make_workload(choose_model(found, name), found, inputs, distribution)


def assert_keys_are_stored(version, request):
    manifest = version.manifest
    stored = [np.fromfile(version.folder / table.folder / "key", "<i8") for table in manifest.tables]
    for slot in manifest.slots:
        sent = request[slot.input][:, slot.start : slot.start + slot.width] + slot.offset
        assert np.isin(sent, np.concatenate([stored[table] for table in slot.tables])).all()
        if slot.trained_keys:
            assert slot.trained_keys[0] <= sent.min() <= sent.max() <= slot.trained_keys[1]


@pytest.mark.parametrize("name", ["wdl", "dlrm-slot-sizes", "dlrm-multihot-mean", "embedding-collection"])
def test_every_key_is_a_stored_one(repo, name):
    Case(name).convert(repo, "--max-batch-size", "32")
    assert_keys_are_stored(open_version(repo), workload(repo).request(200))


def test_a_sample_of_a_large_table_reaches_its_small_slots(models, monkeypatch):
    monkeypatch.setattr(keys, "_SAMPLED_KEYS", 16)
    request = workload(models, "sample").request(200)
    assert_keys_are_stored(open_version(models, "sample"), request)
    assert all(len(np.unique(column)) > 1 for column in request["keys"].T)


def test_a_power_law_repeats_its_hottest_key(models):
    def top_share(distribution):
        ids = workload(models, "sample", distribution=distribution).request(5000)["keys"]
        counts = max((np.unique(column, return_counts=True)[1] for column in ids.T), key=len)
        return counts.max() / 5000

    assert top_share("power-law") > 0.1 > 0.03 > top_share("uniform")


def test_old_protocol_requests_mean_the_same_rows(models, old_name):
    version = open_version(models, old_name)
    rows = workload(models, version.name).request(1)
    for spec in version.manifest.inputs[1:]:
        rows[spec.name][:, -1] = -1
    request = workload(models, old_name, rows).request(3)
    translated = Translator(read_adapter(version).layout).inputs(*request.values())
    for name, array in rows.items():
        np.testing.assert_array_equal(translated[name], np.repeat(array, 3, axis=0))


def test_the_default_model_is_the_one_that_no_other_calls(repo):
    python_model(repo, "a")
    chain(repo, "flow", "a", "a")
    assert workload(repo).model.name == "flow"


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros((2, 5), int), "expected"), (np.zeros((2, 4)), "TYPE_INT32"), (np.full((2, 4), 2**40), "don't fit")],
)
def test_given_rows_are_never_cast_with_loss(repo, array, message):
    python_model(repo, "a", kind="INT32")
    with pytest.raises(migrate.InputError, match=message):
        workload(repo, inputs={"x": array})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Choose a model"),
        (["--name", "absent"], "no model named"),
        (["--name", "words"], "--input"),
        (["--name", "sample", "--batch-sizes", "65"], "from 1 to 64"),
        (["--name", "sample", "--concurrency", "0"], "--concurrency"),
        (["--name", "sample", "--seconds", "nan"], "--seconds"),
    ],
)
def test_bad_usage_writes_nothing(models, tmp_path, words, message):
    assert message in refusal("bench", models, "--export", tmp_path / "out", *words)
    assert not (tmp_path / "out").exists()


def test_there_is_no_default_url(models):
    assert "--url" in refusal("bench", models, "--name", "sample")


def test_an_export_replaces_nothing(models, tmp_path):
    (tmp_path / "mine").touch()
    assert "already exists" in refusal("bench", models, "--name", "sample", "--export", tmp_path)
    assert "inside the repository" in refusal("bench", models, "--name", "sample", "--export", models / "out")


def test_exported_inputs_are_rows_of_stored_keys(models, tmp_path):
    result = cli("bench", models, "--name", "sample", "--export", tmp_path, "--json")
    assert shlex.split(json.loads(result.stdout)["next_commands"][0])[:3] == ["perf_analyzer", "-m", "sample"]
    entries = json.loads((tmp_path / "inputs.json").read_text())["data"]
    rows = {name: np.array([entry[name]["content"] for entry in entries]) for name in ("dense", "keys")}
    assert rows["dense"].dtype == float
    assert_keys_are_stored(open_version(models, "sample"), rows)


def test_the_exported_launcher_loads_the_plugin_and_keeps_paths_as_text(checkpoint, tmp_path, monkeypatch):
    repo = tmp_path / "it's $(a) {repo}"
    convert(checkpoint, repo)
    record_engine(repo)
    # It only shows its arguments.
    (tmp_path / "tritonserver").write_text('#!/bin/sh\nprintf "%s\\n" "$HPS_PS_CONFIG" "$@"\n')
    (tmp_path / "tritonserver").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    migrate.bench(repo, export=tmp_path / "out")
    command = [tmp_path / "out/tritonserver", "--model-repository", "variants", "--http-port", "1"]
    words = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert words[:3] == [str(repo / "ps.json"), f"--model-repository={repo}", "--http-address=127.0.0.1"]
    assert words[-3:] == [f"--backend-config=tensorrt,plugins={repo}/libhps_plugin.so", "--http-port", "1"]
