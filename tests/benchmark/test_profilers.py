"""Real perf_analyzer and Model Analyzer, which these tests install under build/."""

import csv
import importlib.util
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import migrate
from migrate.benchmark.load import Plan
from migrate.benchmark.perf_analyzer import PerfAnalyzerLoad
from migrate.benchmark.workload import make_workload
from migrate.diagnosis.models import read_models
from tests.diagnosis.repositories import found
from tests.support.environment import PROJECT, require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("profilers")]

HOME = PROJECT / "build" / "profilers"
# The perf_analyzer of later releases needs glibc 2.38, and their wheels are empty on older systems.
CLIENT, ANALYZER = "tritonclient==2.51.0", "triton-model-analyzer==1.58.0"


def install():
    server = importlib.util.find_spec("pytriton")
    require(server, "there is no Triton server: install the `triton` extra")
    if not (done := HOME / f"{CLIENT},{ANALYZER}").exists():
        pip = [HOME / "venv/bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([sys.executable, "-m", "venv", "--clear", HOME / "venv"], check=True)
        subprocess.run([*pip, ANALYZER], check=True)
        subprocess.run([*pip, "--no-deps", "--upgrade", "--target", HOME / "client", CLIENT], check=True)
        done.touch()
    # The two libraries that it lacks are in the server's wheel.
    libraries = Path(server.origin).parents[1] / "nvidia_pytriton.libs"
    for folder in "lib", "bin":
        (HOME / folder).mkdir(exist_ok=True)
    links = {
        HOME / "lib/libb64.so.0d": next(libraries.glob("libb64-*")),
        HOME / "lib/libcudart.so.12": next(libraries.glob("libcudart-*")),
        HOME / "bin/model-analyzer": HOME / "venv/bin/model-analyzer",
    }
    for link, target in links.items():
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    command = shlex.join(["env", f"LD_LIBRARY_PATH={HOME / 'lib'}", str(HOME / "client/bin/perf_analyzer")])
    (HOME / "bin/perf_analyzer").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (HOME / "bin/perf_analyzer").chmod(0o755)


@pytest.fixture(scope="module", autouse=True)
def profilers():
    install()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{HOME / 'bin'}{os.pathsep}{os.environ['PATH']}")
        yield


def run(command, folder):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(shlex.split(command), cwd=folder, text=True, timeout=400, **output)


@pytest.mark.parametrize(
    ("name", "protocol", "shared_memory"),
    [
        ("sample", "http_url", "none"),
        ("sample", "grpc_url", "system"),
        ("din", "grpc_url", "none"),
        ("old", "http_url", "none"),
        ("old", "grpc_url", "system"),
        ("flow", "grpc_url", "none"),
        ("words", "grpc_url", "none"),
    ],
)
def test_perf_analyzer_makes_the_load_and_runs_on_the_export(server, old_name, tmp_path, name, protocol, shared_memory):
    result = migrate.bench(
        server.repository,
        url=getattr(server, protocol),
        name=old_name if name == "old" else name,
        inputs={"x": np.array([["a", "\u00e9"]])} if name == "words" else None,
        batch_sizes=[4],
        concurrency=[1],
        seconds=1.5,
        shared_memory=shared_memory,
        export=tmp_path,
    )
    assert (result.generator, result.failure) == ("perf_analyzer", None)
    (point,) = result.measurements
    assert point.achieved_batch_size == 4
    assert 0 < point.p50_ms <= point.p99_ms
    direct = run(f"{result.next_commands[0]} --request-count 20", tmp_path)
    assert direct.returncode == 0, direct.stdout
    assert "Throughput:" in direct.stdout


@pytest.mark.parametrize("name", ["sample", "din", "old", "flow"])
def test_model_analyzer_completes_on_the_export(models, old_name, tmp_path, name):
    name = old_name if name == "old" else name
    result = migrate.bench(models, name=name, export=tmp_path / "out", concurrency=[2])
    profile = run(result.next_commands[1], tmp_path)
    assert profile.returncode == 0, profile.stdout
    with (tmp_path / "out/results/metrics-model-inference.csv").open() as file:
        rates = [float(row["Throughput (infer/sec)"]) for row in csv.DictReader(file)]
    assert len(rates) > 1, profile.stdout
    assert min(rates) > 0
    (tmp_path / "log").write_text(profile.stdout + (tmp_path / "out/triton.log").read_text())
    assert migrate.doctor(log=tmp_path / "log").passed


@pytest.mark.parametrize(
    ("words", "rules"),
    [
        ("-m picky", ["profiler-requests-failed"]),
        ("-m narrow --concurrency-range 12", ["queue-full", "profiler-requests-failed"]),
        ("-m words", ["profiler-needs-shapes"]),
        ("-m slow --concurrency-range 6 -s 999", ["batches-not-forming"]),
        ("-m flow --concurrency-range 6 -s 999", ["batches-not-forming"]),
        ("-m quick --concurrency-range 6 -s 999", []),
    ],
)
def test_doctor_reads_real_perf_analyzer_output(server, tmp_path, words, rules):
    output = run(f"perf_analyzer -i grpc -u {server.grpc_url.removeprefix('grpc://')} -p 1000 {words}", tmp_path).stdout
    (tmp_path / "log").write_text(output)
    assert [rule for rule, _ in found(migrate.doctor(log=tmp_path / "log"))] == rules, output


def test_doctor_reads_a_real_model_analyzer_timeout(models, tmp_path):
    result = migrate.bench(models, name="stuck", export=tmp_path / "out", concurrency=[1])
    (tmp_path / "log").write_text(run(f"{result.next_commands[1]} --perf-analyzer-timeout 3", tmp_path).stdout)
    assert found(migrate.doctor(log=tmp_path / "log")) == [("profiler-no-output", None)]


def test_a_full_queue_fails_the_sweep(server):
    result = migrate.bench(server.repository, url=server.grpc_url, name="narrow", concurrency=[12], seconds=1)
    assert "Exceeds maximum queue size" in result.failure


def test_a_perf_analyzer_that_hangs_is_stopped(server):
    on_disk = read_models(server.repository)
    load = PerfAnalyzerLoad(str(HOME / "bin/perf_analyzer"), Plan(server.grpc_url, "none", seconds=0.5, timeout=1))
    with pytest.raises(migrate.MachineError, match="was stopped"):
        load.run(make_workload(on_disk["stuck"], on_disk, None, "uniform"), 1, 1)
