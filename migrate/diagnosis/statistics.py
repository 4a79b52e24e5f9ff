"""Triton's running totals for a model, from a server or from metrics and perf_analyzer output in a log."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple, dataclass

from migrate.diagnosis.log import Log
from migrate.triton.client import Connection, TritonError

_METRIC = (
    r"nv_inference_(?P<metric>count | exec_count | request_success | (?:request|queue|compute_[a-z]{5,6})_duration_us)"
    r'(?P<labels>\{[^{}]{0,300}? model="(?P<model>[^"]{1,200})" [^{}]{0,300}\})'
    r"(?P<value>\d{1,18} (?:\.\d+)? (?:e\+\d\d)?)"
)
_PERF_ANALYZER_BLOCK = (
    r"inference count: (?P<rows>\d{1,18})"
    r" execution count: (?P<executions>\d{1,18}) (?:cache \w+ count: \d+)* successful request count:"
    r" (?P<requests>\d{1,18}) avg request latency: (?P<total>\d{1,18}) usec \(overhead \d+ usec"
    r" \+ queue (?P<queue>\d{1,18}) usec \+ compute input"
)


@dataclass(frozen=True)
class Statistics:
    requests: float = 0
    rows: float = 0
    executions: float = 0
    total_ms: float = 0
    queue_ms: float = 0
    compute_ms: float = 0
    """The times are summed over requests, so one execution counts once for each request in it."""

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Statistics") -> "Statistics":
        return Statistics(*(mine - theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def per_request(self, amount: float) -> float:
        return amount / self.requests if self.requests else 0.0

    def per_execution(self, amount: float) -> float:
        return amount / self.executions if self.executions else 0.0


def server_statistics(connection: Connection, model: str) -> Statistics:
    """Summed over the model's versions."""
    total = Statistics()
    for entry in connection.call("get_inference_statistics", model).get("model_stats", []):
        parts = entry.get("inference_stats", {})
        ms = Counter({name: int(part.get("ns", 0)) / 1e6 for name, part in parts.items()})
        total += Statistics(
            requests=int(parts.get("success", {}).get("count", 0)),
            rows=int(entry.get("inference_count", 0)),
            executions=int(entry.get("execution_count", 0)),
            total_ms=ms["success"],
            queue_ms=ms["queue"],
            compute_ms=ms["compute_input"] + ms["compute_infer"] + ms["compute_output"],
        )
    return total


def available_statistics(connection: Connection, models: Iterable[str]) -> dict[str, Statistics]:
    """A server can be built without statistics, or restrict them."""
    with suppress(TritonError):
        return {name: server_statistics(connection, name) for name in models}
    return {}


def logged_statistics(log: Log) -> dict[str | None, Statistics]:
    """By model. perf_analyzer's figures for the model that it was run on are under None."""
    return _from_perf_analyzer(log) | _from_metrics(log)


def _from_metrics(log: Log) -> dict[str | None, Statistics]:
    series = {}
    for hit in log.find(_METRIC, most=20_000):
        series[hit.word("model"), hit.word("metric"), hit.word("labels")] = float(hit.word("value"))
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for (model, metric, _), value in series.items():
        totals[model][metric] += value
    return {
        model: Statistics(
            requests=total["request_success"],
            rows=total["count"],
            executions=total["exec_count"],
            total_ms=total["request_duration_us"] / 1000,
            queue_ms=total["queue_duration_us"] / 1000,
            compute_ms=sum(total[f"compute_{part}_duration_us"] for part in ("input", "infer", "output")) / 1000,
        )
        for model, total in totals.items()
    }


def _from_perf_analyzer(log: Log) -> dict[str | None, Statistics]:
    """The last measurement of a sweep is the one under most load."""
    found: dict[str | None, Statistics] = {}
    for hit in log.find(_PERF_ANALYZER_BLOCK):
        requests, total, queue = (int(hit.word(name)) for name in ("requests", "total", "queue"))
        times = (requests * microseconds / 1000 for microseconds in (total, queue, total - queue))
        step = re.search(r"([\w.-]+), version: ?-?\d* ?$", hit.before)
        model = step[1] if step else None
        found[model] = Statistics(requests, int(hit.word("rows")), int(hit.word("executions")), *times)
    return found
