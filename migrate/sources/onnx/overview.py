"""What can be said of an export, whether or not it can be converted."""

from collections.abc import Iterator
from dataclasses import dataclass

from migrate.errors import InputError
from migrate.graph.tensor_types import TensorType
from migrate.graph.wiring import node_label, producers, reads
from migrate.options import Options
from migrate.repository.interface import TensorSpec
from migrate.sources.base import Source
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.graph_tables import GraphTable
from migrate.sources.onnx.loading import carried_options
from migrate.sources.onnx.preflight import obstacles, weight_bytes
from migrate.sources.onnx.source_model import OnnxModel, default_name
from migrate.tables.survey import SurveyedTable


@dataclass
class Overview:
    export: Export
    name: str
    weight_bytes: int
    moved: list[SurveyedTable]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    notes: list[str]
    obstacles: list[str]

    @classmethod
    def of(cls, source: Source, options: Options) -> "Overview":
        export = Export(source)
        options = carried_options(export, options)
        moved = [SurveyedTable(rows.table, rows.keys) for rows in export.moved.values()]
        declared = _specs(export.inputs), _specs(export.outputs)
        found = cls(
            export, default_name(export), weight_bytes(export), moved, *declared, [], [*obstacles(export, options)]
        )
        if not found.obstacles:
            try:
                model = OnnxModel(export, options)
                found.inputs, found.outputs, found.notes = model.inputs, model.outputs, model.preflight()
            except InputError as error:
                found.obstacles.append(str(error))
        return found

    def readers(self, table: GraphTable) -> Iterator[str]:
        """As the user's file has them, and not as they are rewritten."""
        export, made_by = self.export, producers(self.export.looped.graph)
        yield from (f"{bag.mode.lower()} bag, {bag.label}" for bag in export.bags.bags if bag.table == table.name)
        yield from (read.label for read in table.reads if read.vectors in made_by or read.in_body)
        lookups = {read.vectors for read in table.reads}
        for node in export.flat.graph.node:
            if table.name in reads(node) and lookups.isdisjoint(node.output):
                yield node_label(node)


def _specs(declared: dict[str, TensorType]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec.of(name, each.dtype.name, *(size or "?" for size in each.shape or ()))
        for name, each in declared.items()
    )
