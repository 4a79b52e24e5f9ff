"""Which of a notebook's statements and scripts may build or save a model."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path

from . import unknown

_CREATES = re.compile(r"(?<![\w])Model(PerfExt)?\s*\(|\bModel\s+as\b")
_USES_HUGECTR = re.compile(r"\b(import|from)\s+([\w., ]+,\s*)?hugectr\b")
_IMPORTED = re.compile(r"(?m)^\s*(?:from|import)\s+([\w.]+)")
_CALLS = "Model ModelPerfExt compile fit summary graph_to_json save_params_to_files embedding_dump"


def is_training_script(path: Path, seen: frozenset[Path] = frozenset()) -> bool:
    """Whether it, or a module beside it that it imports, creates a hugectr.Model."""
    text = "" if path in seen else _read(path)
    modules = [path.parent / name.replace(".", "/") for name in _IMPORTED.findall(text) if name.strip(".")]
    files = [file for module in modules for file in (Path(f"{module}.py"), module / "__init__.py")]
    return creates_model(text) or any(is_training_script(file, seen | {path}) for file in files)


def text_of(path: Path) -> str:
    """Empty if it is missing or its content is unknown."""
    try:
        return _read(path)
    except unknown.Undecided as error:
        unknown.handled(error)
        return ""


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except (OSError, ValueError):
        return ""


def creates_model(text: str) -> bool:
    return bool(_CREATES.search(text) and _USES_HUGECTR.search(text))


def needed_count(statements: Sequence[ast.stmt]) -> int:
    """How many to run. What follows the last that may build or save a model is inference, serving and uploads."""
    texts = [ast.unparse(statement).replace("\\n", "\n") for statement in statements]
    texts = [text + "".join(text_of(Path(name)) for name in re.findall(r"[\w./-]+\.sh\b", text)) for text in texts]
    scripts = {
        Path(name).stem
        for text in texts
        for name in re.findall(r"[\w./-]+\.py\b", text)
        if any(map(is_training_script, [Path(name), *Path().glob(f"*/{Path(name).name}")]))
    }
    scripts |= {
        name.rpartition(".")[2]
        for text in texts
        for name in re.findall(r"(?:\bfrom|\bimport|-m)\s+(\w[\w.]*)", text)
        if any(is_training_script(Path(name.replace(".", "/") + end)) for end in (".py", "/__init__.py"))
    }
    if not scripts and not creates_model("\n".join(texts)):
        return 0

    calls, handles, count = set(_CALLS.split()), set[str](), 0
    for number, (statement, text) in enumerate(zip(statements, texts, strict=True), 1):
        words = set(re.findall(r"\w+", text))
        if written := re.search(r"run_cell_magic\('(?:write)?file', .*?([\w-]+)\.(?:py|sh)", text):
            if _CREATES.search(text) or words & scripts or (set(re.findall(r"(\w+)\s*\(", text)) & calls):
                scripts.add(written[1])
                count = number
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            if words & scripts or "Model" in words:
                names = {alias.asname or alias.name for alias in statement.names}
                calls, handles = calls | names, handles | (names if words & scripts else set())
                count = number
        elif set(re.findall(r"(\w+)\s*[(.]", text)) & calls or words & handles or _starts(text, scripts):
            if _starts(text, scripts) or _CREATES.search(text):
                scripts.update(re.findall(r"([\w-]+)\.py\b", text))  # It may write a script.
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                handles.add(statement.name)
            elif words & handles or _starts(text, scripts):
                handles |= _assigned(statement)
            count = number
    return count


def _assigned(statement: ast.stmt) -> set[str]:
    """A trainer object, a process or a command line starts the training only when it is used."""
    targets = [node for each in ast.walk(statement) if isinstance(each, ast.Assign) for node in each.targets]
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def _starts(text: str, scripts: set[str]) -> bool:
    named = re.findall(r"([\w-]+)\.(?:py|sh)\b|-m (?:\w+\.)*(\w+)|'run', '(?:-\w )*(\w+)", text)
    by_variable = re.search(r"(python[\d.]*|'run', ')\s*[${]", text)
    return bool(by_variable) or any(scripts.intersection(names) for names in named)
