"""Builds and runs engines with trtexec, for images that have TensorRT but not its Python bindings."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from migrate.common.arrays import Tensors
from migrate.common.plugin_log import plugin_errors
from migrate.common.progress import progress
from migrate.engine.toolkit import Toolkit
from migrate.errors import InputError, MachineError
from migrate.options import Precision
from migrate.repository.interface import Profile, TensorSpec


def build_arguments(
    toolkit: Toolkit, onnx_path: Path, target: Path, profile: Profile, *, precision: Precision
) -> list[str]:
    """`profile` has only the inputs that have a free size: trtexec takes no shapes for a model that has none."""
    if precision == "fp16" and toolkit.major < 10:
        raise MachineError(
            f"trtexec {toolkit.version} can't keep part of a model in float32. Install TensorRT's Python bindings "
            "and cuda-python, or convert with --precision fp32."
        )
    shapes = [
        f"--{bound}Shapes={_by_name({name: _spelt(bounds[place]) for name, bounds in profile.items()})}"
        for place, bound in enumerate(("min", "opt", "max") if profile else ())
    ]
    typed = ["--stronglyTyped"] if toolkit.major >= 10 else []
    exact = [] if precision == "tf32" else ["--noTF32"]
    return [f"--onnx={onnx_path}", f"--saveEngine={target}", *shapes, *typed, *exact, "--skipInference"]


def timing_cache_arguments(path: Path) -> list[str]:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    return [f"--timingCacheFile={path}"] if os.access(path.parent, os.W_OK) else []


def run_arguments(toolkit: Toolkit, plan: Path, inputs: Tensors, scratch: Path) -> list[str]:
    """Write the inputs into `scratch`, where the run leaves its outputs."""
    files = {name: str(scratch / f"input{number}") for number, name in enumerate(inputs)}
    for name, array in inputs.items():
        array.tofile(files[name])
    shapes = {name: _spelt(array.shape) for name, array in inputs.items()}
    return [
        f"--loadEngine={plan}",
        f"--shapes={_by_name(shapes)}",
        f"--loadInputs={_by_name(files)}",
        f"--exportOutput={scratch / 'outputs.json'}",
        "--iterations=1",
        "--warmUp=0",
        "--duration=0",
        # From 11, a CUDA graph is the default, and can't capture a lookup that waits for the host. 10 lacks the flag.
        *(["--noCudaGraph"] if toolkit.major >= 11 else []),
    ]


def read_outputs(scratch: Path, specs: Sequence[TensorSpec]) -> Tensors:
    types = {spec.name: spec.dtype for spec in specs}
    try:
        return {
            tensor["name"]: np.array(tensor["values"], types[tensor["name"]]).reshape(
                *map(int, tensor["dimensions"].split("x"))
            )
            for tensor in json.loads((scratch / "outputs.json").read_text())
        }
    except (OSError, ValueError, KeyError) as error:
        raise MachineError(f"trtexec gave no readable outputs, which may mean NaN: {error}") from error


def run(
    toolkit: Toolkit, arguments: Sequence[str], device: int, plugin: Path | None, variables: Mapping[str, str]
) -> None:
    command = [toolkit.trtexec, *arguments, f"--device={device}", *([f"--staticPlugins={plugin}"] if plugin else [])]
    with progress("Running trtexec"):
        done = subprocess.run(
            command,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    if done.returncode:
        lines = done.stdout.splitlines()
        shown = [*plugin_errors(lines), *([line for line in lines if "[E]" in line] or lines)[-10:]]
        raise MachineError("trtexec failed:" + "".join(f"\n  {line}" for line in dict.fromkeys(shown)))


def _spelt(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _by_name(values: Mapping[str, str]) -> str:
    for text in (*values, *values.values()):
        if "," in text or "'" in text:
            raise InputError(f"trtexec can't take {text!r}, for its comma or quote. Use TensorRT's Python bindings.")
    return ",".join(f"'{name}':{value}" for name, value in values.items())
