"""An exported model, read and made ready: no bag is a Loop, and it is known which tables move."""

from functools import cached_property

import onnx
import onnx.version_converter

from migrate.common.arrays import Array, Tensors
from migrate.errors import InputError
from migrate.graph.bags import rewrite_bags
from migrate.graph.constants import as_initializers, fold_constants, initializers
from migrate.graph.network import LookupBuilder
from migrate.graph.plugin_nodes import PluginCall, PluginLookups
from migrate.graph.stages import StagedGraph
from migrate.graph.table_reads import Destination, move_tables, table_reads
from migrate.graph.tensor_types import TensorType, declaration, inferred_types
from migrate.graph.vector_steps import widen_vector_steps
from migrate.graph.wiring import copy_of, downstream, opset_of, remove_where
from migrate.sources.base import Source
from migrate.sources.onnx.adoption import adopt
from migrate.sources.onnx.graph_tables import graph_tables
from migrate.sources.onnx.model_file import ModelFile, graph_errors

MIN_TABLE_SIZE = 1_000_000
_LOWEST_OPSET = 13


class Export:
    """`looped` still has the exporter's Loops, and `flat` has none. Both have their Gathers, and no named sizes."""

    def __init__(self, source: Source) -> None:
        self.source, self.path = source, source.folder
        self.min_table_size = MIN_TABLE_SIZE if source.min_table_size is None else source.min_table_size
        self.file = ModelFile(self.path)
        with graph_errors(self.path):
            model = self.file.model
            self.inputs = {each.name: TensorType.of(each) for each in model.graph.input}
            self.outputs = {each.name: TensorType.of(each) for each in model.graph.output}
            self.adoption = adopt(model, self.path, source.ps)
            self.looped = self._upgraded(model)
            _forget_sizes(self.looped.graph)
            fold_constants(self.looped.graph, opset_of(self.looped))
            self.flat = copy_of(self.looped)
            widen_vector_steps(self.flat)
            self.bags = rewrite_bags(self.flat, source.max_bag_size or 1)
            self.types = inferred_types(self.flat)
            reads = list(table_reads(self.flat, self.types))
            self.tables = graph_tables(
                self.file, self.flat, reads, self.adoption, source.named_tables, self.min_table_size
            )
            self.moved = {table.name: table.rows for table in self.tables if table.rows}
            self._outline = self._moved(PluginLookups("", ""), "int64")
        self.kept = initializers(self._outline.graph)
        """The weights that stay in the graph, which include a moved table if it has other uses."""

    def converted(self, lookups: LookupBuilder, key_dtype: str) -> onnx.ModelProto:
        model = self._moved(lookups, key_dtype)
        self.file.fill(model)
        return model

    def answers(self, inputs: Tensors) -> Tensors:
        """Of the converted graph, which shows quickly what requests it takes. It proves nothing."""
        return self._whole.run(inputs, self._vectors)

    def trace_keys(self, inputs: Tensors) -> Tensors:
        """The keys that reach each table, and the lengths of the bags."""
        return self._keys.run(inputs, self._vectors) if self._keys else {}

    def steps(self, requests: list[Tensors]) -> tuple[list[onnx.NodeProto], list[Tensors]]:
        """The nodes that a request's values reach, in order, and all that they make of each of these requests."""
        nodes = list(downstream(self._outline.graph, self.inputs))
        graph = StagedGraph(self._filled, [*self.outputs, *(name for node in nodes for name in node.output if name)])
        return nodes, [each | graph.run(each, self._vectors) for each in requests]

    @cached_property
    def _whole(self) -> StagedGraph:
        return StagedGraph(self._filled, [*self.outputs, *filter(None, [self.bags.fault])])

    @cached_property
    def _keys(self) -> StagedGraph | None:
        names = [read.keys for table in self.tables for read in table.lookups]
        names += [bag.lengths for bag in self.bags.jagged]
        return StagedGraph(self._filled, names) if names else None

    @property
    def _filled(self) -> onnx.ModelProto:
        self.file.fill(self._outline)
        return self._outline

    def _vectors(self, call: PluginCall, keys: Array, _: object) -> Array:
        rows = list(self.moved.values())[call.table_id]
        return rows.vectors(rows.find_stored(keys))

    def _moved(self, lookups: LookupBuilder, key_dtype: str) -> onnx.ModelProto:
        model, numbered = copy_of(self.flat), enumerate(self.moved.items())
        destinations = {name: Destination(number, rows.wrap, rows.keys.highest) for number, (name, rows) in numbered}
        move_tables(model, destinations, lookups, key_dtype)
        return model

    def _upgraded(self, model: onnx.ModelProto) -> onnx.ModelProto:
        if (opset := opset_of(model)) >= _LOWEST_OPSET:
            return model
        on_disk = [tensor for tensor in model.graph.initializer if tensor.external_data]
        light, names = copy_of(model), {tensor.name for tensor in on_disk}
        remove_where(light.graph.initializer, names)
        light.graph.input.extend(map(declaration, on_disk))
        try:
            upgraded = onnx.version_converter.convert_version(light, _LOWEST_OPSET)
        except RuntimeError as error:
            raise InputError(
                f"{self.path} has opset {opset}, and ONNX can't bring it to {_LOWEST_OPSET}: {error}. "
                "Export it with opset 17."
            ) from error
        upgraded.graph.initializer.extend(on_disk)
        as_initializers(upgraded.graph)
        del upgraded.graph.value_info[:]
        return upgraded


def _forget_sizes(graph: onnx.GraphProto) -> None:
    """Exporters give one name to sizes that differ, and record an output's traced size as if it were fixed."""
    for value in graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value <= 0:
                dim.Clear()
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")
