"""Runs the very model.onnx that TensorRT gets, with ONNX Runtime, answering its HPS_TRT nodes from ps.json."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import onnx
import onnxruntime

from migrate.common.arrays import Tensors, join_rows, row_count, take_rows
from migrate.errors import InputError
from migrate.graph.onnx_errors import onnx_errors
from migrate.graph.plugin_nodes import PluginCall, computed_keys, plugin_calls, without_plugins
from migrate.repository.ps_config import find_entry
from migrate.repository.versions import ONNX_FILE, PS_FILE, Version
from migrate.tables.host_table import HostTable
from migrate.tables.store import OpenTable, TableStore, store_to_read

_FEWEST_ROWS, _MOST_ROWS = 32, 256


class CpuRunner:
    description = "model.onnx on the CPU"

    def __init__(self, version: Version, store: TableStore, *, threads: int | None = None) -> None:
        store.check_files()
        self._version, self._threads = version, threads or len(os.sched_getaffinity(0))
        self._outputs = [spec.name for spec in version.manifest.outputs]
        self._dense_session: Any = None
        self._pool: ThreadPoolExecutor | None = None
        with onnx_errors(self._version):
            self._model = onnx.load(version.folder / ONNX_FILE, load_external_data=False)
            self._calls = plugin_calls(self._model)
            self._key_names = computed_keys(self._model)
        self._key_session = self._session(self._key_names, threads=1) if self._key_names else None
        self._tables = {call.table_id: open_table(version, call, store) for call in self._calls}

    def prepare_to_serve(self) -> None:
        """Index the tables, and from now on share each batch's rows among the threads.

        That keeps vectors in the processor's cache, and spreads the lookups over the cores too.
        """
        for table in self._tables.values():
            table.build_index()
        local = all(isinstance(table, HostTable) for table in self._tables.values())
        if local and not self._version.manifest.mixes_samples:
            self._pool = self._pool or ThreadPoolExecutor(self._threads)
        self._dense_session = self._session(self._outputs, 1 if self._pool else self._threads)

    def predict(self, inputs: Tensors) -> Tensors:
        self._dense_session = self._dense_session or self._session(self._outputs, 1 if self._pool else self._threads)
        rows = row_count(inputs)
        step = min(max(-(-rows // self._threads), _FEWEST_ROWS), _MOST_ROWS)
        if self._pool is None or rows <= step:
            return self._predict_piece(inputs)
        pieces = [take_rows(inputs, start, start + step) for start in range(0, rows, step)]
        return join_rows(list(self._pool.map(self._predict_piece, pieces)))

    def trace(self, inputs: Tensors, wanted: list[str]) -> Tensors:
        """Those of the `wanted` tensors that the graph has."""
        self._dense_session = None  # Two sessions would each hold the weights and any embedded tables.
        computed = {name for node in self._model.graph.node for name in node.output}
        names = [name for name in wanted if name in computed]
        return self._run(self._session(names, self._threads), names, self._with_vectors(inputs)) if names else {}

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._tables.clear()

    def _predict_piece(self, inputs: Tensors) -> Tensors:
        return self._run(self._dense_session, self._outputs, self._with_vectors(inputs))

    def _with_vectors(self, inputs: Tensors) -> Tensors:
        keys = inputs | (self._run(self._key_session, self._key_names, inputs) if self._key_session else {})
        return inputs | {call.vectors: self._tables[call.table_id].lookup(keys[call.keys]) for call in self._calls}

    def _run(self, session: Any, names: list[str], available: Tensors) -> Tensors:
        with onnx_errors(self._version):
            results = session.run(names, {needed.name: available[needed.name] for needed in session.get_inputs()})
        # For an output that is also an input, ONNX Runtime 1.23 returns a view that doesn't keep the input alive.
        return {name: available.get(name, result) for name, result in zip(names, results, strict=True)}

    def _session(self, outputs: list[str], threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.fsencode(self._version.folder)
        )
        with onnx_errors(self._version):
            serialized = self._runnable(outputs).SerializeToString()
            return onnxruntime.InferenceSession(serialized, options, providers=["CPUExecutionProvider"])

    def _runnable(self, outputs: list[str]) -> onnx.ModelProto:
        if self._calls:
            return without_plugins(self._model, outputs)
        model = copy.deepcopy(self._model)
        declared = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in declared)
        return model


def open_table(version: Version, call: PluginCall, store: TableStore | None = None) -> OpenTable:
    """The table behind an HPS_TRT node, found through ps.json as the plugin finds it."""
    entry = find_entry(version.repository, call.model_name)
    widths = entry.embedding_vecsize_per_table
    if call.table_id >= min(len(entry.sparse_files), len(widths)) or widths[call.table_id] != call.width:
        raise InputError(
            f"{version.repository / PS_FILE} gives {call.model_name!r} {len(entry.sparse_files)} tables of widths "
            f"{list(widths)}, but {ONNX_FILE} looks up {call.width} floats in table {call.table_id}."
        )
    return (store or store_to_read(version)).open(call.table_id, entry)
