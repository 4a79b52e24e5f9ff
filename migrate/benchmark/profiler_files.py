"""Files with which perf_analyzer and Model Analyzer run as they are."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from migrate.benchmark.perf_analyzer import PROGRAM, arguments, entries_for, write_input_data
from migrate.benchmark.workload import Workload, calls, parts
from migrate.common.files import replace_text
from migrate.common.paths import check_output_folder, check_utf8
from migrate.common.reports import command_line
from migrate.deploy.launch import with_plugins
from migrate.diagnosis.models import ExaminedModel
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.triton.launcher import Launcher, find_launcher
from migrate.triton.process import free_ports

INPUT_FILE = "inputs.json"
ANALYZER_FILE = "model_analyzer.yaml"
LAUNCHER_FILE = "tritonserver"
_LOOPBACK = "127.0.0.1"

_LAUNCHER = """#!/bin/sh
# Starts Triton for Model Analyzer, on loopback. Model Analyzer sends each configuration with its request to load,
# so Triton gets the repository itself, with ps.json, in place of a copy of one model.
for word do
    shift
    case $word in
        --model-repository) skip=1 ;;
        --model-repository=*) ;;
        *) [ -n "$skip" ] || set -- "$@" "$word"; skip= ;;
    esac
done
{exports}exec {command} "$@"
"""


def check_export_folder(folder: Path, repository: Path) -> None:
    check_output_folder(folder, "--export")
    for path in folder, repository:
        check_utf8(path, "Model Analyzer's configuration")
    if folder.resolve().is_relative_to(repository.resolve()):
        raise InputError(f"--export {folder} is inside the repository, where Triton would take it for a model.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--export {folder} already exists. Name a new or empty folder.")
    if any(character.isspace() for character in str(folder)):
        raise InputError(f"--export {folder} has a space in it, at which Model Analyzer would split the path.")


def export_files(
    folder: Path,
    repository: Path,
    workload: Workload,
    models: Mapping[str, ExaminedModel],
    batch_sizes: Sequence[int],
    concurrencies: Sequence[int],
    url: str | None,
) -> list[str]:
    """Return the commands that use them."""
    rows, concurrency = batch_sizes[len(batch_sizes) // 2], max(concurrencies)
    with os_errors_as(MachineError, f"write {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        write_input_data(folder / INPUT_FILE, workload, rows, entries_for(rows, concurrency))
        replace_text(folder / LAUNCHER_FILE, _launcher_script(folder, repository, workload.model, models))
        (folder / LAUNCHER_FILE).chmod(0o755)
        settings = _analyzer_settings(folder, repository, workload, models, rows, concurrencies)
        # JSON values are YAML, and keep any name as text.
        replace_text(
            folder / ANALYZER_FILE, "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
        )
    return [
        command_line(PROGRAM, *arguments(workload, folder / INPUT_FILE, rows, concurrency, url)),
        command_line("model-analyzer", "profile", "-f", folder / ANALYZER_FILE),
    ]


def _launcher_script(folder: Path, repository: Path, model: ExaminedModel, models: Mapping[str, ExaminedModel]) -> str:
    try:
        launcher = find_launcher(folder)
    except MachineError:
        launcher = Launcher(["tritonserver"])
    members = [models[name] for name in parts(model, models) if name in models]
    if launcher.python_only and any(member.backend not in ("python", "ensemble") for member in members):
        launcher = Launcher(["tritonserver"])
    flags = [
        f"--model-repository={repository}",
        *(f"--{each}-address={_LOOPBACK}" for each in ("http", "grpc", "metrics")),
    ]
    for member in members:
        # Triton loads an ensemble's steps by itself, but not the model that an adapter calls.
        flags += [f"--load-model={name}" for name in calls(member, models) if name not in member.steps]
    launcher = replace(launcher, command=[*launcher.command, *dict.fromkeys(flags)])
    launcher = with_plugins(launcher, (version for member in members for version in member.converted))
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in launcher.environment.items())
    return _LAUNCHER.format(exports=exports, command=command_line(*launcher.command))


def _analyzer_settings(
    folder: Path,
    repository: Path,
    workload: Workload,
    models: Mapping[str, ExaminedModel],
    rows: int,
    concurrencies: Sequence[int],
) -> dict[str, Any]:
    # On Triton's usual ports, Model Analyzer might find a server that is in use.
    model, ports = workload.model, free_ports(_LOOPBACK, 0, 0, 0)
    on_cpu = [name for name in parts(model, models) if name in models and _is_on_cpu(models[name])]
    own: dict[str, Any] = {"cpu_only": model.name in on_cpu or bool(model.steps and set(model.steps) <= set(on_cpu))}
    search: dict[str, Any] = {}
    if model.steps:
        # An ensemble allows only the quick search, which changes max_batch_size unless it is pinned.
        sizes = [models[name].config.max_batch_size for name in model.steps if name in models]
        pinned = max(1, min((size for size in sizes if size), default=1))
        search = {
            "run_config_search_mode": "quick",
            "run_config_search_min_model_batch_size": pinned,
            "run_config_search_max_model_batch_size": pinned,
            "run_config_search_max_instance_count": 2,
            "run_config_search_max_concurrency": max(concurrencies),
            "cpu_only_composing_models": [name for name in model.steps if name in on_cpu],
        }
    else:
        # Its own search would change max_batch_size, which the engine, ps.json and the warm-up depend on.
        group: dict[str, Any] = {"kind": "KIND_CPU" if own["cpu_only"] else "KIND_GPU", "count": [1, 2]}
        if gpus := sorted({gpu for each in model.config.instance_group for gpu in each.gpus}):
            group["gpus"] = [gpus]
        own["model_config_parameters"] = {"instance_group": [group]}
        own["parameters"] = {"batch_sizes": [rows if workload.has_batch_dimension else 1], "concurrency": concurrencies}
        search = {"run_config_search_disable": True}
    return {
        "model_repository": str(repository),
        "profile_models": {model.name: own},
        **{key: value for key, value in search.items() if value != []},
        "perf_analyzer_flags": {
            "input-data": [str(folder / INPUT_FILE)],
            "measurement-mode": "time_windows",
            "measurement-interval": 1000,
            "stability-percentage": 50,
        },
        "perf_analyzer_timeout": 120,
        "triton_launch_mode": "local",
        "triton_server_path": str(folder / LAUNCHER_FILE),
        "triton_output_path": str(folder / "triton.log"),
        "triton_http_endpoint": f"{_LOOPBACK}:{ports.http}",
        "triton_grpc_endpoint": f"{_LOOPBACK}:{ports.grpc}",
        "triton_metrics_url": f"http://{_LOOPBACK}:{ports.metrics}/metrics",
        "output_model_repository_path": str(folder / "variants"),
        "override_output_model_repository": True,
        "checkpoint_directory": str(folder / "checkpoints"),
        "export_path": str(folder),
    }


def _is_on_cpu(model: ExaminedModel) -> bool:
    return model.kinds == {"KIND_CPU"} or (model.backend == "python" and "KIND_GPU" not in model.kinds)
