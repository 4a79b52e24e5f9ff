"""What a statement might have changed, had it run to its end. All of that is unknown from then on."""

import ast
import dis
import enum
import gc
import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from .imports import is_users_module
from .inert import Inert
from .instrumentation import PURE_BUILTINS, called_name, is_message
from .report import is_users_file
from .unknown import Unknown, is_unknown

Namespace = dict[str, Any]
_CONSTANT = (str, bytes, int, float, type(None), range, enum.Enum, PurePath, BuiltinFunctionType, CodeType)
_STATELESS = (Unknown, Inert, logging.Logger)
_READING_METHODS = frozenset({"copy", "count", "format", "get", "index", "items", "join", "keys", "values"})
_READING_MODULES = frozenset({"hugectr", "json", "os"})
_BINDERS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)


class Effects:
    """It errs towards too much, which can only cost a refusal."""

    def __init__(self, statement: ast.stmt, namespace: Namespace) -> None:
        self._namespace = namespace
        self._parents = {child: node for node in ast.walk(statement) for child in ast.iter_child_nodes(node)}
        self._assigned = [(namespace, name) for name in _bound_names(statement)]
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name) and node.id in namespace]
        self.words = {called_name(node) for node in ast.walk(statement) if isinstance(node, ast.Call)}
        """What it calls, and the names in the user's functions that it reaches."""
        self.changed = _reachable([namespace[node.id] for node in names if self._may_change(node)])
        """By id."""
        self._follow_functions()

    def forget(self, unknown: Unknown, keep: Iterable[object]) -> None:
        changed = self.changed.keys() - _reachable(keep).keys()
        changed -= {key for key, value in self.changed.items() if _is_code(value) or type(value) is tuple}
        modules = [vars(module) for module in list(sys.modules.values()) if is_users_module(module)]
        for namespace in (self._namespace, *modules) if changed else ():
            for name, value in list(namespace.items()):
                if not name.startswith("__") and not changed.isdisjoint(_reachable([value])):
                    namespace[name] = unknown
        for namespace, name in self._assigned:
            namespace[name] = unknown

    def _follow_functions(self) -> None:
        followed: set[int] = set()
        while functions := [f for key, f in self.changed.items() if type(f) is FunctionType and key not in followed]:
            for function in functions:
                followed.add(id(function))
                scope = function.__globals__
                for step in _instructions(function.__code__):
                    if step.opcode in dis.hasname:
                        self.words.add(step.argval)
                    if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                        self._assigned.append((scope, step.argval))
                    elif step.opname == "LOAD_GLOBAL":
                        self.changed |= _reachable([scope.get(step.argval)])

    def _may_change(self, name: ast.Name) -> bool:
        node: ast.AST = name
        value = self._namespace[name.id]
        if any(type(part) is FunctionType for part in _reachable([value]).values()):
            return True
        while isinstance(parent := self._parents[node], ast.Attribute | ast.Subscript) and parent.value is node:
            node = parent
        if not isinstance(getattr(node, "ctx", None), ast.Load):
            return node is not name or isinstance(parent, ast.AugAssign)
        is_flat = len(_reachable([value], containers_only=True)) <= 1
        if isinstance(parent, ast.Call) and parent.func is node:
            return not (is_flat and called_name(parent) in _READING_METHODS)
        if isinstance(parent, ast.keyword):
            parent = self._parents[parent]
        if isinstance(parent, ast.Call):
            return not (self._only_reads(parent) or (is_flat and called_name(parent) in PURE_BUILTINS))
        if isinstance(parent, ast.Compare | ast.FormattedValue):
            return False
        return not is_flat or (node is name and not isinstance(parent, ast.For | ast.comprehension | ast.BinOp))

    def _only_reads(self, call: ast.Call) -> bool:
        root: ast.AST = call.func
        while isinstance(root, ast.Attribute | ast.Subscript | ast.Call):
            root = root.func if isinstance(root, ast.Call) else root.value
        owner = self._namespace.get(getattr(root, "id", ""))
        if is_unknown(owner):
            return not isinstance(self._parents[call], ast.Expr) or not call.args
        is_reader = isinstance(owner, ModuleType) and owner.__name__ in _READING_MODULES
        return is_reader or is_message(call) or called_name(call) == "len"


def _bound_names(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, _BINDERS) and node.name:
            yield node.name


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_code(value: Any) -> bool:
    return type(value) is FunctionType or "descriptor" in type(value).__name__


def _reachable(roots: Iterable[object], containers_only: bool = False) -> dict[int, Any]:
    """The objects that can change and are held by `roots`, by id. Libraries' modules and code are left out."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(value) in found or issubclass(kind, _CONSTANT + _STATELESS) or not _is_users(value):
            continue
        if not containers_only or not hasattr(value, "__dict__"):
            found[id(value)] = value
        if isinstance(value, FunctionType):
            pending += [*(value.__closure__ or ()), *(value.__defaults__ or ())]
        elif kind is ModuleType:
            pending += [item for name, item in vars(value).items() if not name.startswith("__")]
        else:
            pending += gc.get_referents(value)
    return found


def _is_users(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return is_users_module(value)
    if isinstance(value, type):
        return value.__module__ == "__main__" or is_users_module(sys.modules.get(value.__module__))
    return not isinstance(value, FunctionType) or is_users_file(value.__code__.co_filename)
