"""The recipe in docs/pytriton.md, run as it is written."""

import importlib.util
import os
import re
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

import migrate
from migrate.triton.client import Connection, TritonError
from migrate.triton.process import free_ports
from tests.diagnosis.repositories import found
from tests.support.cases import Case
from tests.support.editing import edit
from tests.support.environment import PROJECT, require


@contextmanager
def running_recipe(repo):
    require(importlib.util.find_spec("pytriton"), "there is no PyTriton: install the `triton` extra")
    ports, home = free_ports("127.0.0.1", 0, 0, 0), repo.parent
    script = re.search(r"```python\n(.*?)```", (PROJECT / "docs/pytriton.md").read_text(), re.S)[1]
    for old, new in ('"gpu"', '"cpu"'), ("8000", ports.http), ("8001", ports.grpc), ("8002", ports.metrics):
        assert script.count(old) == 1
        script = script.replace(old, str(new))
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    with (home / "log").open("wb") as log:
        output = {"stdout": log, "stderr": log}
        command = [sys.executable, "-c", script]
        process = subprocess.Popen(command, cwd=home, env=os.environ | environment, start_new_session=True, **output)
    try:
        url, deadline = f"http://127.0.0.1:{ports.http}", time.monotonic() + 120
        while not _is_ready(url):
            assert process.poll() is None and time.monotonic() < deadline, (home / "log").read_text()
            time.sleep(0.2)
        yield url
    finally:
        # PyTriton cleans up after Ctrl-C, but not after SIGTERM.
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_ready(url):
    with suppress(TritonError), closing(Connection(url)) as connection:
        return connection.call("is_model_ready", "m")
    return False


@pytest.mark.parametrize("name", ["wdl", "din"])
def test_a_bound_model_answers_correctly_and_doctor_explains_its_device(repo, name):
    case = Case(name)
    case.convert(repo, "--backend", "cpu", "--max-batch-size", "256")
    with running_recipe(repo) as url:
        case.check(migrate.predict(repo, case.inputs, url=url).outputs)
        assert found(migrate.doctor(url=url)) == found(migrate.doctor(repo, url=url)) == [("pytriton-proxy", None)]
        edit(repo / "m/config.pbtxt", "KIND_CPU", "KIND_GPU")
        (finding,) = migrate.doctor(repo, url=url).findings
    assert (finding.rule, finding.severity) == ("wrong-device", "warning")
    assert "proxy that always reports CPU" in finding.cause
    assert found(migrate.doctor(log=repo.parent / "log")) == [("pytriton-proxy", None)]


def test_a_loaded_model_splits_large_requests_and_checks_them(repo):
    case = Case("wdl")
    with migrate.load(case.convert(repo, "--max-batch-size", "7")) as model:
        case.check(model.predict(case.inputs))
        with pytest.raises(migrate.InputError, match="lack"):
            model.predict({})
    with pytest.raises(migrate.InputError, match="closed"):
        model.predict(case.inputs)
