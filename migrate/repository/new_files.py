"""New files get the owner and modes of a repository's own, which the server can read, whatever the umask."""

import errno
import os
import shutil
import stat
import statistics
from dataclasses import replace
from pathlib import Path

from migrate.common.access import Access
from migrate.common.files import replacing, temporary_beside
from migrate.common.paths import check_utf8
from migrate.triton.config import CONFIG_FILE

_EXAMPLES = (f"[!.]*/{CONFIG_FILE}", "[0-9]*/model.*", "model.*")
"""In a repository, in a model's folder and in a version's."""


def install(source: Path, target: Path) -> None:
    """Move a file or folder into a repository in one step. A file may come from another volume."""
    if target.is_file() and not target.is_symlink():
        Access.of(target).give_to(source, target)
    else:
        match_repository(source, target)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV or source.is_dir():
            raise
        with temporary_beside(target) as temporary:
            shutil.copyfile(source, temporary)
            install(temporary, target)


def write_text(path: Path, text: str) -> None:
    """Write a repository's file in one step, whether or not it is there yet."""
    check_utf8(text, path.name)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
        if not path.exists():
            match_repository(temporary, path)


def match_repository(source: Path, target: Path) -> None:
    """Make `source`, and all that it holds, like the others in the folder where it will be `target`."""
    folders, files = _usual_access(target.parent, source)
    for path in [source, *source.rglob("*")] if source.is_dir() else [source]:
        if path.is_symlink():
            continue
        access = folders if path.is_dir() else files
        if path.stat().st_mode & stat.S_IXUSR and not path.is_dir():
            access = replace(access, mode=access.mode | (access.mode & 0o444) >> 2)
        access.give_to(path, target)


def _usual_access(parent: Path, source: Path) -> tuple[Access, Access]:
    """Of folders and of files."""
    home = Access.of(parent)
    examples = next(filter(None, (_files(parent, pattern, source) for pattern in _EXAMPLES)), [])
    if examples:
        folders, files = statistics.mode((Access.of(each.parent), Access.of(each)) for each in examples)
    else:
        # A volume that anybody may write to doesn't ask for files that anybody may change.
        mode = (home.mode & ~stat.S_IWOTH) | (source.stat().st_mode & 0o777)
        folders, files = replace(home, mode=mode), Access(home.owner, home.group, mode & 0o666)
    if home.mode & stat.S_ISGID and (files.mode & stat.S_IROTH or not files.mode & stat.S_IRGRP):
        folders = replace(folders, group=home.group, mode=folders.mode | stat.S_ISGID)
        files = replace(files, group=home.group)
    return replace(folders, mode=folders.mode | 0o700), replace(files, mode=(files.mode & 0o666) | 0o600)


def _files(parent: Path, pattern: str, source: Path) -> list[Path]:
    # Unlike Path.is_file, this takes a folder that can't be searched for an empty one.
    return [path for path in sorted(parent.glob(pattern)) if os.path.isfile(path) and path != source]  # noqa: PTH113
