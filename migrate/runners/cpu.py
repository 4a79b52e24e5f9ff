"""Runs the very model.onnx that TensorRT gets, with ONNX Runtime, answering its HPS_TRT nodes from ps.json."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnxruntime

from migrate.common.arrays import Tensors
from migrate.errors import InputError, MigrateError
from migrate.export.plugin_nodes import computed_keys, plugin_calls, without_plugins
from migrate.repository.integrity import check_referenced_tables
from migrate.repository.versions import ONNX_FILE, Version
from migrate.runners.plugin_tables import open_table


class CpuRunner:
    description = "model.onnx on the CPU"

    def __init__(self, version: Version, *, threads: int = 0) -> None:
        check_referenced_tables(version)
        self._version, self._threads = version, threads
        self._outputs = [spec.name for spec in version.manifest.outputs]
        with self._model_errors():
            model = self._load()
            self._calls = plugin_calls(model)
            self._key_names = computed_keys(model)
            self._key_session = self._session(model, self._key_names, threads=1) if self._key_names else None
            self._dense_session = self._session(model, self._outputs, threads)
        self._tables = {call.table_id: open_table(version, call) for call in self._calls}

    def prepare_to_serve(self) -> None:
        for table in self._tables.values():
            table.build_index()

    def predict(self, inputs: Tensors) -> Tensors:
        return self._run(self._dense_session, self._outputs, self._with_vectors(inputs))

    def trace(self, inputs: Tensors, wanted: list[str]) -> Tensors:
        """Those of the `wanted` tensors that the graph has."""
        with self._model_errors():
            model = self._load()
            computed = {name for node in model.graph.node for name in node.output}
            names = [name for name in wanted if name in computed]
            session = self._session(model, names, self._threads) if names else None
        return self._run(session, names, self._with_vectors(inputs)) if names else {}

    def close(self) -> None:
        self._tables.clear()

    def _with_vectors(self, inputs: Tensors) -> Tensors:
        keys = inputs | (self._run(self._key_session, self._key_names, inputs) if self._key_session else {})
        return inputs | {call.vectors: self._tables[call.table_id].lookup(keys[call.keys]) for call in self._calls}

    def _run(self, session: Any, names: list[str], available: Tensors) -> Tensors:
        with self._model_errors():
            results = session.run(names, {needed.name: available[needed.name] for needed in session.get_inputs()})
        return dict(zip(names, results, strict=True))

    def _load(self) -> onnx.ModelProto:
        return onnx.load(self._version.folder / ONNX_FILE, load_external_data=False)

    def _session(self, model: onnx.ModelProto, outputs: list[str], threads: int) -> Any:
        if self._calls:
            model = without_plugins(model, outputs)
        else:
            declared = {output.name for output in model.graph.output}
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in declared)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._version.folder)
        )
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    @contextmanager
    def _model_errors(self) -> Iterator[None]:
        try:
            yield
        except (MigrateError, MemoryError):
            raise
        except Exception as error:  # The errors of protobuf and ONNX Runtime have no other base in common.
            raise InputError(f"{self._version.folder / ONNX_FILE} is missing or can't be run: {error}") from error
