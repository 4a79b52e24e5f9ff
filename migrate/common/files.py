"""Replacing files whole, and locking folders."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from migrate.common.access import Access
from migrate.common.object_paths import ObjectPath
from migrate.common.paths import check_local, check_utf8
from migrate.common.working_copies import saved
from migrate.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """Yield a free name in the folder of `path`. Nothing is left under it."""
    temporary = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds. Its owner and mode stay, and so does a link."""
    path = followed(path)
    with temporary_beside(path) as temporary:
        if existed := path.exists():
            temporary.touch(0o600)  # It may hold a password.
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        if existed:
            Access.of(path).give_to(temporary, path)
        temporary.replace(path)


@contextmanager
def restored_on_error(path: Path) -> Iterator[None]:
    """Put a file back as it was if the block fails. The copy is made first, since the disk may be full by then."""
    path = followed(path)
    with temporary_beside(path) as before:
        if existed := path.exists():
            before.touch(0o600)
            shutil.copy2(path, before)
            Access.of(path).give_to(before, path)
        try:
            yield
        except BaseException:
            before.replace(path) if existed else path.unlink(missing_ok=True)
            raise


def followed(path: Path) -> Path:
    """The file that a link leads to, even if it isn't there yet."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def replace_text(path: Path, text: str) -> None:
    check_utf8(text, path.name)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
    saved(path)


@contextmanager
def locked(folder: Path, *, wait: bool = True, shared: bool = False) -> Iterator[None]:
    """Hold a lock that leaves no file and ends with the process. Without `wait`, raise BlockingIOError."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def file_named(path: StrPath, flag: str) -> Path:
    """`absolute`, for a file to write. Path would drop a final slash, and a file would get the folder's name."""
    found = absolute(path)
    if os.fsdecode(path).endswith(("/", "/.")):
        raise InputError(f"{flag} {os.fsdecode(path)} names a folder, but one file is written. Give the file's name.")
    return found


def is_file(path: Path) -> bool:
    """False also for a name that can't be a path, or is in a folder that can't be searched."""
    with suppress(OSError):
        return path.is_file()
    return False


def absolute(path: StrPath) -> Path:
    """An absolute path that keeps symlinks, since a checkpoint's files are found by their names."""
    if isinstance(path, ObjectPath):
        return path
    check_local(path)
    # Like a shell, and unlike Path.expanduser, this leaves ~NAME as it is where there is no such user.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def visible_entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
