"""What a Python model imports, read from its source without running it."""

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from migrate.common.json_files import read_text
from migrate.errors import InputError


def hugectr_import(model_file: Path) -> str | None:
    """Where the model needs the hugectr package, as a sentence."""
    if not (tree := parsed(model_file)) or not (place := find_import(model_file, "hugectr")):
        return None
    served = place[0] != model_file or "TritonPythonModel" in ast.dump(tree)
    guess = "" if served else " It defines no TritonPythonModel, so it is probably the training script."
    where = f"{os.path.relpath(place[0], model_file.parent)}, line {place[1]}"
    return f"{model_file} imports hugectr ({where}), which Triton's images don't have.{guess}"


def find_import(model_file: Path, package: str) -> tuple[Path, int] | None:
    """The file and line where the model, or a module of its own that it imports, needs the package."""
    files = [model_file]
    for file in files:
        tree = parsed(file)
        # A helper's functions may be for training, and never be called in the server.
        for node in _unguarded_imports(tree, in_functions=file == model_file) if tree else ():
            level = node.level if isinstance(node, ast.ImportFrom) else 0
            roots = file.parents[level - 1 : level] if level else [model_file.parent]
            for parts in _module_names(node):
                own = [path for root in roots for path in _module_files(root, parts)]
                if f"{'.'.join(parts)}.".startswith(f"{package}.") and not level and not own:
                    return file, node.lineno
                files += [path for path in own if path not in files]
    return None


def parsed(path: Path) -> ast.Module | None:
    """The server's Python may accept what this one can't parse."""
    try:
        return ast.parse(read_text(path))
    except (InputError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _unguarded_imports(node: ast.AST, in_functions: bool) -> Iterator[ast.Import | ast.ImportFrom]:
    """Those outside any `if` or `try`."""
    for child in ast.iter_child_nodes(node):
        is_function = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef)
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif isinstance(child, ast.ClassDef | ast.With) or (is_function and in_functions):
            yield from _unguarded_imports(child, in_functions)


def _module_names(node: ast.Import | ast.ImportFrom) -> list[list[str]]:
    prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) and node.module else []
    return [prefix + alias.name.split(".") for alias in node.names]


def _module_files(root: Path, parts: list[str]) -> list[Path]:
    """Importing a.b runs a as well."""
    stems = [root.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
    return [path for stem in stems for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()]
