"""Small Triton repositories written by hand, and a real server for ones that don't load."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from migrate.triton.launcher import find_launcher
from migrate.triton.process import TritonProcess, free_ports
from tests.support.triton import require_triton

ECHO = """
import time

import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests):
        time.sleep({seconds})
        return [self.answer(request.inputs()[0].as_numpy()) for request in requests]

    def answer(self, values):
        if {refuses}:
            return triton.InferenceResponse(error=triton.TritonError("these values are out of range"))
        return triton.InferenceResponse([triton.Tensor("y", values)])
"""
BATCHING = "dynamic_batching { max_queue_delay_microseconds: 200 }"
OLD_INPUTS = "".join(
    f'input {{ name: "{name}" data_type: TYPE_{kind} dims: -1 }}\n'
    for name, kind in (("DES", "FP32"), ("CATCOLUMN", "INT64"), ("ROWINDEX", "INT32"))
)


def tensors(dims="4", kind="FP32", ragged=False):
    more = "allow_ragged_batch: true" if ragged else ""
    return (
        f'input {{ name: "x" data_type: TYPE_{kind} dims: [{dims}] {more} }}\n'
        f'output {{ name: "y" data_type: TYPE_{kind} dims: [{dims}] }}\n'
    )


def write_model(repository, name, config, files=None):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "config.pbtxt").write_text(config)
    for file, text in (files or {}).items():
        (repository / name / "1" / file).write_text(text)


def python_model(repository, name, more=BATCHING, *, rows=8, seconds=0, refuses="False", first_line="", **shape):
    config = f'backend: "python"\nmax_batch_size: {rows}\n{tensors(**shape)}{more}\n'
    write_model(repository, name, config, {"model.py": first_line + ECHO.format(seconds=seconds, refuses=refuses)})


def engine_model(repository, name, more="", *, rows=8, files=None, **shape):
    config = f'platform: "tensorrt_plan"\nmax_batch_size: {rows}\n{tensors(**shape)}{more}\n'
    write_model(repository, name, config, {"model.plan": "never opened"} if files is None else files)


def step(model, source, target, *, takes="x", version=-1):
    maps = f'input_map {{ key: "{takes}" value: "{source}" }} output_map {{ key: "y" value: "{target}" }}'
    return f'step {{ model_name: "{model}" model_version: {version} {maps} }}\n'


def ensemble(repository, name, *steps, rows=8, more="", **shape):
    config = f'platform: "ensemble"\nmax_batch_size: {rows}\n{tensors(**shape)}{more}\n'
    write_model(repository, name, f"{config}ensemble_scheduling {{\n{''.join(steps)}}}\n")


def chain(repository, name, first, second, **keywords):
    ensemble(repository, name, step(first, "x", "between"), step(second, "between", "y"), **keywords)


def found(diagnosis):
    return [(finding.rule, finding.model) for finding in diagnosis.findings]


@dataclass(frozen=True)
class Running:
    repository: Path
    http_url: str
    grpc_url: str
    log: Path


@contextmanager
def tolerant_triton(repository, scratch):
    """Unlike `serve`, it takes any repository, and stays up when models fail."""
    require_triton()
    launcher, ports = find_launcher(scratch), free_ports("127.0.0.1", 0, 0, 0)
    launcher = replace(launcher, command=[*launcher.command, "--exit-on-error=false"])
    process = TritonProcess(launcher, repository, ports, scratch / "triton.log")
    try:
        deadline = time.monotonic() + 120
        while "Started Metrics Service" not in (log := process.log.read_text()):
            assert time.monotonic() < deadline, log
            time.sleep(0.1)
        yield Running(repository, f"http://127.0.0.1:{ports.http}", f"grpc://127.0.0.1:{ports.grpc}", process.log)
    finally:
        process.stop(gently=False)
