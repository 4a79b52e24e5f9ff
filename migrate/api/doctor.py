"""`doctor`: why a deployment won't load, answers wrongly, is in the wrong place or is slow."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from migrate.common.files import StrPath, absolute
from migrate.common.notes import Notes
from migrate.common.paths import check_local
from migrate.common.reports import Block, Report, noted
from migrate.common.text import counted
from migrate.diagnosis.case import Case
from migrate.diagnosis.examination import examine
from migrate.diagnosis.findings import Finding
from migrate.diagnosis.log import Log
from migrate.diagnosis.models import read_models
from migrate.diagnosis.pasted_text import END_BYTES, messages, read_log
from migrate.diagnosis.server import ask_server
from migrate.errors import InputError
from migrate.repository.versions import PS_FILE
from migrate.tables.native_library import numpy_notes


class Diagnosis(Report):
    passed: bool
    """Whether no finding is an error."""
    findings: tuple[Finding, ...]
    """Errors first, and a cause before its consequences."""
    examined: tuple[str, ...]
    notes: Notes

    def blocks(self) -> Iterator[Block]:
        for finding in self.findings:
            yield from finding.blocks()
        yield from noted(self.notes)
        counts = Counter("remark" if each.severity == "info" else each.severity for each in self.findings)
        outcome = ", ".join(counted(count, severity) for severity, count in counts.items()) or "No known problem"
        yield f"{outcome} in {' and '.join(self.examined)}."


def doctor(
    repository: StrPath | None = None,
    *,
    log: StrPath | None = None,
    url: str | None = None,
    ps: StrPath | None = None,
    cores: int | None = None,
) -> Diagnosis:
    """Examine any Triton repository, a log, a running server, or several of them together. Nothing is changed.

    `log` is a file from Triton, perf_analyzer or Model Analyzer, or - for standard input. `cores` is the server's
    count, where that isn't this machine's. A finding raises nothing: read the result's `passed`.
    """
    if repository is None and log is None and url is None:
        raise InputError("Give doctor something to examine: a repository, --log FILE, --url URL, or several.")
    check_local(log)
    if cores is not None and cores < 1:
        raise InputError(f"--cores should be 1 or more, not {cores}.")
    if ps is not None and not absolute(ps).is_file():
        raise InputError(f"--ps {ps} is not a file.")
    examined, notes, logged = [], [], []
    root = None if repository is None else absolute(repository)
    models = read_models(root) if root else {}
    if root:
        examined.append(f"{root} ({counted(len(models), 'model')})")
    if log is not None:
        text, shortened = read_log(Path(log) if str(log) == "-" else absolute(log))
        logged = messages(text)
        examined.append("standard input" if str(log) == "-" else str(log))
        if shortened:
            notes.append(f"The log is long, so only its first and last {END_BYTES >> 20} MiB were read.")
    server = None if url is None else ask_server(url, models)
    if server:
        examined.append(f"Triton {server.version} at {url}")
        if server.refusal:
            asked = "only the repository's were examined" if models else "name its repository to have them examined"
            notes.append(f"The server won't list its models, so {asked}. {server.refusal}")

    ps_file = absolute(ps) if ps is not None else root and root / PS_FILE
    if ps_file and not ps_file.exists() and any(model.backend == "hps" for model in models.values()):
        notes.append(f"There is no {ps_file}. Name the hps backend's file with --ps to have it checked.")
    case = Case(
        log=Log([*logged, *(server.failures if server else ())]),
        cores=cores or len(os.sched_getaffinity(0)),
        repository=root,
        on_disk=models,
        ps_file=ps_file,
        server=server,
    )
    findings = examine(case)
    notes += numpy_notes(version for _, version in case.converted)
    return Diagnosis(
        passed=all(finding.severity != "error" for finding in findings),
        findings=tuple(findings),
        examined=tuple(examined),
        notes=tuple(notes),
    )
