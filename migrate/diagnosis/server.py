"""What a running Triton says about itself. Nothing here changes it, or sends it a request to compute."""

from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass

from migrate.diagnosis.models import ExaminedModel
from migrate.diagnosis.statistics import Statistics, available_statistics
from migrate.triton.client import Connection, TritonError

_DEADLINE_SECONDS = 20.0


@dataclass(frozen=True)
class LiveServer:
    url: str
    version: str
    models: dict[str, ExaminedModel]
    """Those that are ready."""
    ready_versions: dict[str, set[int]]
    failures: list[str]
    """Worded as in Triton's log."""
    statistics: dict[str, Statistics]
    refusal: str | None
    """Why it won't list its models. PyTriton's server doesn't, unless asked with a token."""


def ask_server(url: str, expected: Iterable[str]) -> LiveServer:
    """A server that keeps its list of models to itself is asked about the `expected` ones, as a client would."""
    with closing(Connection(url, _DEADLINE_SECONDS)) as connection:
        version, refusal = str(connection.call("get_server_metadata").get("version", "")), None
        try:
            index = connection.index()
        except TritonError as error:
            if "restricted" not in str(error):
                raise
            index, refusal = [entry for name in expected for entry in _entries(connection, name)], str(error)
        ready: dict[str, set[int]] = {}
        failures = []
        for entry in index:
            name, number = entry["name"], entry.get("version", "")
            if entry.get("state") == "READY":
                ready.setdefault(name, set()).add(int(number))
            elif entry.get("state") == "UNAVAILABLE" and (reason := entry.get("reason")):
                failures.append(f"failed to load '{name}' version {number or 0}: {' '.join(reason.split())}")
        models = {name: ExaminedModel(name, connection.model_config(name)) for name in ready}
        statistics = available_statistics(connection, ready)
    return LiveServer(url, version, models, ready, failures, statistics, refusal)


def _entries(connection: Connection, name: str) -> list[dict[str, str]]:
    with suppress(TritonError):
        versions = connection.call("get_model_metadata", name).get("versions", [])
        return [{"name": name, "version": number, "state": "READY"} for number in versions]
    return []
