"""Rewrites the generated parts of the manual from the code. Run it with `make docs`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_type_hints

import typer

import migrate
from migrate.cli.commands import app
from migrate.sources.hugectr.embedding_layers import EMBEDDING_TYPES
from migrate.sources.hugectr.layers import LAYERS

DOCS = Path(__file__).parent


def layers() -> Iterator[str]:
    yield from ("| type | support |", "|---|---|")
    yield from (f"| `{name}` | {summary} |" for name, summary in EMBEDDING_TYPES.items())
    for layer in sorted(set(LAYERS.values()), key=lambda layer: (bool(layer.refusal), layer.__name__.lower())):
        names = ", ".join(f"`{name}`" for name in LAYERS if LAYERS[name] is layer)
        yield f"| {names} | {f'**Refused:** {layer.refusal}.' if layer.refusal else layer.__doc__} |"


def functions() -> Iterator[str]:
    yield from ("| function | returns | with the fields |", "|---|---|---|")
    for name in migrate.__all__:
        if inspect.isfunction(function := getattr(migrate, name)):
            signature = inspect.signature(function, eval_str=True)
            positional = [p.name for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
            result = signature.return_annotation
            fields = ", ".join(f"`{field}`" for field in getattr(result, "model_fields", ()))
            yield f"| `{name}({', '.join(positional)})` | `{result.__name__}` | {fields} |"


def leaf_commands(command: Any = None, path: str = "") -> Iterator[tuple[str, Any]]:
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        yield path.strip(), command
    for name, child in getattr(command, "commands", {}).items():
        yield from leaf_commands(child, f"{path} {name}")


def commands() -> Iterator[str]:
    for name, command in leaf_commands():
        hints = get_type_hints(inspect.unwrap(command.callback))
        arguments = [param.metavar for param in command.params if param.param_type_name == "argument"]
        yield from (f"### {' '.join([name, *arguments])}", "", command.help, "", "| option | meaning |", "|---|---|")
        for param in command.params:
            if param.param_type_name == "option" and param.name not in ("as_json", "verbose"):
                value = "" if param.is_flag else param.metavar or r"\|".join(get_args(hints[param.name]))
                default = f" Default: {param.default}." if param.default is not None and not param.is_flag else ""
                flag = f"{', '.join(param.opts)} {value}".strip()
                yield f"| `{flag}` | {param.help}{' Required.' if param.required else default} |"
        yield ""


def regenerated(text: str) -> str:
    parts = {part.__name__: part for part in (layers, functions, commands)}

    def fill(found: re.Match[str]) -> str:
        return "\n".join([f"<!-- generated: {found[1]} -->", *parts[found[1]](), "<!-- end -->"])

    return re.sub(r"<!-- generated: (\w+) -->.*?<!-- end -->", fill, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in DOCS.rglob("*.md"):
        if (fresh := regenerated(text := page.read_text())) != text:
            page.write_text(fresh)
