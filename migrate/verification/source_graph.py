"""A source's network, exported afresh and run on the source's own tables. It tells what rounding the rows does."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import onnx

from migrate.common.arrays import Array, Tensors
from migrate.common.row_formats import FLOAT32, RowFormat
from migrate.errors import MachineError, os_errors_as
from migrate.graph.onnx_errors import onnx_errors
from migrate.graph.plugin_nodes import PluginCall, PluginLookups
from migrate.graph.stages import StagedGraph
from migrate.graph.wiring import producers
from migrate.repository.versions import ONNX_FILE, PS_FILE, Version
from migrate.sources.base import SourceModel
from migrate.sources.kinds import reload_source
from migrate.tables.scan import SourceTable


class SourceGraph:
    description = "the model with its source's float32 rows"

    def __init__(self, version: Version, model: SourceModel, folder: Path) -> None:
        self._version, self._model, self._folder = version, model, folder
        self._onnx = onnx.load(folder / ONNX_FILE, load_external_data=False)
        self._computed = producers(self._onnx.graph)
        self._tables = [SourceTable(stored.table) for stored in model.tables]
        self._graph: tuple[Sequence[str], StagedGraph] | None = None

    def predict(self, inputs: Tensors) -> Tensors:
        return self.trace(inputs, [spec.name for spec in self._model.outputs])

    def trace(self, inputs: Tensors, wanted: Sequence[str], rows: RowFormat = FLOAT32) -> Tensors:
        """Those of the `wanted` tensors that the graph has, with each row as `rows` would store it."""
        if not (names := [name for name in wanted if name in self._computed or name in inputs]):
            return {}
        with onnx_errors(self._version, "can't answer this request"):
            if self._graph is None or self._graph[0] != names:
                self._graph = names, StagedGraph(self._onnx, names, folder=self._folder)
            return self._graph[1].run(inputs, partial(self._vectors, rows))

    def close(self) -> None:
        self._graph = None

    def _vectors(self, rows: RowFormat, call: PluginCall, keys: Array, _: object) -> Array:
        return self._tables[call.table_id].lookup(keys, self._model.tables[call.table_id].default, rows)


def unrounded_source(version: Version) -> SourceModel | None:
    """The source of a version with rounded rows, if it is still there."""
    manifest = version.manifest
    return reload_source(version) if manifest.options.row_format.rounds and manifest.tables else None


@contextmanager
def source_graph(version: Version, model: SourceModel) -> Iterator[SourceGraph]:
    with tempfile.TemporaryDirectory(prefix="hps-migrate-") as scratch:
        with os_errors_as(MachineError, "write the network into the temporary folder (TMPDIR)"):
            model.write(Path(scratch), PluginLookups(PS_FILE, "source"))
        yield SourceGraph(version, model, Path(scratch))
