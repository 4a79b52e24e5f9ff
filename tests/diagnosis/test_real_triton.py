"""Failures made on a real server, and diagnosed from its files, its log and its API."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import migrate
from migrate.diagnosis.statistics import server_statistics
from migrate.triton.client import Connection, TritonError
from migrate.triton.process import free_ports
from tests.diagnosis.pastes import PASTES
from tests.diagnosis.repositories import (
    OLD_INPUTS,
    chain,
    engine_model,
    ensemble,
    found,
    python_model,
    step,
    tensors,
    tolerant_triton,
    write_model,
)
from tests.support.cases import cli
from tests.support.editing import edit

pytestmark = pytest.mark.xdist_group("diagnosis")

IN_FILES_AND_LOG = {
    ("hugectr-backend", "old"),
    ("python-imports-hugectr", "trainer"),
    ("ensemble-step-failed", "follower"),
    ("stray-folder", "backup"),
    ("platform-as-backend", "confused"),
    ("config-invalid", "misspelt"),
    ("config-invalid", "renamed"),
    ("batch-input-source", "ragged"),
    ("version-missing", "unversioned"),
    ("ensemble-step-missing", "incomplete"),
    ("ensemble-wiring", "miswired"),
    ("ensemble-wiring", "dangling"),
    ("ensemble-type", "mistyped"),
    ("ensemble-shape", "misshapen"),
    ("ensemble-batch-size", "oversized"),
}
ONLY_IN_LOG = {
    ("python-module-missing", "needy"),
    ("backend-missing", "engine"),
    ("gpu-unavailable", "gpu"),
    ("load-failed", "crashing"),
}
WAITS = "dynamic_batching { max_queue_delay_microseconds: 20000 }"


def errors(result):
    return {(each.rule, each.model) for each in result.findings if each.severity == "error"}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    home = tmp_path_factory.mktemp("broken")
    repo = home / "repo"
    python_model(repo, "good")
    write_model(repo, "old", f'backend: "hugectr" {OLD_INPUTS}')
    python_model(repo, "trainer", first_line="import hugectr")
    python_model(repo, "needy", first_line="import a_missing_package")
    python_model(repo, "crashing", first_line="1 / 0")
    chain(repo, "follower", "trainer", "good")
    (repo / "backup").mkdir()
    write_model(repo, "confused", f'backend: "tensorrt_plan" {tensors()}')
    python_model(repo, "misspelt", "dynamic_batchin {}")
    python_model(repo, "renamed", 'name: "other"')
    python_model(repo, "ragged", 'batch_input { target_name: "n" data_type: TYPE_FP32 source_input: "boxes" }')
    python_model(repo, "gpu", "instance_group { kind: KIND_GPU }")
    engine_model(repo, "engine")
    chain(repo, "unversioned", "good", "good")
    (repo / "unversioned/1").rmdir()
    chain(repo, "incomplete", "good", "absent")
    ensemble(repo, "miswired", step("good", "x", "y", takes="z"))
    ensemble(repo, "dangling", step("good", "x", "z"))
    chain(repo, "mistyped", "good", "good", kind="FP16")
    chain(repo, "misshapen", "good", "good", dims="5")
    chain(repo, "oversized", "good", "good", rows=16)
    with tolerant_triton(repo, home) as server:
        yield server


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    home = tmp_path_factory.mktemp("slow")
    repo, pause = home / "repo", {"seconds": 0.02}
    python_model(repo, "batched", WAITS, **pause)
    python_model(repo, "unbatched", rows=0, dims="-1, 4", **pause)
    python_model(repo, "crowded", "dynamic_batching {} instance_group { count: 4 kind: KIND_CPU }", **pause)
    python_model(repo, "variable", "dynamic_batching {}", dims="-1", **pause)
    python_model(repo, "ragged", WAITS, dims="-1", ragged=True, **pause)
    with tolerant_triton(repo, home) as server:
        yield server


def test_the_files_foretell_what_triton_refuses(broken):
    assert errors(migrate.doctor(broken.repository)) == IN_FILES_AND_LOG


@pytest.mark.parametrize("paste", ["as it is", "wrapped within words", "wrapped and quoted", "compose", "docker json"])
def test_the_log_alone_tells_the_same(broken, tmp_path, paste):
    (tmp_path / "log").write_text(PASTES[paste](broken.log.read_text()), encoding="utf-16")
    assert errors(migrate.doctor(log=tmp_path / "log")) == IN_FILES_AND_LOG | ONLY_IN_LOG


def test_all_three_sources_give_each_finding_once(broken):
    result = migrate.doctor(broken.repository, log=broken.log, url=broken.http_url)
    assert errors(result) == IN_FILES_AND_LOG | ONLY_IN_LOG
    order = found(result)
    assert order.count(("python-imports-hugectr", "trainer")) == 1
    assert order.index(("python-imports-hugectr", "trainer")) < order.index(("ensemble-step-failed", "follower"))


@pytest.mark.parametrize("protocol", ["http_url", "grpc_url"])
def test_the_server_gives_its_reasons(broken, protocol):
    assert set(found(migrate.doctor(url=getattr(broken, protocol)))) == {
        ("hugectr-backend", "old"),
        ("python-imports-hugectr", "trainer"),
        ("batch-input-source", "ragged"),
        ("platform-as-backend", "confused"),
        *ONLY_IN_LOG,
    }


@pytest.mark.parametrize(
    ("rule", "model", "inputs"),
    [
        ("request-type", "good", {"x": np.zeros((1, 4), np.int32)}),
        ("request-shape", "good", {"x": np.zeros((1, 5), np.float32)}),
        ("request-too-large", "good", {"x": np.zeros((9, 4), np.float32)}),
        ("request-tensor-names", "good", {"z": np.zeros((1, 4), np.float32)}),
        ("request-tensor-names", "good", dict.fromkeys("xz", np.zeros((1, 4), np.float32))),
        ("request-unknown-model", "absent", {"x": np.zeros((1, 4), np.float32)}),
    ],
)
def test_a_refused_request(broken, tmp_path, rule, model, inputs):
    with closing(Connection(broken.grpc_url)) as connection, pytest.raises(TritonError) as refusal:
        connection.infer(model, inputs, ["y"])
    (tmp_path / "log").write_text(str(refusal.value))
    assert found(migrate.doctor(log=tmp_path / "log")) == [(rule, model)]


def test_a_model_added_after_the_start(broken, repo):
    python_model(repo, "later")
    assert ("model-not-loaded", "later") in found(migrate.doctor(repo, url=broken.http_url))


def test_files_edited_after_the_load(broken, repo):
    config = shutil.copytree(broken.repository / "good", repo / "good") / "config.pbtxt"

    def about_good(**source):
        return [rule for rule, model in found(migrate.doctor(repo, **source)) if model == "good"]

    assert about_good(url=broken.grpc_url) == []
    edit(config, "max_batch_size: 8", "max_batch_size: 16")
    assert about_good(url=broken.grpc_url) == ["server-out-of-date"]
    edit(config, "max_batch_size: 16", "max_batch_size: 8 instance_group { kind: KIND_GPU }")
    assert about_good(url=broken.http_url) == about_good(log=broken.log) == ["wrong-device"]


def requests_per_execution(server, model):
    """Four clients, each with rows of its own length if the model takes that."""

    def client(number):
        with closing(Connection(server.grpc_url)) as connection:
            for _ in range(15):
                width = 1 + number if model in ("variable", "ragged") else 4
                connection.infer(model, {"x": np.zeros((1, width), np.float32)}, ["y"])

    with ThreadPoolExecutor(4) as pool, closing(Connection(server.http_url)) as connection:
        list(pool.map(client, range(4)))
        seen = server_statistics(connection, model)
    return seen.requests / seen.executions


def test_the_models_with_findings_are_those_that_form_no_batch(slow):
    merged = {path.name: requests_per_execution(slow, path.name) for path in slow.repository.iterdir()}
    assert merged["unbatched"] == merged["variable"] == 1
    assert merged["crowded"] < min(merged["batched"], merged["ragged"])
    result = migrate.doctor(slow.repository, url=slow.http_url, log=slow.log, cores=2)
    assert set(found(result)) == {
        ("batching-off", "unbatched"),
        ("no-queue-delay", "crowded"),
        ("python-instances", "crowded"),
        ("variable-dims", "variable"),
        ("batches-not-forming", "unbatched"),
        ("batches-not-forming", "variable"),
    }
    assert result.passed


def test_no_server_at_the_url():
    result = cli("doctor", "--url", f"http://127.0.0.1:{free_ports('127.0.0.1', 0, 0, 0).http}")
    assert result.exit_code == 1
    assert "Triton at http://127.0.0.1" in result.stderr
