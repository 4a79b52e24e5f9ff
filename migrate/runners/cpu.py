"""Runs the very model.onnx that TensorRT gets, with ONNX Runtime, answering its HPS_TRT nodes itself."""

import os
from functools import partial
from math import prod

import onnx

from migrate.common.arrays import Array, Tensors, join_rows, row_count, take_rows
from migrate.errors import InputError
from migrate.graph.column_products import with_columns_as_rows
from migrate.graph.fusion import fused
from migrate.graph.interaction_fusion import with_fused_interactions
from migrate.graph.lookup_sites import LookupSite, lookup_sites
from migrate.graph.onnx_errors import onnx_errors
from migrate.graph.plugin_nodes import PluginCall, plugin_calls
from migrate.graph.stages import StagedGraph
from migrate.graph.wiring import with_outputs
from migrate.repository.ps_binding import entry_for
from migrate.repository.versions import ONNX_FILE, Version
from migrate.runners.crew import Crew
from migrate.tables.host_table import HostTable
from migrate.tables.native_library import native_library
from migrate.tables.pooling import Pooling, pool_vectors
from migrate.tables.store import OpenTable, TableStore
from migrate.tables.tally import KeyTally, TableTally

_FEWEST_ROWS, _MOST_ROWS = 32, 512
_CACHED_VALUES = 1 << 18
"""1 MB of float32, which a core's own cache holds."""


class CpuRunner:
    description = "model.onnx on the CPU"

    def __init__(self, version: Version, store: TableStore, *, threads: int | None = None) -> None:
        self._version, self._threads = version, threads or len(os.sched_getaffinity(0))
        self._outputs = [spec.name for spec in version.manifest.outputs]
        self._guard = version.manifest.guard
        self._graph: StagedGraph | None = None
        self._crew: Crew | None = None
        self._most_rows = _MOST_ROWS
        self._sites: list[LookupSite] = []
        with onnx_errors(self._version):
            self._model = onnx.load(version.folder / ONNX_FILE, load_external_data=False)
            self._calls = plugin_calls(self._model)
        store.check_network(ONNX_FILE)
        embedded = version.manifest.tables if version.target.embeds_tables else ()
        # ONNX Runtime maps these itself.
        self._embedded = store.watch({n: version.folder / table.folder for n, table in enumerate(embedded)})
        self._tables = open_tables(store, self._calls)

    def prepare_to_serve(self, *, counting: bool = False) -> None:
        """Index the tables, and from now on share each batch's rows among the threads.

        That keeps vectors in the processor's cache, and spreads the lookups over the cores too. `counting` lets
        `predict` be given a tally.
        """
        self._sites = list(lookup_sites(self._model, self._version.manifest)) if counting else []
        for table in self._tables.values():
            table.build_index()
        local = all(isinstance(table, HostTable) for table in self._tables.values())
        if local and not self._version.manifest.mixes_samples:
            self._crew = self._crew or Crew(self._threads)
        self._graph = self._whole_graph()
        # A piece's sums stay in the cache for the network, unless reading its weights again would cost more.
        room = max(_CACHED_VALUES, sum(prod(weights.dims) for weights in self._model.graph.initializer))
        self._most_rows = min(1 << (room // max(self._graph.pooled_values, 1)).bit_length(), _MOST_ROWS)

    @property
    def counts_keys(self) -> bool:
        return bool(self._sites)

    def predict(self, inputs: Tensors, tally: KeyTally | None = None) -> Tensors:
        self._graph = self._graph or self._whole_graph()
        rows = row_count(inputs)
        step = max(min(-(-rows // self._threads), self._most_rows), _FEWEST_ROWS)
        if self._crew is None or rows <= step:
            return self._predict_piece(inputs, tally)
        pieces = [take_rows(inputs, start, start + step) for start in range(0, rows, step)]
        return join_rows(self._crew.map(partial(self._predict_piece, tally=tally), pieces))

    def trace(self, inputs: Tensors, wanted: list[str]) -> Tensors:
        """Those of the `wanted` tensors that the graph has."""
        self._graph = None  # Two sessions would each hold the weights and any embedded tables.
        computed = {name for node in self._model.graph.node for name in node.output}
        names = [name for name in wanted if name in computed]
        return self._run(self._staged(names, self._threads), inputs) if names else {}

    def close(self) -> None:
        if self._crew:
            self._crew.close()
        self._tables.clear()

    def _predict_piece(self, inputs: Tensors, tally: KeyTally | None) -> Tensors:
        assert self._graph is not None
        outputs = self._run(self._graph, inputs, tally)
        if self._guard and outputs.pop(self._guard.tensor).any():
            raise InputError(self._guard.message)
        return outputs

    def _run(self, graph: StagedGraph, inputs: Tensors, tally: KeyTally | None = None) -> Tensors:
        with self._embedded.reading(), onnx_errors(self._version, "can't answer this request"):
            return graph.run(inputs, self._vectors, self._pool_vectors, tally)

    def _vectors(self, call: PluginCall, keys: Array, counter: TableTally | None) -> Array:
        if isinstance(table := self._tables[call.table_id], HostTable):
            return table.lookup(keys, self._inner_threads, counter)
        return table.lookup(keys, counter)

    def _pool_vectors(self, table_id: int, pooling: Pooling) -> None:
        if isinstance(table := self._tables[table_id], HostTable):
            table.pool(pooling, self._inner_threads)
        else:
            pool_vectors(pooling, table.lookup)

    @property
    def _inner_threads(self) -> int:
        """For each step of one piece of a batch."""
        return 1 if self._crew else self._threads

    def _whole_graph(self) -> StagedGraph:
        guard = [self._guard.tensor] if self._guard else []
        return self._staged([*self._outputs, *guard], self._inner_threads, fuse=True)

    def _staged(self, outputs: list[str], threads: int, *, fuse: bool = False) -> StagedGraph:
        with self._embedded.reading(by_name=True), onnx_errors(self._version):
            model = _faster(with_outputs(self._model, outputs)) if fuse else self._model
            return StagedGraph(model, outputs, threads, self._version.folder, self._sites)


def _faster(model: onnx.ModelProto) -> onnx.ModelProto:
    model = with_columns_as_rows(fused(model))
    return with_fused_interactions(model) if native_library() else model


def open_tables(store: TableStore, calls: list[PluginCall]) -> dict[int, OpenTable]:
    """Those behind HPS_TRT nodes, found as the version's server finds them."""
    version, by_table = store.version, {call.table_id: call for call in calls}
    widths = [table.width for table in version.manifest.tables]
    for call in calls:
        if widths[call.table_id : call.table_id + 1] != [call.width]:
            raise InputError(
                f"{version} has tables of widths {widths}, but its {ONNX_FILE} looks up {call.width} floats in table "
                f"{call.table_id}. Convert the model again."
            )
    entries = {name: entry_for(version, name) for name in {call.model_name for call in calls}}
    return {number: store.open(number, entries[call.model_name]) for number, call in by_table.items()}
