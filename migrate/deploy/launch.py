"""What Triton needs to serve converted versions: checks, settings, and the commands that a user runs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from migrate.common.object_paths import ObjectPath
from migrate.common.reports import command_line
from migrate.common.working_copies import origin_of
from migrate.deploy.bucket_serving import obstacle
from migrate.engine.toolkit import installed_version
from migrate.errors import CheckError, InputError, MachineError
from migrate.repository.followers import check_workflow_files
from migrate.repository.versions import PS_FILE, Version, model_names
from migrate.runners.gpu import PS_OVERRIDE
from migrate.tables.store import file_store, open_store
from migrate.triton.launcher import Launcher, find_launcher

_SLOW_BYTES_A_SECOND = 50_000_000
_THREAD_FOR_EACH_INSTANCE = "--backend-config=tensorrt,execution-policy=BLOCKING"
"""By default one thread runs all instances on a GPU, and all would wait for one's lookup in Redis."""


def check_loadable(version: Version) -> None:
    if problems := version.manifest.problems:
        raise CheckError(f"convert found a problem with {version}. {' '.join(problems)}")
    check_workflow_files(version)
    if version.lacks_engine:
        raise InputError(
            f"{version} has no engine, so Triton can't load it. On the GPU host, run: {next_command(version)}\n"
            "To try it without a GPU, convert with --backend cpu."
        )
    if version.target.runs_our_code and not (version.folder / "model.py").is_file():
        raise InputError(f"{version.folder / 'model.py'} is missing, which would hang Triton. Convert the model again.")
    open_store(version).check()


def launcher_for(versions: list[Version], scratch: Path) -> Launcher:
    """This machine's Triton, if it can run their engines."""
    launcher = find_launcher(scratch)
    for version in versions:
        if launcher.python_only and version.target.triton_backend == "onnxruntime":
            raise MachineError(
                f"{version} is for Triton's onnxruntime backend, which the `triton` extra's server lacks. Run this "
                "inside a Triton image, or convert with --backend cpu."
            )
    for version in (version for version in versions if version.target.has_engine):
        if (engine := version.manifest.engine) is None:
            raise InputError(f"The engine of {version} was not verified by hps-migrate. Run hps-migrate build.")
        if (installed := installed_version()) not in (None, engine.tensorrt):
            raise InputError(
                f"The engine of {version} was built by TensorRT {engine.tensorrt}, and this machine has {installed}. "
                "Run hps-migrate build again here."
            )
        if launcher.python_only:
            raise MachineError(
                f"{version} has an engine from TensorRT {engine.tensorrt}, and the `triton` extra's server has no "
                "TensorRT. Run this inside the Triton image that built it."
            )
        if (library := version.plugin_library) and not library.is_file():
            raise InputError(f"The plugin library {library} is missing. Run hps-migrate build again.")
    return with_plugins(launcher, versions)


def with_plugins(launcher: Launcher, versions: Iterable[Version]) -> Launcher:
    """For this machine, which may not see the repository at its serve root."""
    command, environment = list(launcher.command), dict(launcher.environment)
    for version in versions:
        environment[PS_OVERRIDE] = str(version.repository / PS_FILE)
        variables, flags = _launch_settings(version, version.plugin_library)
        command += [flag for flag in flags if flag not in command]
        environment |= variables
    return replace(launcher, command=command, environment=environment)


def _launch_settings(version: Version, library: Path | str | None) -> tuple[dict[str, str], list[str]]:
    environment, flags = version.target.launch_settings(library)
    waits_for_redis = version.target.has_engine and version.needs_push
    return environment, [*flags, _THREAD_FOR_EACH_INSTANCE] if waits_for_redis else flags


def load_seconds(versions: Iterable[Version], timeout: float) -> float:
    """`timeout`, and the time that a slow disk needs for their tables, which each GPU reads."""
    passes = ((each, len(each.manifest.options.gpus) if each.target.has_engine else 1) for each in versions)
    return timeout + sum(file_store(version).bytes * count for version, count in passes) // _SLOW_BYTES_A_SECOND


def tritonserver_command(version: Version) -> str:
    """For the user to run where the repository is at its serve root."""
    engine = version.manifest.engine
    environment, flags = _launch_settings(version, engine.plugin_library if engine else None)
    assignments = [f"{name}={command_line(value)}" for name, value in environment.items()]
    return " ".join([*assignments, command_line("tritonserver", f"--model-repository={_served_from(version)}", *flags)])


def next_command(version: Version) -> str:
    """The one that gets a newly converted version closer to being served."""
    if version.needs_push:
        return f"{command_line('hps-migrate', 'tables', 'push', _home(version))} && {serving_command(version)}"
    return serving_command(version)


def serving_command(version: Version) -> str:
    """The same, for a version whose tables are in place."""
    if version.lacks_engine:
        choice = ["--name", version.name] if len(model_names(version.repository)) > 1 else []
        return command_line("hps-migrate", "build", _home(version), *choice)
    fetching = ""
    if isinstance(origin := origin_of(version.repository), ObjectPath):
        if not obstacle(origin, version):
            return command_line("hps-migrate", "serve", origin)
        fetching = f"{command_line('hps-migrate', 'sync', origin, '-o', _served_from(version))} && "
    if not version.target.has_engine:
        return fetching + command_line("hps-migrate", "serve", _served_from(version))
    return fetching + tritonserver_command(version)


def _home(version: Version) -> Path:
    """Where a later command changes the repository."""
    return origin if (origin := origin_of(version.repository)) != version.repository else version.serve_root


def _served_from(version: Version) -> Path:
    return Path("models") if isinstance(version.serve_root, ObjectPath) else version.serve_root
