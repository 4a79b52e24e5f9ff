"""Notices when a table's files are written to while a model has them loaded."""

import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from migrate.errors import CheckError, InputError, os_errors_as
from migrate.tables.fingerprint import fingerprint


class FileWatch:
    """It holds the files open. One that is then deleted or renamed over is unchanged for those who have it mapped."""

    def __init__(self, paths: Iterable[Path]) -> None:
        with os_errors_as(InputError, "read a table"):
            self._files = [_WatchedFile(path) for path in paths]

    @contextmanager
    def reading(self, *, by_name: bool = False) -> Iterator[None]:
        """Raise unless the files stay the same all through the block. `by_name` is for one that opens them."""
        self._check(by_name)
        try:
            yield
        finally:
            # A write moves the file's times before its bytes, so no new byte has been read unnoticed.
            self._check(by_name)

    def _check(self, by_name: bool) -> None:
        for file in self._files:
            if not file.is_unchanged(by_name):
                raise CheckError(
                    f"{file.path} has changed since the model was loaded, so it may no longer belong with the dense "
                    "weights. Restore it and load the model again."
                )


class _WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path, self._descriptor = path, os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        weakref.finalize(self, os.close, self._descriptor)
        self._seen = os.fstat(self._descriptor)
        self._held = Path(f"/proc/self/fd/{self._descriptor}")
        self._fingerprint = fingerprint(self._held)

    def is_unchanged(self, by_name: bool) -> bool:
        try:
            seen, now = self._seen, os.fstat(self._descriptor)
            if (now.st_size, now.st_mtime_ns) != (seen.st_size, seen.st_mtime_ns):
                return False
            # A chmod or a new link moves this time, and so does a write whose modification time was put back.
            if now.st_ctime_ns != seen.st_ctime_ns:
                if fingerprint(self._held) != self._fingerprint:
                    return False
                self._seen = now
            return not by_name or os.path.samestat(self.path.stat(), now)
        except OSError:
            return False
