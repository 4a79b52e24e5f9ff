"""A private copy of the script's surroundings, for it to read and write by relative path.

The mirror of /a/b is ROOT/a/b. It holds no links that a program could write through: a large file is an empty
placeholder of the right size until Python opens it.
"""

import contextlib
import os
import shutil
from collections import deque
from pathlib import Path

_ENTRIES_IN_FOLDER = 5000
_ENTRIES_AROUND_FOLDER = 1000
_COPY_AT_ONCE_BYTES = 2**20
_COPY_AT_ONCE_TOTAL_BYTES = 2**26
_COPY_ON_OPEN_BYTES = 2**28


class Mirror:
    def __init__(self, scratch: Path, folder: Path, caller_folder: Path) -> None:
        self.root = scratch / "mirror"
        self.folder = self.root / folder.relative_to("/")
        self._scratch = scratch
        self._caller_folder = caller_folder
        self._seen: set[Path] = set()
        self._placeholders: dict[int, Path] = {}
        self._bytes_to_copy = _COPY_AT_ONCE_TOTAL_BYTES
        self.folder.mkdir(parents=True)
        self._fill(folder, self.folder, _ENTRIES_IN_FOLDER)
        self._bytes_to_copy = 0
        self._seen.add(self.folder)
        if self.folder != self.root:
            self._fill(folder.parent, self.folder.parent, _ENTRIES_AROUND_FOLDER)

    def original(self, text: str) -> str:
        """`text` with the real paths in place of their mirrors."""
        return text.replace(str(self.root), "")

    def fetch(self, path: Path) -> None:
        """Bring in what is missing, from its real place or else relative to the caller's directory."""
        if not path.is_relative_to(self.root) or path in self._seen or os.path.lexists(path):
            return
        beside_caller = self._caller_folder / os.path.relpath(path, self.folder)
        for source in (Path("/") / path.relative_to(self.root), beside_caller):
            with contextlib.suppress(OSError):
                if source.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if self._add(source, path):
                        self._fill(source, path, _ENTRIES_AROUND_FOLDER)
                    return

    def before_open(self, path: Path, flags: int) -> None:
        self.fetch(path)
        try:
            status = path.lstat()
        except OSError:
            return
        source = self._placeholders.pop(status.st_ino, None)
        if source is None:
            return
        if status.st_mtime_ns or flags & os.O_TRUNC:
            path.chmod(0o600)
        elif status.st_size > _COPY_ON_OPEN_BYTES and not flags & (os.O_WRONLY | os.O_RDWR):
            path.unlink()
            path.symlink_to(source)
        else:
            path.unlink()
            shutil.copyfile(source, path)

    def _fill(self, source: Path, target: Path, entries: int) -> None:
        """Breadth first, so that a huge tree still gets the files nearest its top."""
        pending = deque([(source, target)])
        while pending:
            source, target = pending.popleft()
            with contextlib.suppress(OSError), os.scandir(source) as listing:
                for entry in listing:
                    if (entries := entries - 1) < 0:
                        return
                    item, mirrored = Path(entry.path), target / entry.name
                    if item == self._scratch or entry.name in (".git", "__pycache__") or mirrored in self._seen:
                        continue
                    with contextlib.suppress(OSError):
                        if self._add(item, mirrored):
                            pending.append((item, mirrored))

    def _add(self, source: Path, target: Path) -> bool:
        """Mirror one entry, and say whether it is a directory."""
        self._seen.add(target)
        if source.is_dir():
            target.mkdir(exist_ok=True)
            return True
        if not source.is_file():
            return False
        status = source.stat()
        if status.st_size < min(_COPY_AT_ONCE_BYTES, self._bytes_to_copy):
            self._bytes_to_copy -= status.st_size
            shutil.copyfile(source, target)
            target.chmod(status.st_mode & 0o700 | 0o600)
            return False
        target.touch(0o200)  # Unreadable, so that other programs fail rather than read zeros.
        os.truncate(target, status.st_size)
        os.utime(target, ns=(0, 0))  # A later time shows that another program has written it.
        self._placeholders[target.stat().st_ino] = source
        return False
