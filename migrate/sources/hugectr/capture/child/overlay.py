"""Files that are written on the script's behalf: %%writefile cells, and the graph of graph_to_json.

One with a path outside the mirror goes to a private folder, where open() and os.stat() then find it.
"""

import builtins
import io
import os
import pathlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import unknown

_open, _stat = io.open, os.stat
_scratch = Path()
_takes_all_writes = False
_unknown_files: dict[str, str] = {}
opened_for_writing: list[str] = []


def install(scratch: Path, *, takes_all_writes: bool) -> None:
    global _scratch, _takes_all_writes
    _scratch, _takes_all_writes = scratch, takes_all_writes
    builtins.open = io.open = _Function(_redirected_open)
    os.stat = _Function(_redirected_stat)
    for supported in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
        supported.add(os.stat)
    if takes_all_writes:
        make = os.mkdir
        os.mkdir = _Function(lambda path, *args, **options: _make_folder(make, path, *args, **options))
    if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10's pathlib keeps the originals.
        accessor.open, accessor.stat, accessor.mkdir = io.open, os.stat, os.mkdir


def write(path: str, text: str, *, append: bool = False) -> None:
    target = _for_writing(path, keep=append)
    target.parent.mkdir(parents=True, exist_ok=True)
    with _open(target, "a" if append else "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
    if not append:
        _unknown_files.pop(_absolute(path) or "", None)


def forget(path: object, reason: str) -> None:
    """Its content is now unknown."""
    if isinstance(path, str):
        _unknown_files[_absolute(path) or ""] = reason


class _Function:
    """Like the built-in that it replaces, and unlike a def, it doesn't become a method when a class holds it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _absolute(path: Any) -> str | None:
    return None if isinstance(path, int) else os.path.abspath(os.fsdecode(path))  # noqa: PTH100


def _private(path: Any) -> Path | None:
    name = _absolute(path)
    if name is None or name.startswith((f"{_scratch}/", "/dev/", "/proc/")) or name == str(_scratch):
        return None
    return Path(f"{_scratch}/overlay{name}")


def for_reading(path: Any) -> Any:
    if (private := _private(path)) is None or not os.access(private, os.F_OK):
        return path
    is_real_folder = os.access(f"{os.fsdecode(path)}/.", os.F_OK)
    return path if is_real_folder else private


def _for_writing(path: Any, *, keep: bool) -> Path:
    if (private := _private(path)) is None:
        return Path(os.fsdecode(path))
    private.parent.mkdir(parents=True, exist_ok=True)
    if keep and not private.exists() and os.access(path, os.R_OK):
        with _open(path, "rb") as original:
            private.write_bytes(original.read())
    return private


def _make_folder(make: Callable[..., None], path: Any, *args: Any, **options: Any) -> None:
    if (private := _private(path)) is None or os.access(path, os.F_OK):
        make(path, *args, **options)
    else:
        private.mkdir(parents=True)


def _redirected_stat(path: Any, **options: Any) -> os.stat_result:
    return _stat(path if options.get("dir_fd") is not None else for_reading(path), **options)


def _redirected_open(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
    if (name := _absolute(file)) is None:
        return _open(file, mode, *args, **options)
    if "w" in mode:
        _unknown_files.pop(name, None)
    elif name in _unknown_files and "r" in mode:
        unknown.undecided(_unknown_files[name])
    if set(mode) & set("wax+") and not name.endswith(".draft"):
        opened_for_writing.append(name)
        if _takes_all_writes and _private(name):
            file = _for_writing(name, keep="w" not in mode)
    return _open(for_reading(file), mode, *args, **options)
