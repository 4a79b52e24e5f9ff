"""A private copy of the script's surroundings, for it to read and write by relative path.

The mirror of /a/b is ROOT/a/b. A program could write through a link, so a large file is instead an empty
placeholder of the right size until Python opens it.
"""

import contextlib
import itertools
import os
import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path

_ENTRIES_IN_FOLDER = 2000
_ENTRIES_AROUND_FOLDER = 300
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
        self._unlisted = {self.root / path.relative_to("/"): path for path in (folder, *folder.parents)}
        self._bytes_to_copy = _COPY_AT_ONCE_TOTAL_BYTES
        self.folder.mkdir(parents=True)
        self._fill(self.folder, _ENTRIES_IN_FOLDER)
        self._bytes_to_copy = 0
        self._fill(self.folder.parent, _ENTRIES_AROUND_FOLDER)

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
                    self._add(source, path)
                    self._fill(path, _ENTRIES_AROUND_FOLDER)
                    return

    def before_listing(self, path: Path) -> None:
        self.fetch(path)
        for _ in self._list(path):
            pass

    def before_open(self, path: Path, flags: int) -> None:
        self.fetch(path.parent if flags & (os.O_TRUNC | os.O_EXCL) else path)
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

    def _fill(self, directory: Path, entries: int) -> None:
        """Python announces opens and listings but not stat calls, so the nearest entries are made ahead."""
        pending = deque([directory])
        while pending and entries:
            added = list(itertools.islice(self._list(pending.popleft()), entries))
            entries -= len(added)
            pending += added

    def _list(self, directory: Path) -> Iterator[Path]:
        """Mirror the entries that `directory` still lacks, one for each item yielded."""
        if directory not in self._unlisted:
            return
        with contextlib.suppress(OSError):
            for source in self._unlisted[directory].iterdir():
                target = directory / source.name
                if source != self._scratch and source.name != "__pycache__" and self._add(source, target):
                    yield target
        del self._unlisted[directory]

    def _add(self, source: Path, target: Path) -> bool:
        if target in self._seen or os.path.lexists(target):
            return False
        with contextlib.suppress(OSError):
            if source.is_dir():
                target.mkdir()
                self._unlisted[target] = source
                self._add(source / "__init__.py", target / "__init__.py")
            elif source.is_file():
                self._add_file(source, target)
            else:
                return False
        self._seen.add(target)
        return True

    def _add_file(self, source: Path, target: Path) -> None:
        status = source.stat()
        if status.st_size < min(_COPY_AT_ONCE_BYTES, self._bytes_to_copy):
            self._bytes_to_copy -= status.st_size
            shutil.copyfile(source, target)
            target.chmod(status.st_mode & 0o700 | 0o600)
            return
        target.touch(0o200)  # Unreadable, so that other programs fail rather than read zeros.
        os.truncate(target, status.st_size)
        os.utime(target, ns=(0, 0))  # A later time shows that another program has written it.
        self._placeholders[target.stat().st_ino] = source
