"""Keeps the script's Python code from changing the user's files. It prevents accidents; it is no sandbox.

Training scripts often clear their output folder before they start, and by now that folder is the checkpoint.
"""

import errno
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .mirror import Mirror

# Audit event: the positions of each path that it changes and of that path's directory descriptor.
_CHANGES: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.link": ((0, 2), (1, 3)),
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.rmdir": ((0, 1),),
    "os.symlink": ((1, 2),),
    "os.truncate": ((0, None),),
    "os.utime": ((0, 3),),
}
_FOLLOWS_LINKS = ("os.chmod", "os.chown", "os.link", "os.truncate", "os.utime")
_VISITS = ("os.chdir", "os.listdir", "os.scandir")
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Guard:
    def __init__(self, scratch: Path, mirror: Mirror, read_only: Sequence[Path]) -> None:
        self._scratch = scratch
        self._mirror = mirror
        self._read_only = read_only
        self._created: set[Path] = set()
        self._thread = threading.local()

    def install(self) -> None:
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event != "open" and event not in _CHANGES and event not in _VISITS:
            return
        if getattr(self._thread, "busy", False):
            return
        self._thread.busy = True
        try:
            self._handle(event, args)
        finally:
            self._thread.busy = False

    def _handle(self, event: str, args: tuple[Any, ...]) -> None:
        for position, descriptor in _CHANGES.get(event, ((0, None),)):
            name = "." if args[position] is None else args[position]
            path = _located(name, None if descriptor is None else args[descriptor])
            if path is None:
                continue
            if event in _VISITS:
                self._mirror.before_listing(path)
            elif event == "open":
                self._open(path, args[2])
            elif not (event == "os.mkdir" and os.path.lexists(path)):
                self._check(Path(os.path.realpath(path)) if event in _FOLLOWS_LINKS else path)

    def _open(self, path: Path, flags: int) -> None:
        if path.is_relative_to(self._mirror.root):
            self._mirror.before_open(path, flags)
        if flags & _WRITES:
            target = Path(os.path.realpath(path))
            if not target.exists() or target.is_file():
                self._check(target, appends=bool(flags & os.O_APPEND) and not path.is_symlink())

    def _check(self, path: Path, appends: bool = False) -> None:
        if path.is_relative_to(self._scratch) or path.is_relative_to("/proc"):
            return
        if any(path.is_relative_to(folder) for folder in self._read_only):
            raise PermissionError(errno.EACCES, "capture keeps this folder read-only", str(path))
        if not os.path.lexists(path):
            self._created.add(path)
        elif not appends and self._created.isdisjoint((path, *path.parents)):
            raise PermissionError(errno.EACCES, "capture lets no script change existing files", str(path))


def _located(name: Any, descriptor: int | None) -> Path | None:
    """The absolute path with its directory's links resolved, or None for an open file."""
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    base = "" if descriptor is None or descriptor < 0 else f"/proc/self/fd/{descriptor}"
    path = Path(base, os.fsdecode(name))
    return Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))
