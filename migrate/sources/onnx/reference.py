"""The export's own answers, from ONNX Runtime."""

from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node, make_tensor_value_info

from migrate.common.arrays import Array, Tensors
from migrate.graph.constants import initializers
from migrate.graph.edits import Edit
from migrate.graph.stages import cpu_session, run_session
from migrate.graph.table_reads import table_reads
from migrate.graph.tensor_types import numpy_type
from migrate.graph.wiring import all_graphs, copy_of, producers, remove_where, replace_all, with_outputs
from migrate.sources.base import InnerTensor
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.model_file import graph_errors
from migrate.tables.columns import ArrayColumn

_LOADED_UP_TO = 100_000_000
_TINY = 1e-30


class OnnxReference:
    """Runs the file itself wherever it can. Otherwise, and for inner tensors, it runs the file's graph on given tables.

    Those are the file's own bytes, mapped, or for a stand-in the real rows that the request needs.
    """

    def __init__(self, export: Export) -> None:
        self._export = export
        self._replaced = {name: rows for name, rows in export.moved.items() if rows.replaces}
        self._emptied = [bag for bag in export.bags.bags if not bag.pools_nothing_to_zeros]
        # ONNX Runtime maps external data, but loads whatever the file itself holds.
        self._runs_the_file = not (self._replaced or self._emptied or export.path.stat().st_size > _LOADED_UP_TO)
        self.description = f"ONNX Runtime on {export.path.name}" + (" with the real rows" if self._replaced else "")

    def check_loads(self) -> None:
        with graph_errors(self._export.path, "is refused by ONNX Runtime, so the export itself is at fault"):
            self._file_session if self._runs_the_file else self._open_session  # noqa: B018 (both are cached)

    def predict(self, inputs: Tensors) -> Tensors:
        export = self._export
        with graph_errors(export.path, "can't answer this request in ONNX Runtime"):
            if not self._runs_the_file:
                return self._run(list(export.outputs), inputs)
            return run_session(self._file_session, list(export.outputs), inputs)

    def inner_tensors(self, inputs: Tensors) -> dict[str, InnerTensor]:
        """Each is measured against its own size, so that a wrong row shows however small the weights are."""
        export, places = self._export, self._inner_places
        with graph_errors(export.path, "can't answer this request in ONNX Runtime"):
            values = self._run(list(places), inputs) if places else {}
        pooled, inner = {bag.pooled for bag in export.bags.bags}, {}
        for name, array in values.items():
            sizes = np.abs(array.astype(np.float64)) + _TINY
            inner[name] = InnerTensor(places[name], array, sizes.max(initial=_TINY) if name in pooled else sizes)
        return inner

    @cached_property
    def _inner_places(self) -> dict[str, str]:
        export, made_by = self._export, producers(self._export.looped.graph)
        reads = [read for table in export.tables if table.rows for read in table.lookups if read.vectors in made_by]
        places = {read.vectors: f"the lookup {read.label} in the table {read.table!r}" for read in reads}
        return places | {bag.pooled: f"the bag {bag.label} of the table {bag.table!r}" for bag in export.bags.bags}

    @cached_property
    def _file_session(self) -> Any:
        return cpu_session(self._export.path, as_is=True)

    @cached_property
    def _open_session(self) -> Any:
        return cpu_session(self._open_model, as_is=True)

    @cached_property
    def _open_model(self) -> onnx.ModelProto:
        export = self._export
        model = with_outputs(export.looped, [*export.outputs, *self._inner_places])
        self._zero_empty_bags(model)
        for name, tensor in initializers(model.graph).items():
            if name in export.moved:
                model.graph.input.append(make_tensor_value_info(name, tensor.data_type, [None, *tensor.dims[1:]]))
        remove_where(model.graph.initializer, set(export.moved))
        export.file.fill(model)
        return model

    def _run(self, names: list[str], inputs: Tensors) -> Tensors:
        export, stored = self._export, initializers(self._export.looped.graph)
        tables = {name: self._mapped(stored[name]) for name in export.moved if name not in self._replaced}
        if not self._replaced:
            return run_session(self._open_session, names, inputs | tables)
        traced, wanted = export.trace_keys(inputs), {}
        for table in export.tables:
            if rows := self._replaced.get(table.name):
                wanted[table.name] = keys = np.unique(
                    np.concatenate([traced[read.keys].ravel() for read in table.lookups])
                )
                vectors = rows.vectors(np.append(rows.find(keys), -1))
                tables[table.name] = vectors.reshape(-1, *table.shape[1:]).astype(table.dtype)
        return run_session(cpu_session(self._renumbered(wanted), as_is=True), names, inputs | tables)

    def _renumbered(self, wanted: Tensors) -> onnx.ModelProto:
        """Each key becomes its place among the `wanted` keys of its table, and any other the place after them."""
        model = copy_of(self._open_model)
        reads = {read.vectors: read.table for read in table_reads(self._export.looped, self._export.types)}
        for graph in list(all_graphs(model.graph))[::-1]:
            nodes = []
            for node in graph.node:
                if node.output and (keys := wanted.get(reads.get(node.output[0], ""))) is not None:
                    wide, place = f"{node.output[0]}/keys", f"{node.output[0]}/places"
                    mapping: dict[str, Any] = {
                        "keys_int64s": keys.tolist() or [0],
                        "values_int64s": range(len(keys) or 1),
                    }
                    nodes.append(make_node("Cast", node.input[1:], [wide], to=onnx.TensorProto.INT64))
                    nodes.append(
                        make_node(
                            "LabelEncoder", [wide], [place], domain="ai.onnx.ml", default_int64=len(keys), **mapping
                        )
                    )
                    node.input[1] = place
                nodes.append(node)
            replace_all(graph.node, nodes)
        imports = [each for each in model.opset_import if each.domain != "ai.onnx.ml"]
        replace_all(model.opset_import, [*imports, onnx.helper.make_opsetid("ai.onnx.ml", 2)])
        return model

    def _mapped(self, tensor: onnx.TensorProto) -> Array:
        column = self._export.moved[tensor.name].table.vectors
        if isinstance(column, ArrayColumn):
            return column.values.reshape(tuple(tensor.dims))
        return np.asarray(np.memmap(column.path, numpy_type(tensor.data_type), "r", column.offset, tuple(tensor.dims)))

    def _zero_empty_bags(self, model: onnx.ModelProto) -> None:
        """PyTorch gives zeros for the mean and the maximum of no keys. TorchScript's export forgets to."""
        net, made_by = Edit(model, "empty_bags"), producers(model.graph)
        for bag in self._emptied:
            made_by[bag.pooled].output[0] = unchecked = f"{bag.pooled}/unchecked"
            bounds, zero = net.tensor(bag.bounds), np.zeros((), self._export.types[bag.table].dtype)
            empty = net.op("Equal", net.slice(bounds, 0, -1, 0), net.slice(bounds, 1, 2**62, 0))
            net.replace(bag.pooled, net.op("Where", net.unsqueeze(empty, 1), zero, net.tensor(unchecked)))
        net.apply()
