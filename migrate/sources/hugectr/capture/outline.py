"""A graph reduced to what decides its numbers, free of spelling, tensor names and release."""

from dataclasses import dataclass, field
from typing import Any

from migrate.sources.hugectr.data_layer import DataEntry
from migrate.sources.hugectr.embedding_layers import COLLECTION, EMBEDDING_TYPES, CollectionEntry, EmbeddingEntry
from migrate.sources.hugectr.layers import LAYERS, Layer
from migrate.sources.hugectr.layers.activations import Identity
from migrate.sources.hugectr.layers.base import Facts
from migrate.sources.hugectr.layers.losses import Loss
from migrate.sources.hugectr.layers.rearranging import Slice
from migrate.sources.hugectr.wiring import UNDECLARED_LABELS


@dataclass(frozen=True)
class Tensor:
    source: tuple[Any, ...]
    name: str = field(compare=False)


@dataclass(frozen=True)
class OutlineLayer:
    type: str
    top: str
    bottoms: list[Tensor]
    facts: Facts


class Outline:
    """Raises LayerError, LookupError, TypeError, ValueError or AttributeError for a graph of the wrong form."""

    def __init__(self, graph: dict[str, Any]) -> None:
        data, *entries = graph["layers"]
        self.layers: list[OutlineLayer] = []
        self.collections: list[Facts] = []
        self.fan_outs: dict[Tensor, int] = {}
        self.fanned_out_by_hand: set[Tensor] = set()
        self._tensors: dict[str, Tensor] = {}
        split = next(filter(_splits_labels, entries), None)
        self.data = self._data(DataEntry.model_validate(data), Slice.model_validate(split) if split else None)
        if key_type := graph.get("solver", {}).get("input_key_type"):
            self.data["input_key_type"] = key_type
        for entry in entries:
            if entry["type"] == COLLECTION:
                self.collections.append(self._collection(CollectionEntry.model_validate(entry)))
            elif entry["type"] in EMBEDDING_TYPES:
                self._add_embedding(entry["type"], EmbeddingEntry.model_validate(entry))
            elif entry is not split:
                self._add_dense(LAYERS.get(entry["type"], Layer).model_validate(entry))

    def _tensor(self, name: str) -> Tensor:
        # A saved graph reads a collection's outputs without declaring them, so those go by name.
        return self._tensors.get(name) or Tensor(("undeclared", name), name)

    def _name(self, names: tuple[str, ...], *source: Any) -> None:
        self._tensors |= {name: Tensor((*source, index), name) for index, name in enumerate(names)}

    def _data(self, data: DataEntry, split: Slice | None) -> Facts:
        widths = [end - start for start, end in split.ranges] if split else data.label.label_dim
        labels = dict(sorted(zip(split.top if split else data.label.top, widths, strict=True)))
        self._name(tuple(labels), "label")
        self._name((data.dense.top,), "dense")
        self._name(tuple(sparse.top for sparse in data.sparse), "sparse")

        facts: Facts = {"label_dim": list(labels.values()), "dense_dim": data.dense.dense_dim}
        facts["number of sparse inputs"] = len(data.sparse)
        for index, sparse in enumerate(data.sparse):
            facts[f"sparse[{index}].slot_num"] = sparse.slot_num
            if nnz := sparse.nnz_per_slot:
                facts[f"sparse[{index}].nnz_per_slot"] = nnz[0] if len(set(nnz)) == 1 else nnz
        if data.format or data.slot_size_array:
            facts["slot_size_array"] = data.slot_size_array if data.format in (None, "Parquet") else ()
        if data.dense_log1p is not None:
            facts["dense_log1p"] = data.dense_log1p
        return facts

    def _collection(self, entry: CollectionEntry) -> Facts:
        names = [table.name for table in entry.tables]
        return {
            "vector sizes": [table.embedding_vec_size for table in entry.tables],
            "column_shards": [table.column_shards for table in entry.tables],
            "lookup inputs": [self._tensor(lookup.bottom[0]) for lookup in entry.lookups],
            "lookup tables": [names.index(lookup.table) for lookup in entry.lookups],
            "combiners": [lookup.combiner for lookup in entry.lookups],
            "outputs": entry.top or tuple(name for lookup in entry.lookups for name in lookup.top or ()),
        }

    def _add_embedding(self, kind: str, entry: EmbeddingEntry) -> None:
        facts = dict(entry.sparse_embedding_hparam)
        if kind != "LocalizedSlotSparseEmbeddingOneHot" or not facts["slot_size_array"]:
            del facts["slot_size_array"]
        self._add(kind, entry.bottom, entry.top, facts)

    def _add_dense(self, layer: Layer) -> None:
        if isinstance(layer, Identity) or (isinstance(layer, Slice) and self._take_fan_out(layer)):
            self._tensors |= dict.fromkeys(layer.top, self._tensor(layer.bottom[0]))
            return
        present_name = next((name for name, kind in LAYERS.items() if kind is type(layer)), layer.type)
        self._add(present_name, layer.bottom if isinstance(layer, Loss) else layer.data_bottoms, layer.top, layer.facts)

    def _add(self, kind: str, bottoms: tuple[str, ...], tops: tuple[str, ...], facts: Facts) -> None:
        self.layers.append(OutlineLayer(kind, tops[0], list(map(self._tensor, bottoms)), facts))
        self._name(tops, "layer", len(self.layers))

    def _take_fan_out(self, layer: Slice) -> bool:
        """Note a Slice that hands the same leading columns to several readers."""
        bottom = self._tensor(layer.bottom[0])
        width = self.fan_outs.get(bottom, layer.ranges[0][1])
        if len(layer.ranges) < 2 or set(layer.ranges) != {(0, width)}:
            return False
        self.fan_outs[bottom] = width
        if layer.top != tuple(f"{layer.bottom[0]}_slice{index}" for index in range(len(layer.ranges))):
            self.fanned_out_by_hand.add(bottom)
        return True


def _splits_labels(entry: dict[str, Any]) -> bool:
    return entry["type"] == "Slice" and entry["bottom"] in (UNDECLARED_LABELS, [UNDECLARED_LABELS])
