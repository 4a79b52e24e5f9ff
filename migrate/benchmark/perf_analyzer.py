"""Load from perf_analyzer, and its input files."""

import base64
import csv
import json
import os
import shutil
import signal
import struct
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from migrate.benchmark.load import Plan, Timing, request_pool
from migrate.benchmark.workload import Workload
from migrate.common.arrays import Array, Tensors
from migrate.common.files import replace_text
from migrate.errors import MachineError
from migrate.triton.credentials import TLS_SCHEMES, tls_files

PROGRAM = "perf_analyzer"
_WINDOWS = 3
"""It takes at least this many measurements, each 1.2 times as long as it is told."""
_MOST_ROWS = 4096
_MOST_BYTES = 32 << 20
_MOST_POINTERS = 1 << 22
_MOST_REGIONS = 32
_STARTUP_SECONDS = 10


def find_perf_analyzer() -> tuple[str | None, str]:
    """Its path, or else why there is none."""
    if (path := shutil.which(PROGRAM)) is None:
        return None, f"There is no {PROGRAM} on PATH."
    try:
        trial = subprocess.run([path, "--version"], capture_output=True, text=True, errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, f"{path} doesn't run: {error}"
    output = (trial.stdout + trial.stderr).strip()
    return (path, "") if "Perf Analyzer Version" in output else (None, f"{path} doesn't run: {output[-300:]}")


def write_input_data(path: Path, workload: Workload, rows: int, entries: int) -> None:
    """An entry is one row where perf_analyzer makes the batches, and otherwise a whole request of `rows` rows."""
    if workload.has_batch_dimension:
        row_bytes = sum(array.nbytes for array in workload.request(1).values())
        count = max(1, min(entries, _MOST_BYTES // max(1, row_bytes)))
        drawn = workload.request(count)
        data: Iterable[Tensors] = ({name: array[row] for name, array in drawn.items()} for row in range(count))
    else:
        # With a max_batch_size, it puts a dimension of 1 in front.
        outer = workload.model.config.max_batch_size > 0
        pool = request_pool(workload, rows)[: min(entries, max(_MOST_REGIONS, _MOST_ROWS // rows))]
        data = ({name: array[0] if outer else array for name, array in request.items()} for request in pool)
    document = {"data": [{name: _content(array) for name, array in entry.items()} for entry in data]}
    replace_text(path, json.dumps(document, separators=(",", ":")) + "\n")


def entries_for(rows: int, concurrency: int) -> int:
    """It keeps a pointer for each row of each batch that an entry can start, in each thread."""
    return max(_MOST_REGIONS, min(_MOST_ROWS, _MOST_POINTERS // (rows * concurrency)))


def arguments(workload: Workload, data: Path, rows: int, concurrency: int, url: str | None) -> list[str]:
    words = ["-m", workload.model.name, "--input-data", str(data), "--concurrency-range", str(concurrency)]
    words += ["-b", str(rows if workload.has_batch_dimension else 1)]
    if url:
        scheme, _, address = url.partition("://")
        words += ["-i", scheme.removesuffix("s"), "-u", url if scheme == "https" else address]
        words += _tls_arguments(scheme) if scheme in TLS_SCHEMES else []
    return words


def _tls_arguments(scheme: str) -> list[str]:
    files = tls_files()
    if scheme == "grpcs":
        words, kinds = (
            ["--ssl-grpc-use-ssl"],
            ("grpc-root-certifications", "grpc-certificate-chain", "grpc-private-key"),
        )
    else:
        words, kinds = [], ("https-ca-certificates", "https-client-certificate", "https-private-key")
    for kind, path in zip(kinds, (files.ca, files.cert, files.key), strict=True):
        words += [f"--ssl-{kind}-file", path] if path else []
    return words


class PerfAnalyzerLoad:
    name = PROGRAM

    def __init__(self, program: str, plan: Plan) -> None:
        self._program, self._plan = program, plan

    def run(self, workload: Workload, rows: int, concurrency: int) -> Timing:
        plan, batch = self._plan, rows if workload.has_batch_dimension else 1
        # It makes a region for each entry, as large as a batch.
        entries = entries_for(batch, concurrency) if plan.shared_memory == "none" else _MOST_REGIONS
        with tempfile.TemporaryDirectory(prefix="hps-migrate-") as scratch:
            data, report = Path(scratch, "inputs.json"), Path(scratch, "report.csv")
            write_input_data(data, workload, rows, entries)
            words = [*arguments(workload, data, rows, concurrency, plan.url), "-f", str(report)]
            words += ["--measurement-interval", str(max(1, round(plan.seconds * 1000 / _WINDOWS / 1.2)))]
            # The sweep's length is the user's choice, so it doesn't wait for steady figures.
            words += ["--stability-percentage", "100000", "--max-threads", str(concurrency)]
            if plan.shared_memory != "none":
                words += ["--shared-memory", plan.shared_memory]
                words += ["--output-shared-memory-size", str(max(100 << 10, 64 * rows // batch))]
            output = self._run(words)
            try:
                with report.open(newline="") as file:
                    result = next(csv.DictReader(file))
                rate, p50, p99 = (float(result[key]) for key in ("Inferences/Second", "p50 latency", "p99 latency"))
            except (OSError, StopIteration, KeyError, ValueError):
                raise MachineError(f"{PROGRAM} gave no measurement:{_last_words(output)}") from None
        return Timing(rate / batch, p50 / 1000, p99 / 1000)

    def _run(self, words: list[str]) -> str:
        allowed = 4 * self._plan.seconds + self._plan.timeout + _STARTUP_SECONDS
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([self._program, *words], start_new_session=True, **pipes) as process:
            try:
                output: str = process.communicate(timeout=allowed)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                raise MachineError(f"{PROGRAM} had not ended after {allowed:g} seconds, and was stopped.") from None
            finally:
                # It waits for its requests even after an interrupt, and may be a script's child.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            raise MachineError(f"{PROGRAM} ended with status {process.returncode}:{_last_words(output)}")
        return output


def _content(array: Array) -> dict[str, Any]:
    """Its JSON reader is strict about number types, and has none for FP16. Text may be any bytes."""
    if array.dtype.kind == "O":
        items = [item if isinstance(item, bytes) else str(item).encode() for item in array.ravel()]
        raw = b"".join(struct.pack("<I", len(item)) + item for item in items)
    elif array.dtype == "float16" or array.size > _MOST_ROWS * 64:
        raw = array.tobytes()
    else:
        return {"content": array.ravel().tolist(), "shape": list(array.shape)}
    return {"content": {"b64": base64.b64encode(raw).decode()}, "shape": list(array.shape)}


def _last_words(output: str) -> str:
    lines = [line.strip()[:400] for line in output.splitlines() if line.strip() and not line.startswith(" ")]
    distinct = {line.partition("] had error")[2] or line: line for line in lines if not line.startswith("***")}
    return "".join(f"\n  {line}" for line in list(distinct.values())[-4:])
