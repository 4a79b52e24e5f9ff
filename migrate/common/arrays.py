"""Array types, and reading and writing them as .npz files."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from migrate.common.files import replacing
from migrate.errors import InputError, MachineError, os_errors_as

Array = NDArray[Any]
Tensors = dict[str, Array]


def read_npz(path: Path) -> Tensors:
    with os_errors_as(InputError, "read the arrays"), path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise InputError(f"{path} is not an .npz file. Write it with numpy.savez(path, NAME=array, ...).")
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} does not hold plain numeric arrays: {error}") from error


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


def row_count(tensors: Mapping[str, Array]) -> int:
    return len(next(iter(tensors.values())))


def take_rows(tensors: Mapping[str, Array], start: int, stop: int) -> Tensors:
    return {name: array[start:stop] for name, array in tensors.items()}


def join_rows(parts: list[Tensors]) -> Tensors:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
