"""Against a real Triton, with tritonclient as the load."""

import json
import re
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import migrate
from migrate.benchmark.page import render_page
from migrate.triton.client import Connection
from tests.support.cases import cli

pytestmark = pytest.mark.xdist_group("benchmarking")


def bench(server, name, protocol="http_url", **options):
    defaults = {"generator": "tritonclient", "seconds": 0.3, "batch_sizes": [4], "concurrency": [2]}
    return migrate.bench(server.repository, url=getattr(server, protocol), name=name, **(defaults | options))


@pytest.mark.parametrize("protocol", ["http_url", "grpc_url"])
@pytest.mark.parametrize("shared_memory", ["none", "system"])
def test_sweep(server, protocol, shared_memory):
    before = set(Path("/dev/shm").glob("hps_migrate_????????????"))
    result = bench(server, "sample", protocol, batch_sizes=[8, 1], concurrency=[1, 4], shared_memory=shared_memory)
    assert result.passed
    assert [(each.batch_size, each.concurrency) for each in result.measurements] == [(1, 1), (1, 4), (8, 1), (8, 4)]
    for each in result.measurements:
        assert 0 < each.p50_ms <= each.p99_ms
        assert each.rows_per_second == pytest.approx(each.requests_per_second * each.batch_size)
        assert each.batch_size <= each.achieved_batch_size <= each.batch_size * each.concurrency
    with closing(Connection(server.http_url)) as connection:
        assert connection.call("get_system_shared_memory_status") == []
    assert set(Path("/dev/shm").glob("hps_migrate_????????????")) == before


def test_the_slow_step_of_an_ensemble_is_named(server):
    alone, crowded = bench(server, "flow", concurrency=[1, 6], seconds=0.6).measurements
    assert [step.model for step in alone.steps] == ["quick", "slow"]
    assert (alone.bottleneck.model, alone.bottleneck.part) == ("slow", "compute")
    assert (crowded.bottleneck.model, crowded.bottleneck.part, crowded.achieved_batch_size) == ("slow", "queue", 4)
    assert "dynamic_batching" in crowded.bottleneck.advice


def test_a_model_that_mixes_samples(server):
    assert bench(server, "din").measurements[0].achieved_batch_size == 4


@pytest.mark.parametrize("shared_memory", ["none", "system"])
def test_an_adapter_and_the_model_behind_it(server, old_name, shared_memory):
    (point,) = bench(server, old_name, concurrency=[1], shared_memory=shared_memory).measurements
    assert [(step.model, step.batch_size) for step in point.steps] == [(old_name, 4), (f"{old_name}_direct", 4)]


def test_doctor_has_nothing_on_converted_models_after_load(server, old_name):
    own = {"sample", "din", old_name, f"{old_name}_direct"}
    assert all(bench(server, name, concurrency=[6]).passed for name in own)
    result = migrate.doctor(server.repository, url=server.grpc_url, log=server.log)
    assert [finding for finding in result.findings if finding.model in own or finding.model is None] == []


def test_the_servers_own_error_is_shown_and_real_inputs_cure_it(server):
    result = cli("bench", server.repository, "--url", server.grpc_url, "--name", "picky")
    assert result.exit_code == 1
    assert "these values are out of range" in result.stderr
    assert bench(server, "picky", inputs={"x": np.full((3, 4), 0.5)}).passed


def test_text_inputs(server):
    assert bench(server, "words", inputs={"x": np.array([["a", "\u00e9"]])}).measurements[0].achieved_batch_size >= 4


@pytest.mark.parametrize("protocol", ["http_url", "grpc_url"])
def test_a_model_that_never_answers_meets_the_deadline(server, protocol):
    with pytest.raises(migrate.CheckError, match=r"(?s)first request to stuck.*--timeout of 1 s") as raised:
        bench(server, "stuck", protocol, timeout=1)
    assert raised.value.kind == "environment"


def test_a_full_queue_ends_the_sweep_and_keeps_what_was_measured(server, tmp_path):
    words = ["--name", "narrow", "--concurrency", "1,12", "--seconds", "0.3", "--generator", "tritonclient", "--json"]
    result = cli("bench", server.repository, "--url", server.http_url, "--html", tmp_path / "page.html", *words)
    report = json.loads(result.stdout)
    assert (result.exit_code, len(report["measurements"])) == (1, 1)
    assert "concurrency 12" in report["failure"]
    assert "max_queue_size is below" in (tmp_path / "page.html").read_text()
    (tmp_path / "log").write_text(report["failure"])
    (finding,) = (each for each in migrate.doctor(server.repository, log=tmp_path / "log").findings if each.evidence)
    assert (finding.rule, finding.model) == ("queue-full", "narrow")


def test_cuda_shared_memory_needs_perf_analyzer(server):
    with pytest.raises(migrate.MachineError, match="needs perf_analyzer"):
        bench(server, "sample", shared_memory="cuda")


def test_the_page_is_whole_and_plots_each_point(server, tmp_path):
    result = bench(server, "sample", batch_sizes=[1, 64], concurrency=[1, 2], seconds=0.1, html=tmp_path / "page.html")
    page = result.page.read_text()
    assert not re.search(r"<script|<link|\bsrc=|\bhref=|url\(", page)
    dots = list(ElementTree.fromstring(re.search("<svg.*</svg>", page)[0]).iter("circle"))
    by_place = sorted(range(4), key=lambda at: (float(dots[at].get("cx")), result.measurements[at].rows_per_second))
    assert by_place == sorted(range(4), key=lambda at: result.measurements[at].rows_per_second)
    assert "<b>" not in render_page("<b>", "", result.measurements)
