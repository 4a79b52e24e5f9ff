"""Array types, and reading and writing them as .npz files."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from migrate.common.files import StrPath, replacing
from migrate.errors import InputError, MachineError, MigrateError, os_errors_as

Array = NDArray[Any]
Tensors = dict[str, Array]
Arrays = StrPath | Mapping[str, ArrayLike]
"""An .npz file, or arrays by name."""

_REWRITE = "Write it with numpy.savez(path, NAME=array, ...)."


class NpzFile(Mapping[str, Array]):
    """Reads an array only when it is asked for, so the others cost no memory and may hold anything."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened("its list of arrays") as archive:
            self._members = {member.removesuffix(".npy"): member for member in archive.namelist()}

    def __getitem__(self, name: str) -> Array:
        member = self._members[name]
        with self._opened(f"the array {name!r}") as archive, archive.open(member) as file:
            checked_header(file, archive.getinfo(member).file_size)
            file.seek(0)
            array: Array = np.load(file, allow_pickle=False)
            return array

    def batches(self, names: Sequence[str], rows: int) -> Iterator[Tensors]:
        """These arrays, so many of their rows at a time. One that has fewer rows than another ends in empty parts."""
        for parts in zip_longest(*(self._row_blocks(name, rows) for name in names), fillvalue=np.empty(0)):
            yield dict(zip(names, parts, strict=True))

    def _row_blocks(self, name: str, rows: int) -> Iterator[Array]:
        member = self._members[name]
        with self._opened(f"the array {name!r}") as archive, archive.open(member) as file:
            shape, by_columns, dtype = checked_header(file, archive.getinfo(member).file_size)
            if shape and 0 not in shape and not (by_columns or dtype.hasobject):
                while block := file.read(rows * prod(shape[1:]) * dtype.itemsize):
                    yield np.frombuffer(block, dtype).reshape(-1, *shape[1:])
                return
        whole = np.atleast_1d(self[name])
        yield from (whole[start : start + rows] for start in range(0, max(1, len(whole)), rows))

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @contextmanager
    def _opened(self, part: str) -> Iterator[zipfile.ZipFile]:
        with os_errors_as(InputError, "read the arrays"), self._path.open("rb") as file:
            try:
                if zipfile.is_zipfile(file):
                    with zipfile.ZipFile(file) as archive:
                        yield archive
                    return
            except MigrateError:
                raise
            except MemoryError:
                raise MachineError(f"Out of memory while reading {part} of {self._path}.") from None
            except Exception as error:  # Each decompressor has its own, and a header is parsed as Python.
                raise InputError(
                    f"{self._path} does not hold plain numeric arrays: {part} can't be read ({error}). {_REWRITE}"
                ) from error
        raise InputError(f"{self._path} is not an .npz file. {_REWRITE}")


def read_npz(path: Path) -> Tensors:
    return dict(NpzFile(path))


def checked_header(file: IO[bytes], length: int) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Before any memory is set aside, so that a damaged header isn't taken for a lack of it."""
    npy: Any = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(file)
    if not dtype.hasobject and prod(shape) * dtype.itemsize > length - file.tell():
        raise ValueError(f"its header promises the shape {list(shape)}, but only {length - file.tell():,} bytes follow")
    return shape, by_columns, dtype


def write_npz(path: Path, tensors: Mapping[str, Array]) -> None:
    # numpy.savez takes names as keyword arguments, so it can't store a tensor called "file".
    with (
        os_errors_as(MachineError, f"write {path}"),
        replacing(path) as temporary,
        zipfile.ZipFile(temporary, "w") as archive,
    ):
        for name, array in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def has_shape(array: Array, dims: Sequence[int]) -> bool:
    """-1 stands for any size."""
    return array.ndim == len(dims) and all(want in (-1, has) for want, has in zip(dims, array.shape, strict=True))


def row_count(tensors: Mapping[str, Array]) -> int:
    return len(next(iter(tensors.values())))


def take_rows(tensors: Mapping[str, Array], start: int, stop: int) -> Tensors:
    return {name: array[start:stop] for name, array in tensors.items()}


def join_rows(parts: list[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
