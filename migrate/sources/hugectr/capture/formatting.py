"""Graph JSON laid out for editing by hand."""

import json
from typing import Any

_WIDTH = 110
_INDENT = "  "


def format_graph(graph: dict[str, Any]) -> str:
    """Whatever fits on a line stays on one, and long lists of numbers are wrapped."""
    return _spread(graph, "") + "\n"


def _compact(value: Any) -> str:
    # Escaping only what UTF-8 can't hold keeps accents readable.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _formatted(value: Any, indent: str, key: str = "") -> str:
    line = f"{indent}{key}{_compact(value)}"
    if len(line) < _WIDTH or not value or not isinstance(value, dict | list):
        return line
    return f"{indent}{key}{_spread(value, indent)}"


def _spread(value: dict[str, Any] | list[Any], indent: str) -> str:
    inner = indent + _INDENT
    if isinstance(value, dict):
        lines = [
            f'{inner}"layers": {_spread(item, inner)}'
            if key == "layers" and item and isinstance(item, list)
            else _formatted(item, inner, f"{_compact(key)}: ")
            for key, item in value.items()
        ]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if any(isinstance(item, dict | list) for item in value):
        lines = [_formatted(item, inner) for item in value]
    else:
        lines = _wrapped([_compact(item) for item in value], inner)
    return "[\n" + ",\n".join(lines) + f"\n{indent}]"


def _wrapped(items: list[str], indent: str) -> list[str]:
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) + 2 < _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(indent + item)
    return lines
