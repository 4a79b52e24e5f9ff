"""Turn a HugeCTR checkpoint into a Triton TensorRT repository, with proof that the numbers match.

Each command of `hps-migrate` is a function here. Each returns a result that prints well and has `to_dict()`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from migrate.errors import CheckError, InputError, MachineError, MigrateError
from migrate.release import __version__ as __version__

if TYPE_CHECKING:
    from migrate.api.bench import Benchmark, bench
    from migrate.api.build import Build, PluginBuild, build, build_plugin
    from migrate.api.capture import Capture, capture
    from migrate.api.convert import Conversion, convert
    from migrate.api.doctor import Diagnosis, doctor
    from migrate.api.inspect import Inspection, inspect
    from migrate.api.load import LoadedModel, load
    from migrate.api.predict import Prediction, predict
    from migrate.api.samples import Samples, samples
    from migrate.api.serve import Server, serve
    from migrate.api.status import Status, status
    from migrate.api.sync import Sync, sync
    from migrate.api.tables import Push, push_tables
    from migrate.api.update import Rollback, Update, rollback, update
    from migrate.api.verify import Verification, verify


__all__ = [
    "Benchmark",
    "Build",
    "Capture",
    "CheckError",
    "Conversion",
    "Diagnosis",
    "InputError",
    "Inspection",
    "LoadedModel",
    "MachineError",
    "MigrateError",
    "PluginBuild",
    "Prediction",
    "Push",
    "Rollback",
    "Samples",
    "Server",
    "Status",
    "Sync",
    "Update",
    "Verification",
    "bench",
    "build",
    "build_plugin",
    "capture",
    "convert",
    "doctor",
    "inspect",
    "load",
    "predict",
    "push_tables",
    "rollback",
    "samples",
    "serve",
    "status",
    "sync",
    "update",
    "verify",
]

# Imported on first use, so that `--help` and `inspect` don't wait for ONNX Runtime.
_NAMES_BY_MODULE = {
    "bench": ("Benchmark", "bench"),
    "build": ("Build", "PluginBuild", "build", "build_plugin"),
    "capture": ("Capture", "capture"),
    "convert": ("Conversion", "convert"),
    "doctor": ("Diagnosis", "doctor"),
    "inspect": ("Inspection", "inspect"),
    "load": ("LoadedModel", "load"),
    "predict": ("Prediction", "predict"),
    "samples": ("Samples", "samples"),
    "serve": ("Server", "serve"),
    "status": ("Status", "status"),
    "sync": ("Sync", "sync"),
    "tables": ("Push", "push_tables"),
    "update": ("Rollback", "Update", "rollback", "update"),
    "verify": ("Verification", "verify"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"migrate.api.{module}"), name)
        raise AttributeError(f"module 'migrate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
