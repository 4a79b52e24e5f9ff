"""Where a graph looks keys up, and which of its tensors tell padding from keys there."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from migrate.common.arrays import Array, Tensors
from migrate.graph.embedded import embedded_lookups
from migrate.graph.plugin_nodes import plugin_calls
from migrate.graph.wiring import SHAPE_READERS, producers, reads, upstream
from migrate.repository.manifest import Manifest

_KEEP_EACH_VECTOR = ("Identity", "Cast", "Reshape", "Mul")


class PaddingMark(NamedTuple):
    """A tensor with an entry for each key, which has this value for padding."""

    tensor: str
    value: int
    masks_vectors: bool


@dataclass(frozen=True)
class LookupSite:
    table: int
    keys: str
    found: str | None
    """Of an embedded lookup, the tensor that says which keys are stored."""
    marks: tuple[PaddingMark, ...]

    @property
    def tensors(self) -> list[str]:
        return [self.keys, *filter(None, [self.found]), *(mark.tensor for mark in self.marks)]

    def real_keys(self, known: Tensors) -> Array | None:
        """Which of the keys aren't padding. None where no mark says."""
        real, keys = None, known[self.keys]
        for mark in self.marks:
            values = known[mark.tensor]
            if values.size == keys.size and (not mark.masks_vectors or values.shape[-1:] == (1,)):
                own = np.not_equal(values, mark.value).reshape(keys.shape)
                real = own if real is None else real & own
        return real


def lookup_sites(model: onnx.ModelProto, manifest: Manifest) -> Iterator[LookupSite]:
    """Of a graph as it was saved, before any fusing."""
    made_by, readers = producers(model.graph), defaultdict(list)
    for node in model.graph.node:
        for name in set(reads(node)) if node.op_type not in SHAPE_READERS else ():
            readers[name].append(node)
    plugins = [(call.table_id, call.keys, None, call.vectors) for call in plugin_calls(model)]
    looked_up = {vectors for *_, vectors in plugins}
    for table, keys, found, vectors in *plugins, *embedded_lookups(model):
        marks = [mask for mask in _mask(vectors, readers) if looked_up.isdisjoint(upstream(made_by, [mask.tensor]))]
        if manifest.options.target.writes_for_hps:
            marks.append(PaddingMark(_as_sent(keys, made_by, manifest), manifest.options.padding_key, False))
        yield LookupSite(table, keys, found, tuple(marks))


def _mask(vectors: str, readers: Mapping[str, list[onnx.NodeProto]]) -> Iterator[PaddingMark]:
    """A short bag is filled up with any key, and a Where then drops those vectors."""
    while len(nodes := readers[vectors]) == 1 and nodes[0].op_type in _KEEP_EACH_VECTOR:
        vectors = nodes[0].output[0]
    if len(nodes) == 1 and nodes[0].op_type == "Where":
        yield PaddingMark(nodes[0].input[0], vectors == nodes[0].input[2], True)


def _as_sent(keys: str, made_by: Mapping[str, onnx.NodeProto], manifest: Manifest) -> str:
    """For NVIDIA's HPS, the graph turns padding into a key like any other that the table lacks."""
    offsets = [("Add", 0)] if manifest.slots else []
    for op_type, place in ("Cast", 0), ("Where", 2), *offsets:
        if (node := made_by.get(keys)) and node.op_type == op_type:
            keys = node.input[place]
    return keys
