"""A notebook's code cells: from an .ipynb file, nbconvert's export of one, or cells pasted into a .py file."""

import ast
import json
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from migrate.errors import InputError, os_errors_as

_EXPORT_MARK = r"# In ?\[[ \d*]*\]:"
_CELL_START = re.compile(rf"(?m)^(?:{_EXPORT_MARK}.*\n|# ?%%(?: .*)?\n|(?=%%[a-z]))")
_EXPORTED_MAGIC = re.compile(r"(?m)^[^#\n]*get_ipython\(\)\.(system|getoutput|magic|run_line_magic|run_cell_magic)\(")
_MAGIC = re.compile(r"(?m)^\s*(\w+\s*=\s*)?(!|%%?)\s?[A-Za-z./]")
_SETS = re.compile(r"(?m)^[^#\n]*(=|%%writefile|%env|%run|\.(add|append|extend|update)\()")


@dataclass(frozen=True)
class Cell:
    name: str
    """What follows the file's name in a message."""
    offset: int
    """How many of the file's lines come before it."""
    source: str


@dataclass(frozen=True)
class Notebook:
    cells: list[Cell]
    is_also_a_script: bool = False
    ran_out_of_order: bool = False
    never_run: tuple[int, ...] = ()
    """The cells that set something and were passed over, while a later one was run."""


def read_notebook(path: Path) -> Notebook | None:
    """None for an ordinary script."""
    with os_errors_as(InputError, "read the training script"):
        data = path.read_bytes()
    if path.suffix.lower() == ".ipynb":
        return _from_json(path, data)
    text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", errors="replace"))
    has_magics = bool(_EXPORTED_MAGIC.search(text) or (_MAGIC.search(text) and not _is_python(data)))
    if not has_magics and not re.search(f"(?m)^{_EXPORT_MARK}", text):
        return None
    starts = [0, *(found.end() for found in _CELL_START.finditer(text)), len(text)]
    cells = [Cell("", text.count("\n", 0, start), text[start:end]) for start, end in pairwise(starts)]
    counts = [int(count) for count in re.findall(r"(?m)^# In ?\[(\d{1,9})\]:", text)]
    return Notebook(cells, is_also_a_script=not has_magics, ran_out_of_order=counts != sorted(counts))


def _is_python(data: bytes) -> bool:
    try:
        ast.parse(data)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def _from_json(path: Path, data: bytes) -> Notebook:
    try:
        document = json.loads(data)
        entries = document["worksheets"][0]["cells"] if "worksheets" in document else document["cells"]
        code = {number: entry for number, entry in enumerate(entries, 1) if entry["cell_type"] == "code"}
        cells = [Cell(f", cell {number}", 0, _source(entry)) for number, entry in code.items()]
        counts = {at: count for at, entry in code.items() if isinstance(count := entry.get("execution_count"), int)}
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not a notebook: line {error.lineno} isn't valid JSON ({error.msg}).") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not a notebook: expected a list of cells, each with a type and a source."
        ) from None
    passed_over = [number for number in code if number not in counts and number < max(counts, default=0)]
    return Notebook(
        cells,
        ran_out_of_order=list(counts.values()) != sorted(counts.values()),
        never_run=tuple(number for number in passed_over if _SETS.search(_source(code[number]))),
    )


def _source(entry: dict[str, Any]) -> str:
    return "".join(entry["input"] if "input" in entry else entry["source"]).replace("\r\n", "\n")
