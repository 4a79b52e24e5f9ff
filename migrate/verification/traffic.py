"""`--hot-keys`: sample requests, and the keys that each of a model's tables is asked for by them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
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
from migrate.sources.old_repository.adapter import read_adapter
from migrate.sources.old_repository.old_request import OldRequest, is_old_request
from migrate.sources.old_repository.raw_request import Workflow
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

    def lookups(self, version: Version, repository: Path, notes: list[str]) -> Iterator[tuple[int, Array, bool]]:
        """A table's number, keys as its HPS_TRT node gets them, and whether they are from the tenth held out.

        `repository` has the adapter and the workflow, where the staged `version` has any.
        """
        with onnx_errors(version):
            model = onnx.load(version.folder / ONNX_FILE, load_external_data=False)
            calls = plugin_calls(model)
            graph = StagedGraph(model, wanted := [call.keys for call in calls], folder=version.folder)
        manifest, table = version.manifest, cache(file_store(version).open)
        if in_rows := all(spec.shape[:1] == (ROWS,) for spec in manifest.inputs):
            needed = {*wanted, *upstream(producers(model.graph), wanted)}
            inputs = tuple(spec for spec in manifest.inputs if spec.name in needed)
            manifest = manifest.model_copy(update={"inputs": inputs, "mixes_samples": False})

        reader = _RequestFiles(version, repository, manifest, in_rows)
        with progress(f"Counting the keys in {self.path.name}"):
            for number, request in enumerate(self._requests(reader, notes)):
                notes += misplaced_keys(manifest, request) if number == 0 else ()
                for part, held_out in _parts(request, number, in_rows=in_rows):
                    with onnx_errors(version, "can't answer a request in --hot-keys"):
                        keys = graph.run(part, lambda call, asked: table(call.table_id).lookup(asked))
                    yield from ((call.table_id, keys[call.keys], held_out) for call in calls)

    def _requests(self, reader: "_RequestFiles", notes: list[str]) -> Iterator[Tensors]:
        try:
            if isinstance(self.files, DataFiles):
                notes += self.files.notes()
                batches = reader.parquet(self.files, self.key_columns)
            else:
                batches = (batch for file in self.files for batch in reader.npz(file))
            yield from (conforming(batch, reader.manifest) for batch in batches)
        except InputError as error:
            raise InputError(f"--hot-keys {self.path} can't be used. {error}") from error


@dataclass(frozen=True)
class _RequestFiles:
    """Reads a version's inputs from its own tensors, from the old protocol's, or from raw columns."""

    version: Version
    repository: Path
    manifest: Manifest
    """With only the inputs that keys are made from."""
    in_rows: bool

    def parquet(self, found: DataFiles, key_columns: Sequence[str] | None) -> Iterator[Tensors]:
        from migrate.verification import parquet, raw_data

        if not (files := parquet.open_files(found)):
            raise InputError("It has no rows.")
        workflow = self._workflow
        if workflow and workflow.compiled and raw_data.is_raw(workflow.compiled, files, found.root, key_columns):
            return (inputs for inputs, _ in raw_data.read_batches(files, [], workflow))
        return parquet.read_keys(files, found.root, self.manifest, key_columns)

    def npz(self, file: NpzFile) -> Iterator[Tensors]:
        names = [spec.name for spec in self.manifest.inputs]
        if all(name in file for name in names):
            yield from file.batches(names, _BATCH_ROWS) if self.in_rows else [{name: file[name] for name in names}]
        elif is_old_request(file, self.version):
            yield OldRequest(file, self.version, read_adapter(self.version, self.repository)).inputs
        elif (workflow := self._workflow) and workflow.compiled:
            columns = workflow.compiled.inputs
            in_rows = all(column.tensor in file and not column.is_list for column in columns)
            for tensors in file.batches([column.tensor for column in columns], _BATCH_ROWS) if in_rows else [file]:
                yield workflow.request(tensors).inputs
        elif workflow:
            raise InputError(f"{workflow} needs NVTabular, so give the ids that it makes, and not raw columns.")
        else:
            conforming(file, self.manifest)  # It says what is missing.

    @cached_property
    def _workflow(self) -> Workflow | None:
        return Workflow.of(self.version, repository=self.repository)


def _parts(request: Tensors, number: int, *, in_rows: bool) -> Iterator[tuple[Tensors, bool]]:
    """The last tenth of a batch is held out, or every tenth request where they can't be split."""
    if in_rows and (rows := row_count(request)) >= _HELD_OUT_PART:
        yield take_rows(request, 0, cut := rows - rows // _HELD_OUT_PART), False
        yield take_rows(request, cut, rows), True
    else:
        yield request, number % _HELD_OUT_PART == _HELD_OUT_PART - 1
