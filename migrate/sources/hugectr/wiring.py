"""Connects layers by their tensor names, and works out every shape."""

from collections.abc import Sequence
from math import prod

from migrate.errors import InputError
from migrate.sources.hugectr.embedding_layers import EmbeddingLayer
from migrate.sources.hugectr.layers import Layer, LayerError, Shape, show_shape
from migrate.sources.hugectr.layers.activations import Identity
from migrate.sources.hugectr.layers.losses import Loss
from migrate.sources.hugectr.layers.rearranging import Concat
from migrate.sources.hugectr.model import Inputs, Node

MAX_FLOATS_PER_SAMPLE = 1 << 24
UNDECLARED_LABELS = "combined_multi_label"


class Wiring:
    def __init__(self, origin: str, inputs: Inputs, labels: tuple[str, ...]) -> None:
        self.nodes: list[Node] = []
        self._origin = origin
        self._labels = {*labels, UNDECLARED_LABELS}
        self._names: set[str] = set()
        self._shapes: dict[str, Shape] = {}
        self._unread = {sparse.name for sparse in inputs.sparse}
        self._empty = set() if inputs.dense_width else {inputs.dense_name}
        self._floats = 0
        self._claim([*labels, inputs.dense_name, *(sparse.name for sparse in inputs.sparse)], "layer 0 (Data)")
        if inputs.dense_width:
            self._shapes[inputs.dense_name] = (1, inputs.dense_width)

    def add_embeddings(self, layer: EmbeddingLayer) -> None:
        self._claim([embedding.top for embedding in layer.embeddings], layer.place)
        widths = layer.stored_widths
        for embedding in layer.embeddings:
            self._shapes[embedding.top] = embedding.shape
            self._unread -= {lookup.input.name for lookup in embedding.lookups}
            looked_up = sum(sum(lookup.slot_widths) * widths[lookup.table] for lookup in embedding.lookups)
            self._count(looked_up, layer.place)

    def add_layer(self, layer: Layer, place: str) -> None:
        for role, names, counts in ("bottom", layer.bottom, layer.bottom_counts), ("top", layer.top, layer.top_counts):
            if len(names) not in counts:
                raise self._error(place, f"it takes {_choices(counts)} {role}s, and has {len(names)}")
        for name in layer.bottom:
            if name not in self._names and name not in self._labels:
                raise self._unknown_tensor(name, place)

        bottoms = layer.data_bottoms
        if not isinstance(layer, Loss) and self._labels.issuperset(bottoms):
            # From v3.5 to v3.8, the Data layer declares one of the labels that a Slice then produces.
            self._claim([name for name in layer.top if name not in self._labels], place)
            self._labels.update(layer.top)
            return
        self._claim(layer.top, place)
        if isinstance(layer, Concat | Identity):
            bottoms = tuple(name for name in bottoms if name not in self._empty)
            if not bottoms:
                self._empty.update(layer.top)
                return

        shapes = [self._shape(name, place) for name in bottoms]
        try:
            outputs = dict(zip(layer.data_tops, layer.output_shapes(shapes), strict=True))
        except LayerError as error:
            found = ", ".join(f"{name!r} {show_shape(self._shapes[name])}" for name in bottoms[:8])
            raise self._error(place, f"{error}. It reads {found}") from None
        self._count(sum(map(prod, outputs.values())), place)
        self._shapes.update(outputs)
        self.nodes.append(Node(layer, place, bottoms, shapes, outputs))

    def outputs(self) -> dict[str, str]:
        """The tensor behind each served output: a loss's prediction, or else the last tensor."""
        if not self.nodes:
            raise InputError(f"{self._origin} has no dense layers, so it predicts nothing.")
        losses = [node for node in self.nodes if isinstance(node.layer, Loss)]
        if not losses:
            last = self.nodes[-1].layer.top[0]
            return {last: last}
        outputs: dict[str, str] = {}
        for node in losses:
            label = node.layer.bottom[1]
            if label not in self._labels:
                raise self._error(node.place, f"its second bottom, {label!r}, should be a label")
            if label in outputs:
                raise self._error(node.place, f"an earlier loss already predicts {label!r}")
            outputs[label] = node.layer.top[0]
        return outputs

    def _claim(self, names: Sequence[str], place: str) -> None:
        for name in names:
            if name in self._names:
                raise self._error(place, f"there is already a tensor named {name!r}")
            self._names.add(name)

    def _shape(self, name: str, place: str) -> Shape:
        if name in self._shapes:
            return self._shapes[name]
        if name in self._labels:
            raise self._error(place, f"it reads the label {name!r}, which a request doesn't have")
        if name in self._empty:
            raise self._error(place, f"it reads {name!r}, which is empty because dense_dim is 0")
        raise self._error(place, f"it reads {name!r}, which holds keys or a buffer of the backward pass")

    def _count(self, floats: int, place: str) -> None:
        self._floats += floats
        if self._floats > MAX_FLOATS_PER_SAMPLE:
            raise self._error(
                place, f"the layers up to here hold over {MAX_FLOATS_PER_SAMPLE:,} values a sample, which is the limit"
            )

    def _unknown_tensor(self, name: str, place: str) -> InputError:
        problem = f"it reads {name!r}, which no earlier layer produces"
        if self._unread:
            problem += (
                ". Some sparse inputs have no embedding layer either, so the model probably uses an "
                "EmbeddingCollection, which graph_to_json leaves out. Pass the training script with --train-script"
            )
        return self._error(place, problem)

    def _error(self, place: str, problem: str) -> InputError:
        return InputError(f"{self._origin}, {place}: {problem}.")


def _choices(counts: Sequence[int]) -> str:
    return f"{counts[0]} or more" if isinstance(counts, range) else " or ".join(map(str, counts))
