"""The right answers for a model whose rows may be rounded: its source's, moved by just what the rounding does.

A comparison with them keeps its tolerance, so the rounding hides no fault of the conversion. It works alike for
every kind of source, and for recorded answers.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.common.row_formats import FLOAT32
from migrate.repository.versions import Version
from migrate.sources.base import InnerTensor, SourceModel
from migrate.verification.source_graph import SourceGraph, source_graph


class StoredReference:
    def __init__(self, model: SourceModel, graph: SourceGraph | None) -> None:
        self._source, self._graph, self._rows = model.reference, graph, model.options.row_format
        self.rounds = graph is not None
        self.description = self.describe(self._source.description)

    def describe(self, answers: str) -> str:
        return f"{answers}, allowing for {self._rows.name} rows" if self.rounds else answers

    def predict(self, inputs: Tensors) -> Tensors:
        return self.moved(inputs, self._source.predict(inputs))

    def inner_tensors(self, inputs: Tensors) -> dict[str, InnerTensor]:
        tensors = self._source.inner_tensors(inputs)
        moved = self.moved(inputs, {name: tensor.values for name, tensor in tensors.items()})
        return {name: tensor._replace(values=moved[name]) for name, tensor in tensors.items()}

    def moved(self, inputs: Tensors, unrounded: Tensors) -> Tensors:
        if self._graph is None:
            return unrounded
        before, after = (self._graph.trace(inputs, list(unrounded), rows) for rows in (FLOAT32, self._rows))
        return unrounded | {name: _moved(np.asarray(unrounded[name]), before[name], after[name]) for name in before}


def _moved(right: Array, before: Array, after: Array) -> Array:
    if not right.shape == before.shape == after.shape:
        return right
    if right.dtype.kind != "f":
        return np.where(before == right, after, right)
    with np.errstate(invalid="ignore"):
        return np.where(after == before, right, right + (after.astype(np.float64) - before))


@contextmanager
def stored_reference(version: Version, model: SourceModel) -> Iterator[StoredReference]:
    with source_graph(version, model) if model.options.row_format.rounds and model.tables else nullcontext() as graph:
        yield StoredReference(model, graph)
