"""A HugeCTR model, free of any release's file formats."""

from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Literal

from migrate.common.arrays import Array
from migrate.options import Options
from migrate.repository.interface import ROWS, TensorSpec
from migrate.sources.hugectr.layers import Layer, Shape
from migrate.tables.survey import SurveyedTable

Combiner = Literal["sum", "mean", "concat"]


@dataclass(frozen=True)
class SparseInput:
    name: str
    nnz_per_slot: tuple[int, ...]

    @property
    def width(self) -> int:
        return sum(self.nnz_per_slot)

    def columns(self, slots: tuple[int, ...]) -> list[int]:
        starts = [0, *accumulate(self.nnz_per_slot)]
        return [column for slot in slots for column in range(starts[slot], starts[slot + 1])]


@dataclass(frozen=True)
class Inputs:
    dense_name: str
    dense_width: int
    sparse: tuple[SparseInput, ...]

    @property
    def slot_count(self) -> int:
        return sum(len(sparse.nnz_per_slot) for sparse in self.sparse)

    def slot_offsets(self, slot_sizes: tuple[int, ...] | None) -> dict[str, tuple[int, ...]]:
        """The Parquet reader's offsets. The sum runs on across inputs, and slots past the last size get 0."""
        sizes = slot_sizes or ()
        offsets = iter([0, *accumulate(sizes)][: len(sizes)])
        return {sparse.name: tuple(next(offsets, 0) for _ in sparse.nnz_per_slot) for sparse in self.sparse}


def slot_end(slot_sizes: tuple[int, ...] | None, offset: int) -> int | None:
    """Where the keys of the slot at `offset` end, if the sizes tell. A slot of size 0 shares the range of the next."""
    return next((end for end in accumulate(slot_sizes or ()) if end > offset), None)


@dataclass(frozen=True)
class Lookup:
    """Some slots of one input, looked up in one table and pooled slot by slot."""

    input: SparseInput
    slots: tuple[int, ...]
    table: int
    combiner: Combiner

    @property
    def slot_widths(self) -> list[int]:
        return [self.input.nnz_per_slot[slot] for slot in self.slots]

    @property
    def vectors(self) -> int:
        """How many vectors it gives for each sample."""
        return sum(self.slot_widths) if self.combiner == "concat" else len(self.slots)


@dataclass(frozen=True)
class Embedding:
    """The results of `lookups`, side by side, viewed as `shape`."""

    type: str
    top: str
    lookups: tuple[Lookup, ...]
    shape: Shape
    slot_order: tuple[int, ...] | None = None
    """Puts slots back in order where they come from several tables."""


@dataclass(frozen=True)
class Node:
    """A layer, bound to the tensors that it reads and writes."""

    layer: Layer
    place: str
    """How to name it in a message."""
    inputs: tuple[str, ...]
    shapes: list[Shape]
    outputs: dict[str, Shape]

    @property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        return self.layer.weight_shapes(self.shapes)


@dataclass(frozen=True)
class TrainedModel:
    inputs: Inputs
    tables: tuple[SurveyedTable, ...]
    embeddings: tuple[Embedding, ...]
    steps: tuple[tuple[Node, list[Array]], ...]
    """The layers that the outputs need, in order, each with its weights."""
    outputs: dict[str, str]
    """The tensor behind each served output."""

    @property
    def lookups(self) -> list[Lookup]:
        return [lookup for embedding in self.embeddings for lookup in embedding.lookups]

    @property
    def shapes(self) -> dict[str, Shape]:
        """Every tensor that a layer computes, in order."""
        embedded = {embedding.top: embedding.shape for embedding in self.embeddings}
        return embedded | {name: shape for node, _ in self.steps for name, shape in node.outputs.items()}

    @property
    def mixes_samples(self) -> bool:
        return any(node.layer.mixes_samples for node, _ in self.steps)


def interface(model: TrainedModel, options: Options) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The served inputs and outputs."""
    keys = options.target.key_dtype
    dense = TensorSpec.of(model.inputs.dense_name, "float32", ROWS, model.inputs.dense_width)
    sparse = [TensorSpec.of(item.name, keys, ROWS, item.width, holds_keys=True) for item in model.inputs.sparse]
    outputs = [TensorSpec.of(name, "float32", ROWS, prod(model.shapes[top])) for name, top in model.outputs.items()]
    return (*([dense] if dense.width else []), *sparse), tuple(outputs)
