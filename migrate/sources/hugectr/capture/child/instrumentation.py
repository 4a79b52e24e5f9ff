"""Rewrites the user's code where Python would use an Unknown without asking it, or would stop for no need."""

import ast
import builtins
import contextlib
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, GeneratorType
from typing import Any

from . import unknown
from .report import report
from .unknown import Undecided, is_unknown, reason_of

PURE_BUILTINS = frozenset(
    """abs all any bool callable dict enumerate float hasattr int isinstance len list max min range repr round set
    sorted str sum tuple type zip""".split()  # noqa: SIM905
)
_MESSAGES = frozenset({"print", "pprint", "display", "debug", "info", "warning", "warn"})
_CATCH_IMPORT_ERROR = frozenset({"ImportError", "ModuleNotFoundError", "Exception", "BaseException"})
_LISTINGS = frozenset({"glob", "iglob", "rglob", "listdir", "iterdir"})
_FILE_TESTS = frozenset({"exists", "isfile", "isdir", "is_file", "is_dir"})
_NO_DATA = "If training had those files and the model depends on them, put them back or write the values out."

optional_imports: set[tuple[str, int]] = set()
"""The file and line of each import for which the code has a fallback."""


def compiled(statements: list[ast.stmt], filename: str, flags: int = 0) -> CodeType:
    """`statements` are changed in place."""
    module = _Instrumenter(filename).visit(ast.Module(statements, []))
    code: CodeType = compile(ast.fix_missing_locations(module), filename, "exec", flags, dont_inherit=True)
    return code


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def is_message(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called_name(node) in _MESSAGES


def install() -> None:
    for hook in _apply, _known, _message, _discarded, _looked_for, _caught:
        setattr(builtins, _hook_name(hook), hook)


def _hook_name(hook: Callable[..., Any]) -> str:
    return f"__capture{hook.__name__}__"


def _call(hook: Callable[..., Any], *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(_hook_name(hook), ast.Load()), list(args), [])


def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(function) in (type, BuiltinFunctionType):  # The user's code may have its own function of that name.
        for value in args:
            if is_unknown(value):
                return value
    return function(*args, **kwargs)


def _known(value: Any) -> Any:
    if is_unknown(value):
        unknown.undecided(reason_of(value))
    return value


@contextlib.contextmanager
def _message() -> Iterator[None]:
    before = len(unknown.raised)
    with contextlib.suppress(Undecided):
        yield
    del unknown.raised[before:]


def _discarded(result: Any, names: tuple[str, ...], values: Callable[[], tuple[Any, ...]]) -> None:
    """A call whose result isn't used is there for its effect, which may be on an argument."""
    if not is_unknown(result):
        return
    with contextlib.suppress(NameError):
        for name, value in zip(names, values(), strict=True):
            if not is_unknown(value) and (isinstance(value, list | dict | set) or _is_plain_object(value)):
                report.warn(f"this call didn't run, and the graph assumes that it leaves `{name}` as it is.")


def _looked_for(result: Any, code: str) -> Any:
    """Files that preprocessing made are often gone, and an empty list of them looks like any other value."""
    found = list(result) if type(result) in (GeneratorType, map) else result
    if type(found) in (list, bool) and not found:
        report.doubt(f"`{code}` found nothing here, and the code went on without. {_NO_DATA}")
    return result if found is result else iter(found)


def _caught() -> None:
    if isinstance(error := sys.exc_info()[1], FileNotFoundError):
        name = report.original_path(str(error.filename or error))
        report.doubt(f"{name} isn't here, so the code took its path for that case. {_NO_DATA}")


def _is_plain_object(value: Any) -> bool:
    return not callable(value) and not isinstance(value, unknown.Unfinished) and hasattr(value, "__dict__")


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, filename: str) -> None:
        self._filename = filename
        self._file_tests: set[ast.Call] = set()

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if any(handler.type is None or _CATCH_IMPORT_ERROR & _names(handler.type) for handler in node.handlers):
            self._note_optional_imports(node.body)
        for handler in node.handlers if _sets_values(node) else ():
            handler.body.insert(0, ast.copy_location(ast.Expr(_call(_caught)), handler))
        return self.generic_visit(node)

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        if isinstance(node, ast.IfExp) or _sets_values(node):
            calls = [call for call in ast.walk(node.test) if isinstance(call, ast.Call)]
            self._file_tests |= {call for call in calls if called_name(call) in _FILE_TESTS}
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        return self.visit_If(node)

    def visit_With(self, node: ast.With) -> ast.AST:
        if any(_CATCH_IMPORT_ERROR & _names(item) for item in node.items):
            self._note_optional_imports(node.body)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if any(isinstance(operator, ast.Is | ast.IsNot) for operator in node.ops):
            node.left = _call(_known, node.left)
            node.comparators = [_call(_known, side) for side in node.comparators]
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        node.subject = _call(_known, node.subject)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        code = ast.unparse(node) if called_name(node) in _LISTINGS or node in self._file_tests else None
        self.generic_visit(node)
        if code:
            return ast.copy_location(_call(_looked_for, node, ast.Constant(code)), node)
        if isinstance(node.func, ast.Name) and node.func.id in PURE_BUILTINS:
            node.func, node.args = _call(_apply).func, [node.func, *node.args]
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return self._as_message(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if is_message(node.value):
            return self._as_message(node)
        args = node.value.args if isinstance(node.value, ast.Call) else []
        names = [arg.id for arg in args if isinstance(arg, ast.Name)]
        self.generic_visit(node)
        if names:
            values = ast.parse(f"lambda: ({', '.join(names)},)", mode="eval").body
            labels = ast.Tuple([ast.Constant(name) for name in names], ast.Load())
            node.value = _call(_discarded, node.value, labels, values)
        return node

    def _as_message(self, node: ast.stmt) -> ast.AST:
        """It may be dropped, unless it does more than format values."""
        calls = [call for call in ast.walk(node) if isinstance(call, ast.Call) and not is_message(call)]
        harmless = all(called_name(call) in {*PURE_BUILTINS, "format", "join", "head"} for call in calls)
        harmless &= not any(isinstance(part, ast.NamedExpr) for part in ast.walk(node))
        self.generic_visit(node)
        return ast.copy_location(ast.With([ast.withitem(_call(_message))], [node]), node) if harmless else node

    def _note_optional_imports(self, body: list[ast.stmt]) -> None:
        for node in ast.walk(ast.Module(body, [])):
            if isinstance(node, ast.Import | ast.ImportFrom):
                optional_imports.add((self._filename, node.lineno))


def _sets_values(node: ast.AST) -> bool:
    return any(
        isinstance(part, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return)
        or (isinstance(part, ast.Call) and called_name(part) in unknown.CHANGING_METHODS)
        for part in ast.walk(node)
    )


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
