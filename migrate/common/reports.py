"""Results that print well in a terminal, in a notebook and as JSON."""

import html
import json
import shlex
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from migrate.common.notes import Note, merged
from migrate.common.text import counted, printable


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Command:
    """A shell command, already quoted."""

    line: str


@dataclass(frozen=True)
class Verbose:
    """Printed only with --verbose."""

    block: "Block"


Block = str | Grid | Command | Verbose


def command_line(*words: object) -> str:
    """A command for any POSIX shell, which is still right after it has been printed, copied and pasted."""
    return " ".join(_quoted(str(word)) for word in words)


def _quoted(word: str) -> str:
    if printable(word) == word:
        return shlex.quote(word)
    # bash's $'...' would be shorter, but /bin/sh often lacks it. $(...) drops newlines at the end.
    body = word.rstrip("\n")
    spelt = "".join(c if c.isprintable() and c not in "\\'!" else _octal(c) for c in body)
    return f"\"$(printf %b '{spelt}')\"" + "'\n'" * (len(word) - len(body))


def _octal(character: str) -> str:
    # A surrogate from a file name stands for one byte. One from a JSON escape stands for none.
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"\\0{byte:03o}" for byte in character.encode(errors=errors))


def noted(notes: Iterable[str]) -> Iterator[Block]:
    yield from to_do(notes := list(notes))
    yield from other_notes(notes)


def to_do(notes: Iterable[str]) -> Iterator[Block]:
    return (note for note in map(Note.of, notes) if note.importance == "action")


def other_notes(notes: Iterable[str]) -> Iterator[Block]:
    others = [note for note in map(Note.of, notes) if note.importance != "action"]
    yield from (note for note in others if note.importance != "routine")
    yield from (Verbose(note) for note in others if note.importance == "routine")


class Report(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=(), ser_json_inf_nan="null")

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The paragraphs, tables and commands that a person should see."""

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        # Pydantic's own JSON refuses a path that isn't UTF-8. NaN and infinity become None.
        text = json.dumps(self.model_dump(), default=_jsonable)
        parsed: dict[str, Any] = json.loads(text, parse_constant=lambda _: None)
        return parsed

    def to_text(self, *, verbose: bool = False) -> str:
        """What the command prints, with or without `--verbose`."""
        return printable("\n\n".join(map(_as_text, _shown(self.blocks(), verbose, "--verbose and --json show"))))

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return printable("\n".join(map(_as_html, _shown(self.blocks(), False, "to_text(verbose=True) shows"))))


def _shown(blocks: Iterable[Block], verbose: bool, remedy: str) -> Iterator[str | Grid | Command]:
    """Without `verbose`, each thing is said once, and a last line counts the notes that were held back."""
    kept, held = list[str | Grid | Command](), set[Note]()
    for block in blocks:
        is_held = isinstance(block, Verbose) and not verbose
        while isinstance(block, Verbose):
            block = block.block
        if not is_held:
            kept.append(block)
        elif isinstance(block, Note):
            held.add(block)
    unsaid = merged(block for block in kept if isinstance(block, Note))
    for block in kept:
        if not isinstance(block, Note):
            yield block
        elif note := block if verbose else unsaid.pop(block, None):
            yield f"{'To do' if note.importance == 'action' else 'Note'}: {note}"
    if held:
        yield f"{counted(len(held), 'routine note')} held back. {remedy} {'it' if len(held) == 1 else 'them'}."


def _jsonable(value: object) -> object:
    return str(value) if isinstance(value, PurePath) else to_jsonable_python(value)


def _as_text(block: str | Grid | Command) -> str:
    if isinstance(block, Command):
        return f"    {block.line}"
    if isinstance(block, Grid):
        rows = [[str(cell) for cell in row] for row in (block.header, *block.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
    return block


def _as_html(block: str | Grid | Command) -> str:
    if isinstance(block, Command):
        return f"<pre>{html.escape(block.line)}</pre>"
    if isinstance(block, Grid):
        rows = [_html_row("th", block.header), *(_html_row("td", row) for row in block.rows)]
        return f"<table>{''.join(rows)}</table>"
    return f"<p>{html.escape(block)}</p>"


def _html_row(tag: str, cells: Sequence[object]) -> str:
    inner = "".join(f'<{tag} style="text-align:left">{html.escape(str(cell))}</{tag}>' for cell in cells)
    return f"<tr>{inner}</tr>"
