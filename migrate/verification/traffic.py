"""`--hot-keys`: sample requests, and the keys that each of a model's tables is asked for by them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnx

from migrate.common.arrays import Array, NpzFile, Tensors, row_count, take_rows
from migrate.common.files import StrPath, absolute
from migrate.common.progress import progress
from migrate.errors import InputError, os_errors_as
from migrate.graph.onnx_errors import onnx_errors
from migrate.graph.plugin_nodes import plugin_calls
from migrate.graph.stages import StagedGraph
from migrate.graph.wiring import producers, upstream
from migrate.repository.interface import ROWS
from migrate.repository.manifest import Manifest
from migrate.repository.versions import ONNX_FILE, Version
from migrate.runners.base import conforming
from migrate.sources.old_repository.old_request import OldRequest, is_old_request
from migrate.tables.store import file_store
from migrate.verification.data_files import DataFiles, find_files
from migrate.verification.slot_audit import misplaced_keys

_HELD_OUT_PART = 10
_BATCH_ROWS = 16_384


@dataclass(frozen=True)
class Traffic:
    path: Path
    files: list[NpzFile] | DataFiles
    key_columns: Sequence[str] | None

    @classmethod
    def of(cls, data: StrPath | None, key_columns: Sequence[str] | None) -> "Traffic | None":
        if data is None:
            return None
        path, columns = absolute(data), [key_columns] if isinstance(key_columns, str) else key_columns
        with os_errors_as(InputError, "read --hot-keys"):
            archives = sorted(path.glob("*.npz")) if path.is_dir() else [path] * (path.suffix.lower() == ".npz")
            has_parquet = path.is_dir() and any(path.rglob("*.parquet"))
        if archives and not has_parquet:
            return cls(path, [NpzFile(archive) for archive in archives], columns)
        return cls(path, find_files(path, "--hot-keys"), columns)

    def lookups(self, version: Version, notes: list[str]) -> Iterator[tuple[int, Array, bool]]:
        """A table's number, keys as its HPS_TRT node gets them, and whether they are from the tenth held out."""
        with onnx_errors(version):
            model = onnx.load(version.folder / ONNX_FILE, load_external_data=False)
            calls = plugin_calls(model)
            graph = StagedGraph(model, wanted := [call.keys for call in calls], folder=version.folder)
        manifest, table = version.manifest, cache(file_store(version).open)
        if in_rows := all(spec.shape[:1] == (ROWS,) for spec in manifest.inputs):
            needed = {*wanted, *upstream(producers(model.graph), wanted)}
            inputs = tuple(spec for spec in manifest.inputs if spec.name in needed)
            manifest = manifest.model_copy(update={"inputs": inputs, "mixes_samples": False})

        with progress(f"Counting the keys in {self.path.name}"):
            for number, request in enumerate(self._requests(version, manifest, notes, in_rows=in_rows)):
                notes += misplaced_keys(manifest, request) if number == 0 else ()
                for part, held_out in _parts(request, number, in_rows=in_rows):
                    with onnx_errors(version, "can't answer a request in --hot-keys"):
                        keys = graph.run(part, lambda call, asked: table(call.table_id).lookup(asked))
                    yield from ((call.table_id, keys[call.keys], held_out) for call in calls)

    def _requests(self, version: Version, manifest: Manifest, notes: list[str], *, in_rows: bool) -> Iterator[Tensors]:
        """`manifest` has only the inputs that keys are made from."""
        try:
            if isinstance(self.files, DataFiles):
                notes += self.files.notes()
                batches = self._from_parquet(self.files, manifest)
            else:
                batches = (each for file in self.files for each in _from_npz(file, version, manifest, in_rows=in_rows))
            yield from (conforming(batch, manifest) for batch in batches)
        except InputError as error:
            raise InputError(f"--hot-keys {self.path} can't be used. {error}") from error

    def _from_parquet(self, found: DataFiles, manifest: Manifest) -> Iterator[Tensors]:
        from migrate.verification import parquet

        if not (files := parquet.open_files(found)):
            raise InputError("It has no rows.")
        return parquet.read_keys(files, found.root, manifest, self.key_columns)


def _from_npz(file: NpzFile, version: Version, manifest: Manifest, *, in_rows: bool) -> Iterator[Tensors]:
    names = [spec.name for spec in manifest.inputs]
    if all(name in file for name in names):
        yield from file.batches(names, _BATCH_ROWS) if in_rows else [{name: file[name] for name in names}]
    elif is_old_request(file, version):
        yield OldRequest(file, version).inputs
    else:
        conforming(file, manifest)  # It says what is missing.


def _parts(request: Tensors, number: int, *, in_rows: bool) -> Iterator[tuple[Tensors, bool]]:
    """The last tenth of a batch is held out, or every tenth request where they can't be split."""
    if in_rows and (rows := row_count(request)) >= _HELD_OUT_PART:
        yield take_rows(request, 0, cut := rows - rows // _HELD_OUT_PART), False
        yield take_rows(request, cut, rows), True
    else:
        yield request, number % _HELD_OUT_PART == _HELD_OUT_PART - 1
