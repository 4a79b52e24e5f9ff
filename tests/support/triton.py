"""A real Triton server on loopback."""

import importlib.util
import json
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import migrate
from migrate.errors import MachineError
from migrate.triton.launcher import find_launcher
from migrate.triton.process import TritonProcess, free_ports
from tests.support.cases import COMMAND
from tests.support.environment import require


def require_triton():
    present = shutil.which("tritonserver") or importlib.util.find_spec("pytriton")
    require(present, "there is no Triton server: install the `triton` extra")


def serving(repository, timeout=120, **options):
    """Use in a `with` block. The server has http_url, grpc_url and log."""
    require_triton()
    return migrate.serve(repository, http_port=0, grpc_port=0, metrics_port=0, timeout=timeout, **options)


ANY_PORTS = ["--http-port", "0", "--grpc-port", "0", "--metrics-port", "0"]


@contextmanager
def serve_command(*words):
    """Yields the process of `hps-migrate serve`, and its report."""
    require_triton()
    with subprocess.Popen(
        [*COMMAND, "serve", *ANY_PORTS, "--json", *words], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process, json.loads("".join(takewhile("}\n".__ne__, process.stdout)) + "}")
        finally:
            process.terminate()


POLLING = ("--model-control-mode=poll", "--repository-poll-secs=1")


@contextmanager
def started_with(repository, *control):
    """As a user would start it, with flags for model control. Yields its addresses and log."""
    require_triton()
    with tempfile.TemporaryDirectory() as scratch:
        ports = free_ports("127.0.0.1", 0, 0, 0)
        server = TritonProcess(find_launcher(Path(scratch)), repository, ports, Path(scratch, "triton.log"), control)
        try:
            deadline = time.monotonic() + 120
            # With that flag, the log has a failure shortly before the server is ready.
            while "--exit-on-error=false" in control and time.monotonic() < deadline:
                with suppress(MachineError):
                    server.wait_until_ready(1)
                    break
                time.sleep(0.1)
            server.wait_until_ready(120)
            yield SimpleNamespace(
                repository=repository,
                log=server.log,
                http_url=f"http://127.0.0.1:{ports.http}",
                grpc_url=f"grpc://127.0.0.1:{ports.grpc}",
                metrics_url=f"http://127.0.0.1:{ports.metrics}/metrics",
            )
        finally:
            server.stop(gently=False)
