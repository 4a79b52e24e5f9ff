"""The file that `predict` writes, whole or not at all, in the format that its extension asks for."""

import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from migrate.common.arrays import Array
from migrate.common.files import StrPath, file_named, replacing
from migrate.common.paths import check_output_file
from migrate.errors import InputError, MachineError, os_errors_as
from migrate.scoring.scorer import ScoredBatch
from migrate.verification.data_files import PARQUET_EXTENSIONS
from migrate.verification.request_files import Requests


def score_file(output: StrPath) -> Path:
    target = file_named(output, "--output")
    check_output_file(target, "--output", "Parquet, CSV or .npz", (*PARQUET_EXTENSIONS, ".csv", ".npz", ".zip"))
    return target


def check_apart(target: Path, requests: Requests) -> None:
    if requests.files is None or (given := requests.path) is None:
        return
    if target.exists() and any(target.samefile(path) for path in (given, *requests.files.paths)):
        raise InputError(f"--output {target} would overwrite the inputs.")
    if given.is_dir() and target.parent.resolve().is_relative_to(given.resolve()):
        raise InputError(f"--output {target} is inside --input, where the next run would take it for data.")


def write_scores(target: Path, batches: Iterable[ScoredBatch]) -> None:
    """Any name but Parquet's and CSV's gets .npz."""
    suffix = target.suffix.lower()
    with os_errors_as(MachineError, f"write {target}"), replacing(target) as temporary, temporary.open("wb") as file:
        if suffix == ".csv" or suffix in PARQUET_EXTENSIONS:
            from migrate.scoring.score_tables import write_csv, write_parquet

            (write_csv if suffix == ".csv" else write_parquet)(file, batches)
        else:
            _write_npz(file, batches, temporary.parent)


def _write_npz(file: IO[bytes], batches: Iterable[ScoredBatch], scratch: Path) -> None:
    """An archive holds one array after another, each after its shape, so they wait in nameless files."""
    with ExitStack() as stack:
        spools: dict[str, _Spool] = {}
        for batch in batches:
            arrays = dict(batch.outputs)
            if batch.kept:
                from migrate.scoring.score_tables import as_array

                arrays = {name: as_array(name, column) for name, column in batch.kept.items()} | arrays
            for name, array in arrays.items():
                if name not in spools:
                    spools[name] = _Spool(name, stack.enter_context(tempfile.TemporaryFile(dir=scratch)), array.dtype)
                spools[name].add(array)
        with zipfile.ZipFile(file, "w") as archive:
            for name, spool in spools.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    spool.copy_to(member)


class _Spool:
    def __init__(self, name: str, file: IO[bytes], dtype: np.dtype[np.generic]) -> None:
        self._name, self._file, self._dtype, self._parts = name, file, dtype, 0
        self._shape: tuple[int, ...] = ()

    def add(self, array: Array) -> None:
        if array.dtype.kind == self._dtype.kind and array.dtype.kind in "SU":
            self._dtype = np.promote_types(self._dtype, array.dtype)
        elif array.dtype != self._dtype:
            raise InputError(f"{self._name} is {self._dtype} in one input file and {array.dtype} in another.")
        rows = (self._shape or (1,))[0] + len(np.atleast_1d(array))
        self._shape = (rows, *array.shape[1:]) if self._parts else array.shape
        self._parts += 1
        np.save(self._file, array, allow_pickle=False)

    def copy_to(self, member: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": self._shape}
        np.lib.format.write_array_header_1_0(member, header)  # type: ignore[no-untyped-call, unused-ignore]
        self._file.seek(0)
        for _ in range(self._parts):
            member.write(np.load(self._file).astype(self._dtype).tobytes())
