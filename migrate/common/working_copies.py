"""What the rest of the package needs to know of a local folder that stands in for a repository in object storage."""

from pathlib import Path
from typing import Protocol

from migrate.errors import InputError


class StandIn(Protocol):
    origin: Path

    def left_behind(self, path: Path) -> Path | None: ...

    def fetch(self, folder: Path) -> None: ...

    def saved(self, path: Path) -> None: ...


OPEN: dict[Path, StandIn] = {}
"""By local folder."""


def origin_of(repository: Path) -> Path:
    """The repository as its user knows it."""
    return OPEN[repository].origin if repository in OPEN else repository


def readable(path: Path) -> Path:
    """The file, or the object that it would be fetched from."""
    return next(filter(None, (copy.left_behind(path) for copy in _holding(path))), path)


def fetch(folder: Path) -> None:
    """Call before the tables under a folder are opened as local files."""
    for copy in _holding(folder):
        copy.fetch(folder)


def check_replaceable(repository: Path, name: str) -> None:
    if repository in OPEN:
        raise InputError(
            f"{origin_of(repository) / name} can't be replaced in one step, since object storage has no rename. Add "
            "the checkpoint as its next version with hps-migrate update, or choose another --name."
        )


def saved(path: Path) -> None:
    for copy in _holding(path):
        copy.saved(path)


def _holding(path: Path) -> list[StandIn]:
    return [copy for root, copy in list(OPEN.items()) if path.is_relative_to(root)]
