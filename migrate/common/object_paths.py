"""A path in object storage, which code that only reads can use as it would a local one."""

import errno
import io
import os
import posixpath
import stat
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path, PosixPath, PurePath
from typing import Any, ClassVar

from migrate.common.object_store import FOLDER, ObjectStore, StoredObject
from migrate.errors import InputError, MigrateError

RANGE_BYTES = 4 << 20
"""The most that one request asks for."""
REQUESTS_AT_ONCE = 8
_GAP_BYTES = 128 << 10
"""Reading this much that isn't needed costs less than another request."""


class ObjectPath(PosixPath):
    """Each object is held to what it was when it was first seen, and reading it after a change is an error.

    Every `object_path` has a subclass of its own, since a class is all that pathlib hands on to a derived path.
    """

    store: ClassVar[ObjectStore]
    _seen: ClassVar[dict[str, StoredObject | None]]
    _names: ClassVar[dict[str, list[str]]]

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)

    def __fspath__(self) -> str:
        """Whatever would hand this to the operating system stops here."""
        raise InputError(f"{self} is in object storage, and this can be read only from a local path. Copy it first.")

    def __reduce__(self) -> Any:
        return object_path, (self.store.scheme, self.store.host, self.key)

    @property
    def key(self) -> str:
        return posixpath.normpath("/" + "/".join(self.parts[2:]))[1:]

    @property
    def stored(self) -> StoredObject | None:
        if self.parts[:2] != (f"{self.store.scheme}:", self.store.host):
            return None
        if (key := self.key) not in self._seen:
            is_absent = posixpath.dirname(key) in self._names
            self._seen.setdefault(key, FOLDER if not key else None if is_absent else self.store.info(key))
        return self._seen[key]

    def stat(self, **_: Any) -> os.stat_result:
        found = self._required()
        times = [each.stored.mtime for each in self.iterdir() if each.stored] if found.is_folder else [found.mtime]
        mode, written = stat.S_IFDIR if found.is_folder else stat.S_IFREG, max(times, default=0)
        return os.stat_result((mode, 0, 0, 1, 0, 0, found.size, written, written, written))

    def exists(self, **_: Any) -> bool:
        return self.stored is not None

    def is_dir(self, **_: Any) -> bool:
        return bool(self.stored and self.stored.is_folder)

    def is_file(self, **_: Any) -> bool:
        return self.exists() and not self.is_dir()

    def is_symlink(self) -> bool:
        return False

    def absolute(self) -> "ObjectPath":
        return self

    def resolve(self, strict: bool = False) -> "ObjectPath":
        return type(self)(*self.parts[:2], self.key)

    def relative_to(self, *other: Any, **_: Any) -> Any:
        return Path(PurePath(*self.parts).relative_to(PurePath(*PurePath(*other).parts)))

    def samefile(self, other: Any) -> bool:
        return isinstance(other, ObjectPath) and self.resolve() == other.resolve()

    def iterdir(self) -> Generator["ObjectPath", None, None]:
        if not self._required().is_folder:
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(self))
        if self.key not in self._names:
            children = self.store.children(self.key)
            for name, found in children.items():
                self._seen.setdefault(posixpath.join(self.key, name), found)
            self._names[self.key] = sorted(children)
        yield from (self / name for name in self._names[self.key])

    def glob(self, pattern: Any, **_: Any) -> Generator["ObjectPath", None, None]:
        first, __, rest = pattern.partition("/")
        if first == "**":
            yield from self.glob(rest)
        for child in self.iterdir() if self.is_dir() else ():
            if first == "**":
                yield from child.glob(pattern)
            elif fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]

    def rglob(self, pattern: Any, **_: Any) -> Generator["ObjectPath", None, None]:
        return self.glob(f"**/{pattern}")

    def open(self, mode: str = "r", buffering: int = -1, *text: Any, **named: Any) -> Any:
        if mode not in ("r", "rb"):
            self.__fspath__()
        if self._required().is_folder:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(self))
        file = io.BufferedReader(_ObjectFile(self))
        return file if mode == "rb" else io.TextIOWrapper(file, *text, **named)

    def known_as(self, found: StoredObject) -> "ObjectPath":
        """Hold it to what a listing said."""
        self._seen[self.key] = found
        return self

    def as_listed(self, files: Mapping[str, StoredObject]) -> "ObjectPath":
        """The same folder, with just these files under it."""
        folder = object_path(self.store.scheme, self.store.host, self.key, self.store).known_as(FOLDER)
        names: dict[str, set[str]] = {self.key: set()}
        for name, found in files.items():
            path = (folder / name).known_as(found)
            while path != folder:
                names.setdefault(path.parent.known_as(FOLDER).key, set()).add(path.name)
                path = path.parent
        folder._names.update({key: sorted(children) for key, children in names.items()})
        return folder

    def read_into(self, buffer: memoryview, offset: int) -> None:
        """In parallel ranges."""

        def read_part(start: int) -> None:
            part = buffer[start : start + RANGE_BYTES]
            part[:] = self._range(offset + start, part.nbytes)

        self._in_parallel(read_part, range(0, buffer.nbytes, RANGE_BYTES))

    def gather(self, offsets: Sequence[int], length: int) -> list[bytes]:
        """`length` bytes from each offset. Neighbours share a request."""
        groups: list[list[int]] = []
        for offset in sorted(set(offsets)):
            if not groups or offset - groups[-1][-1] > _GAP_BYTES or offset - groups[-1][0] > RANGE_BYTES:
                groups.append([])
            groups[-1].append(offset)
        pieces: dict[int, bytes] = {}

        def read_group(group: list[int]) -> None:
            content = self._range(first := group[0], group[-1] + length - first)
            pieces.update({offset: content[offset - first : offset - first + length] for offset in group})

        self._in_parallel(read_group, groups)
        return [pieces[offset] for offset in offsets]

    def _in_parallel(self, read: Any, parts: Iterable[Any]) -> None:
        """Nothing that was read is used before the object has been seen to be the same afterwards."""
        self._required()
        pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        try:
            list(pool.map(read, parts))
        except MigrateError:
            self._check_unchanged()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
        self._check_unchanged()

    def _range(self, offset: int, length: int) -> bytes:
        if len(content := self.store.read(self.key, offset, offset + length)) != length:
            raise InputError(f"{self} gave {len(content):,} bytes at {offset:,}, where {length:,} were asked for.")
        return content

    def _check_unchanged(self) -> None:
        was, now = self._required(), self.store.info(self.key)
        if now is None or (now.size, now.identity) != (was.size, was.identity):
            raise ChangedObjectError(f"{self} changed while it was being read. Is something still writing it?")

    def _required(self) -> StoredObject:
        if self.stored is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self.stored


class ChangedObjectError(InputError):
    pass


class _ObjectFile(io.RawIOBase):
    """It reads further ahead the longer it is read in order."""

    def __init__(self, path: ObjectPath) -> None:
        self._path, self._size = path, path.stat().st_size
        self._position = self._start = 0
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target, left = memoryview(buffer).cast("B"), self._size - self._position
        if left <= 0:
            return 0
        if not 0 <= (skip := self._position - self._start) < len(self._held):
            ahead = 4 * len(self._held) if skip == len(self._held) else 0
            length = min(left, RANGE_BYTES * REQUESTS_AT_ONCE, max(len(target), ahead, _GAP_BYTES))
            self._path.read_into(fresh := memoryview(bytearray(length)), self._position)
            self._held, self._start, skip = fresh, self._position, 0
        piece = self._held[skip : skip + len(target)]
        target[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


def object_path(scheme: str, host: str, key: str, store: ObjectStore | None = None) -> ObjectPath:
    """It has seen nothing yet, and connects when it is first used."""
    state = {"store": store or ObjectStore(scheme, host), "_seen": {}, "_names": {}}
    path: ObjectPath = type("ObjectPath", (ObjectPath,), state)(f"{scheme}:", host, key.strip("/"))
    return path.resolve()
