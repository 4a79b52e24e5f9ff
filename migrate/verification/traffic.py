"""`--hot-keys`: sample requests, and the keys that each of a model's tables is asked for by them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnx

from migrate.common.arrays import Array, Tensors, row_count, take_rows
from migrate.common.files import StrPath, absolute
from migrate.common.progress import progress
from migrate.errors import InputError
from migrate.graph.onnx_errors import onnx_errors
from migrate.graph.plugin_nodes import plugin_calls
from migrate.graph.stages import StagedGraph
from migrate.graph.wiring import producers, upstream
from migrate.repository.interface import ROWS
from migrate.repository.versions import ONNX_FILE, Version
from migrate.tables.store import file_store
from migrate.verification.request_batches import BatchReader
from migrate.verification.request_files import Requests, open_requests
from migrate.verification.slot_audit import misplaced_keys

_HELD_OUT_PART = 10


@dataclass(frozen=True)
class Traffic:
    path: Path
    requests: Requests
    key_columns: Sequence[str] | None

    @classmethod
    def of(cls, data: StrPath | None, key_columns: Sequence[str] | None) -> "Traffic | None":
        return None if data is None else cls(absolute(data), open_requests(data, "--hot-keys"), key_columns)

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

        reader = BatchReader(version, repository=repository, manifest=manifest)
        with progress(f"Counting the keys in {self.path.name}"):
            for number, request in enumerate(self._requests(reader, notes)):
                notes += misplaced_keys(manifest, request) if number == 0 else ()
                for part, held_out in _parts(request, number, in_rows=in_rows):
                    with onnx_errors(version, "can't answer a request in --hot-keys"):
                        keys = graph.run(part, lambda call, asked, _: table(call.table_id).lookup(asked))
                    yield from ((call.table_id, keys[call.keys], held_out) for call in calls)

    def _requests(self, reader: BatchReader, notes: list[str]) -> Iterator[Tensors]:
        try:
            yield from (batch.inputs for batch in reader.read(self.requests, notes, keys=self.key_columns))
        except InputError as error:
            raise InputError(f"--hot-keys {self.path} can't be used. {error}") from error


def _parts(request: Tensors, number: int, *, in_rows: bool) -> Iterator[tuple[Tensors, bool]]:
    """The last tenth of a batch is held out, or every tenth request where they can't be split."""
    if in_rows and (rows := row_count(request)) >= _HELD_OUT_PART:
        yield take_rows(request, 0, cut := rows - rows // _HELD_OUT_PART), False
        yield take_rows(request, cut, rows), True
    else:
        yield request, number % _HELD_OUT_PART == _HELD_OUT_PART - 1
