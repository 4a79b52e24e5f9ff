"""The user's imports: a package that isn't installed becomes an Unknown, and their own modules are instrumented."""

import ast
import builtins
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .instrumentation import compiled, optional_imports
from .report import is_users_file, report
from .unknown import Unknown

_import, _find_spec, _get_code = builtins.__import__, importlib.util.find_spec, SourceFileLoader.get_code


def install() -> None:
    # A finder would put the Unknown in sys.modules, where libraries that probe for the package would take it.
    builtins.__import__ = _import_or_unknown
    importlib.util.find_spec = _noted_find_spec
    SourceFileLoader.get_code = _instrumented_code  # type: ignore[method-assign,assignment]


def is_users_module(value: object) -> bool:
    return type(value) is ModuleType and is_users_file(vars(value).get("__file__") or "<none>")


def _import_or_unknown(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
) -> Any:
    try:
        return _import(name, globals, locals, fromlist or (), level)
    except ModuleNotFoundError as error:
        frame, package = sys._getframe(1), error.name or ""
        by_statement = globals is not None and is_users_file(frame.f_code.co_filename)
        if not by_statement or level or not package or not f"{name}.".startswith(f"{package}."):
            raise
        if (frame.f_code.co_filename, frame.f_lineno) in optional_imports:
            _note_fallback(package)
            raise
        if package.startswith("hugectr."):
            raise
        report.missing.append(package)
        report.write()
        if "*" in (fromlist or ()):
            report.warn(f"{package} isn't installed, and the graph assumes that `import *` replaces no variable.")
            return ModuleType(name)
        return Unknown(f"{package}, which isn't installed. Install it beside hps-migrate, or write the value out")


def _noted_find_spec(name: str, package: str | None = None) -> ModuleSpec | None:
    spec = _find_spec(name, package)
    if spec is None and is_users_file(sys._getframe(1).f_code.co_filename):
        _note_fallback(name)
    return spec


def _note_fallback(package: str) -> None:
    report.warn(
        f"{package} isn't installed, so the code took its path for that case. If training had {package} and the "
        "model depends on that, install it and capture again."
    )


def _instrumented_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    if not is_users_file(loader.path):
        return _get_code(loader, name)
    return compiled(ast.parse(Path(loader.path).read_bytes(), loader.path).body, loader.path)
