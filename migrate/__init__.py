"""Turn a HugeCTR checkpoint into a Triton TensorRT repository, with proof that the numbers match.

Each command of `hps-migrate` is a function here. Each returns a result that prints well and has `to_dict()`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from migrate.errors import CheckError, InputError, MachineError, MigrateError

if TYPE_CHECKING:
    from migrate.api.build import Build, PluginBuild, build, build_plugin
    from migrate.api.capture import Capture, capture
    from migrate.api.convert import Conversion, convert
    from migrate.api.inspect import Inspection, inspect
    from migrate.api.predict import Prediction, predict
    from migrate.api.serve import Server, serve
    from migrate.api.update import Rollback, Update, rollback, update
    from migrate.api.verify import Verification, verify

__version__ = "0.1.0"

__all__ = [
    "Build",
    "Capture",
    "CheckError",
    "Conversion",
    "InputError",
    "Inspection",
    "MachineError",
    "MigrateError",
    "PluginBuild",
    "Prediction",
    "Rollback",
    "Server",
    "Update",
    "Verification",
    "build",
    "build_plugin",
    "capture",
    "convert",
    "inspect",
    "predict",
    "rollback",
    "serve",
    "update",
    "verify",
]

# Imported on first use, so that `--help` and `inspect` don't wait for ONNX Runtime.
_NAMES_BY_MODULE = {
    "build": ("Build", "PluginBuild", "build", "build_plugin"),
    "capture": ("Capture", "capture"),
    "convert": ("Conversion", "convert"),
    "inspect": ("Inspection", "inspect"),
    "predict": ("Prediction", "predict"),
    "serve": ("Server", "serve"),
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
