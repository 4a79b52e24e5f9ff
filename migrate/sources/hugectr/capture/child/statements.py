"""Runs the user's code one top-level statement at a time, and skips those that can't run here."""

import __future__

import ast
import copy
import io
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from . import overlay, unknown
from .effects import Effects, Namespace
from .instrumentation import called_name, compiled
from .model import Model
from .report import report
from .unknown import Undecided, Unknown

_MODEL_CLASSES = frozenset({"Model", "ModelPerfExt"})
_unknown_variables: dict[str, str] = {}


def install() -> None:
    read, write = type(os.environ).__getitem__, type(os.environ).__setitem__

    def get(environment: Any, name: str) -> Any:
        return unknown.undecided(_unknown_variables[name]) if name in _unknown_variables else read(environment, name)

    def put(environment: Any, name: str, value: str) -> None:
        write(environment, name, value)
        _unknown_variables.pop(name, None)

    type(os.environ).__getitem__ = get  # type: ignore[method-assign]
    type(os.environ).__setitem__ = put  # type: ignore[method-assign]


def forget_variable(name: str, reason: str) -> None:
    if name not in _unknown_variables:
        os.environ.pop(name, None)
    _unknown_variables[name] = reason


def main_namespace(file: Path) -> Namespace:
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(file)
    return vars(module)


def run_script(script: Path, namespace: Namespace) -> None:
    source = script.read_bytes()
    features = sum(getattr(__future__, name).compiler_flag for name in __future__.all_feature_names)
    flags = compile(source, script, "exec", dont_inherit=True).co_flags & features
    tree = ast.parse(source, script)
    namespace["__doc__"] = ast.get_docstring(tree, clean=False)
    for statement in top_level(tree.body):
        run_statement(statement, str(script), namespace, flags=flags)


def top_level(body: list[ast.stmt]) -> list[ast.stmt]:
    statements = []
    for statement in body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
            statements += top_level(statement.body)
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            statements.append(statement)
    return statements


def run_statement(
    statement: ast.stmt, filename: str, namespace: Namespace, *, flags: int = 0, may_fail: bool = False
) -> str | None:
    """Why it was skipped, if it needs an Unknown or, with `may_fail`, raises, as cells do that lack their data."""
    first_new, first_file = len(Model.created), len(overlay.opened_for_writing)
    place, error = f"{report.original_path(filename)}, line {statement.lineno}", None
    try:
        exec(compiled([copy.deepcopy(statement)], filename, flags), namespace)
    except (Undecided, Exception, SystemExit) as raised:
        if not may_fail and not unknown.raised:
            raise
        error = raised
    if unknown.raised:
        error = unknown.raised[0]
        unknown.raised.clear()
    refused, report.refused = report.refused, []
    if error is None:
        report.warnings += refused
        return None

    at, message = report.explain(error)
    if isinstance(error, Undecided):
        reason, problem = str(error), f"{at or place}: this needs a value from {error}"
    else:
        problem = f"{at or place}: {message}"
        reason = f"a statement that failed. {problem}"
    effects = Effects(statement, namespace)
    _interrupt_models(effects, Model.created[first_new:], place, problem)
    files = [value.name for value in effects.changed.values() if isinstance(value, io.FileIO) and value.mode != "rb"]
    for file in (*overlay.opened_for_writing[first_file:], *files):
        overlay.forget(file, reason)
    _forget_environment(statement, effects, place, reason)
    effects.forget(Unknown(reason), keep=[model for model in Model.created if model.is_final])
    report.skipped.append(problem)
    report.write()
    return problem


def _interrupt_models(effects: Effects, new: list[Model], place: str, problem: str) -> None:
    for model in Model.created:
        if model in new or id(model) in effects.changed:
            model.interrupt(problem)
    if not new and effects.words & _MODEL_CLASSES:
        report.add_lost_model(place, problem)


def _forget_environment(statement: ast.stmt, effects: Effects, place: str, reason: str) -> None:
    unnamed = bool(effects.words & {"environ", "putenv", "chdir", "run_line_magic"})
    for node in ast.walk(statement):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) and _is_environment(node.value):
            if isinstance(node.slice, ast.Constant):
                forget_variable(str(node.slice.value), reason)
            else:
                unnamed = True
        elif isinstance(node, ast.Call) and called_name(node) in ("update", "setdefault"):
            unnamed |= _is_environment(getattr(node.func, "value", node))
    if unnamed:
        report.warnings.append(
            f"{place}: this was skipped, and the graph assumes that it changes no environment variable or current "
            f"folder that the model depends on. It needs {reason}."
        )


def _is_environment(node: ast.AST) -> bool:
    return ast.unparse(node).endswith("environ")
