"""How a parameter of a command is declared, and how its text becomes a public function's argument."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from migrate.common.text import whole_numbers
from migrate.errors import InputError

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Option:
    name: str
    """That of the public function's argument. The flag is spelled after it, unless `flags` says otherwise."""
    type: Any
    metavar: str | None
    help: str
    default: Any = None
    parse: Callable[[str, str], Any] | None = None
    """Takes the text and the flag."""
    flags: tuple[str, ...] = ()
    least: int | None = None

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.flags or ("--" + self.name.replace("_", "-"),)

    def declaration(self) -> Any:
        return typer.Option(*self.spellings, help=self.help, metavar=self.metavar, min=self.least)

    def parameter(self) -> inspect.Parameter:
        # Path() would make hdfs:///a and hdfs://a the same, and lose the final slash that shows a folder was meant.
        hint = Annotated[str if self.type is Path else self.type, self.declaration()]  # type: ignore[valid-type]
        return inspect.Parameter(self.name, inspect.Parameter.KEYWORD_ONLY, default=self.default, annotation=hint)


class Argument(Option):
    def declaration(self) -> Any:
        return typer.Argument(help=self.help, metavar=self.metavar)


def choice(name: str, words: str, help: str) -> Option:
    """The first of the words is the default."""
    return Option(name, Literal[tuple(words.split())], None, help, words.split()[0])


def output(metavar: str, help: str) -> Option:
    return Option("output", Path, metavar, help, REQUIRED, flags=("--output", "-o"))


def numbers(name: str, metavar: str, help: str) -> Option:
    return Option(name, str, metavar, help, parse=_integers)


def names(name: str, metavar: str, help: str) -> Option:
    return Option(name, str, metavar, help, parse=lambda text, _: [*filter(None, map(str.strip, text.split(",")))])


def _integers(text: str, flag: str) -> list[int]:
    if found := whole_numbers(text):
        return found
    raise InputError(f"{flag} takes whole numbers with commas between, such as 7,20,3; found {text!r}.")


def table_paths(given: list[str] | None, extra: list[str]) -> list[str] | None:
    """--sparse may be repeated, or followed by several paths with commas or spaces between."""
    if extra and len(given or ()) != 1:
        raise InputError(f"Unexpected argument {extra[0]!r}. See --help.")
    if not given:
        return None
    paths = [part for text in [*given, *extra] for part in ([text] if Path(text).exists() else text.split(","))]
    by_number = sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
    if extra and paths == sorted(paths) != by_number:
        raise InputError(
            "The --sparse paths are in a shell wildcard's order, where 10 comes before 2. "
            "Give them in the graph's order, repeating --sparse if this one is right."
        )
    return paths
