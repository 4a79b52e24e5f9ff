"""Runs the child process under a time limit, and collects its reports."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from migrate.errors import MachineError, os_errors_as
from migrate.sources.hugectr.capture.notebook import Notebook

# By path, so that the child doesn't import `migrate` and the script keeps that name for its own use.
_BOOTSTRAP = """
import importlib, importlib.util, pathlib, sys
spec = importlib.util.spec_from_file_location("_hugectr_stand_in", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module(spec.name + ".main").main(pathlib.Path(sys.argv[2]))
"""
_CHILD = Path(__file__).parent / "child" / "__init__.py"
_SECONDS_TO_REPORT = 1.0
_STDERR_LINES = 8


@dataclass(frozen=True)
class Run:
    models: list[dict[str, Any]]
    warnings: list[str]
    failure: str | None
    """Where and why the script stopped early."""
    wants_arguments: bool
    missing: list[str]
    """Packages that it imports and that aren't installed."""
    skipped: list[str]
    """Where and why statements were skipped."""
    stderr: str


def run_child(
    script: Path, notebook: Notebook | None, args: Sequence[str], nodes: int, timeout: float, read_only: Sequence[Path]
) -> Run:
    timeout_message = f"it was still running at the time limit of {timeout:g} seconds"
    with (
        os_errors_as(MachineError, f"run {script}"),
        tempfile.TemporaryDirectory(prefix="hps-migrate-capture-", ignore_cleanup_errors=True) as name,
    ):
        scratch = Path(name).resolve()
        job = {
            "script": str(script),
            "cells": [asdict(cell) for cell in notebook.cells] if notebook else None,
            "args": list(args),
            "nodes": nodes,
            "caller_folder": str(Path.cwd()),
            "read_only": [str(folder.resolve()) for folder in read_only],
            "parent": os.getpid(),
            "timeout_message": timeout_message,
        }
        (scratch / "job.json").write_text(json.dumps(job), encoding="utf-8")
        (scratch / "reports").mkdir()
        (scratch / "tmp").mkdir()
        status, stderr = _execute(scratch, timeout)
        reports = [json.loads(path.read_bytes()) for path in sorted(scratch.glob("reports/*.json"))]

    failure = None
    if reported := next((report["failure"] for report in reports if report["failure"] and not report["script"]), None):
        failure = f"{reported['place'] or script}: {reported['message']}"
    elif status is None:
        failure = f"{script}: {timeout_message}"
    elif status < 0:
        failure = f"{script}: it was ended by signal {-status} ({signal.strsignal(-status)})"
    elif status:
        failure = f"{script}: it exited with status {status}"
    # A forked process reports the models that it inherited too, and either copy may be the one that was finished.
    copies = sorted((model for report in reports for model in _models_of(report)), key=_progress)
    models = {model["order"]: model for model in copies}
    return Run(
        models=sorted(models.values(), key=lambda model: model["order"]),
        warnings=[warning for report in reports for warning in report["warnings"]],
        failure=failure,
        wants_arguments=any(report["failure"]["wants_arguments"] for report in reports if report["failure"]),
        missing=sorted({package for report in reports for package in report["missing"]}),
        skipped=[problem for report in reports for problem in report["skipped"]],
        stderr=stderr.replace(str(scratch / "mirror"), ""),
    )


def _progress(model: dict[str, Any]) -> tuple[bool, bool]:
    return bool(model["graph"]), bool(model.get("saved_prefixes") or model.get("dumps"))


def _models_of(report: dict[str, Any]) -> list[dict[str, Any]]:
    """A script that a notebook starts fails alone, so its failure is a problem of its own models."""
    models: list[dict[str, Any]] = report["models"]
    if (script := report["script"]) and (failure := report["failure"]):
        problem = f"{failure['place'] or script['place']}: {failure['message']}"
        models = [
            model | {"problem": model.get("problem") or problem} for model in models or [script | {"graph": None}]
        ]
    return models


def _execute(scratch: Path, timeout: float) -> tuple[int | None, str]:
    """The exit status, or None past the time limit, and the end of what went to standard error."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": str(scratch / "tmp")}
    if search_path := environment.get("PYTHONPATH"):
        folders = search_path.split(os.pathsep)
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(folder).absolute()) for folder in folders)
    environment.pop("PYTHONSAFEPATH", None)
    child = subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP, str(_CHILD), str(scratch)],
        cwd=scratch,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    lines: deque[bytes] = deque(maxlen=_STDERR_LINES)
    reader = threading.Thread(target=_keep_last_lines, args=(child, lines), daemon=True)
    reader.start()
    status = None
    try:
        status = child.wait(timeout)
    except subprocess.TimeoutExpired:
        child.send_signal(signal.SIGUSR1)  # It answers with the line that it is on.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_TO_REPORT)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    reader.join(_SECONDS_TO_REPORT)
    return status, b"".join(lines.copy()).decode(errors="replace").strip()


def _keep_last_lines(child: "subprocess.Popen[bytes]", lines: deque[bytes]) -> None:
    assert child.stderr
    with child.stderr as stream:
        while line := stream.readline(500):
            lines.append(line)
