"""A tritonserver process: starting it under a deadline, saying why it failed, and stopping it."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from migrate.errors import InputError, MachineError
from migrate.triton import guard
from migrate.triton.credentials import HEADERS_VARIABLE, auth_headers
from migrate.triton.flags import TritonFlags
from migrate.triton.launcher import Launcher
from migrate.triton.log_errors import LOAD_FAILED, causes_in

_EXIT_SECONDS = 10
_SPARE_SECONDS = 5
_USAGE = "Usage: tritonserver [options]"


@dataclass(frozen=True)
class Ports:
    host: str
    http: int
    grpc: int
    metrics: int

    @property
    def client_host(self) -> str:
        return {"0.0.0.0": "127.0.0.1"}.get(self.host, self.host)


def free_ports(host: str, http: int, grpc: int, metrics: int) -> Ports:
    """Port 0 means any. A taken port is refused, or the readiness check would be asking another server."""
    chosen = []
    with ExitStack() as held:
        for flag, port in ("--http-port", http), ("--grpc-port", grpc), ("--metrics-port", metrics):
            if not 0 <= port < 65536:
                raise InputError(f"{flag} should be from 0 to 65535, not {port}.")
            trial = held.enter_context(socket.socket())
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                trial.bind((host, port))
                trial.listen()
            except OSError as error:
                raise MachineError(f"Can't listen on {host}:{port}: {error.strerror}. Choose another {flag}.") from None
            chosen.append(trial.getsockname()[1])
    return Ports(host, *chosen)


class TritonProcess:
    """It never outlives this process. If this one is killed, `scratch` is removed too."""

    def __init__(
        self,
        launcher: Launcher,
        repository: Path | str,
        ports: Ports,
        log: Path,
        flags: Sequence[str] = TritonFlags.of_user(()).words,
        scratch: Path | None = None,
    ) -> None:
        self.ports, self.log = ports, log
        self._flags, self._headers = TritonFlags((f"--exit-timeout-secs={_EXIT_SECONDS}", *flags)), auth_headers()
        self._memory_prefix = f"hps_migrate_{uuid.uuid4().hex[:12]}_"
        command = [
            *launcher.command,
            f"--model-repository={repository}",
            f"--backend-config=python,shm-region-prefix-name={self._memory_prefix}",
        ]
        for service in "http", "grpc", "metrics":
            command += [f"--{service}-address={ports.host}", f"--{service}-port={getattr(ports, service)}"]
        orders = {
            "owner": os.getpid(),
            "command": [*command, *self._flags.words],
            "environment": launcher.environment,
            "prefix": self._memory_prefix,
            "scratch": scratch and str(scratch),
        }
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__],
                env=os.environ | {guard.ORDERS_VARIABLE: json.dumps(orders)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait_until_ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._is_ready():
            if self._process.poll() is not None or LOAD_FAILED in self._log_text():
                self._check_flags()
                raise MachineError(f"Triton could not load the repository:{self._causes()}")
            if time.monotonic() > deadline:
                raise MachineError(
                    f"Triton was not ready after {seconds:g} seconds. Large tables may need a longer --timeout. "
                    f"It was last doing this:{self._causes()}"
                )
            time.sleep(0.1)

    def wait(self) -> None:
        if status := self._process.wait():
            raise MachineError(f"Triton ended with status {status}:{self._causes()}")

    def stop(self, *, gently: bool = True) -> None:
        if gently and self._process.poll() is None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired, ValueError):
                self._process.wait(int(self._flags.value("--exit-timeout-secs") or 0) + _SPARE_SECONDS)
        # A hung load ignores SIGTERM, and a stub can outlive its server.
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        guard.remove_regions(self._memory_prefix)

    def _is_ready(self) -> bool:
        connection = HTTPConnection(self.ports.client_host, self.ports.http, timeout=2)
        try:
            connection.request("GET", "/v2/health/ready", headers=self._headers)
            status = connection.getresponse().status
            if status == 403:
                raise InputError(f"Triton's health API is restricted. Give serve its header, in {HEADERS_VARIABLE}.")
            if status == 200 and self._flags.is_on("--allow-metrics", True):  # That service starts last.
                socket.create_connection((self.ports.client_host, self.ports.metrics), timeout=2).close()
            return status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    def _check_flags(self) -> None:
        if _USAGE in (text := self._log_text()):
            # All of the usage is indented, but for its headings. A value may be the key of a restricted API.
            lines = re.findall(r"^\S.*[^:\n]$", text.replace(_USAGE, ""), re.MULTILINE)
            shown = (re.sub(r"(=|Got )[^\s']*", r"\1...", line) for line in lines)
            raise InputError("Triton refused its flags:" + "".join(f"\n  {line}" for line in shown))

    def _log_text(self) -> str:
        return self.log.read_text(errors="replace")

    def _causes(self) -> str:
        elsewhere = [f"The rest of its log went to {file}."] if (file := self._flags.value("--log-file")) else []
        return "".join(f"\n  {message}" for message in [*causes_in(self._log_text()), *elsewhere])
