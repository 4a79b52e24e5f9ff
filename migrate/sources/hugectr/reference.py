"""The checkpoint's own forward pass, in float64. It shares no code with the export."""

import numpy as np

from migrate.common.arrays import Array, Tensors, row_count
from migrate.options import Options
from migrate.runners.base import predict_in_batches
from migrate.sources.base import InnerTensor
from migrate.sources.hugectr.export import onnx_name
from migrate.sources.hugectr.model import Embedding, Lookup, TrainedModel
from migrate.tables.scan import ScanningLookup

_ROWS_AT_ONCE = 256


class ReferenceRunner:
    description = "the checkpoint's forward pass in float64"

    def __init__(self, model: TrainedModel, options: Options) -> None:
        self._model, self._options = model, options
        self._tables = [ScanningLookup(stored.table) for stored in model.tables]
        self._offsets = model.inputs.slot_offsets(options.slot_sizes)

    def predict(self, inputs: Tensors) -> Tensors:
        rows = row_count(inputs)
        if rows > _ROWS_AT_ONCE and not self._model.mixes_samples:
            self.find_keys(inputs)
            return predict_in_batches(self, inputs, _ROWS_AT_ONCE)
        tensors = self.trace(inputs)
        return {name: tensors[tensor].reshape(rows, -1) for name, tensor in self._model.outputs.items()}

    def find_keys(self, inputs: Tensors) -> None:
        """Find all these keys in one pass over each table, ahead of predicting on parts of them."""
        for lookup in self._model.lookups:
            self._tables[lookup.table].find(self._keys(lookup, inputs)[0])

    def inner_tensors(self, inputs: Tensors) -> dict[str, InnerTensor]:
        places = {each.top: f"the embedding {each.top!r} ({each.type})" for each in self._model.embeddings}
        places |= {name: node.place for node, _ in self._model.steps for name in node.outputs}
        tensors = self.trace(inputs)
        return {onnx_name(name): InnerTensor(place, tensors[name]) for name, place in places.items()}

    def trace(self, inputs: Tensors) -> Tensors:
        """Every tensor of the network."""
        model = self._model
        tensors = {embedding.top: self._embed(embedding, inputs) for embedding in model.embeddings}
        if model.inputs.dense_width:
            dense = inputs[model.inputs.dense_name].astype(np.float64)
            tensors[model.inputs.dense_name] = np.log1p(dense) if self._options.dense_log1p else dense
        with np.errstate(all="ignore"):
            for node, weights in model.steps:
                doubles = [weight.astype(np.float64) for weight in weights]
                results = node.layer.forward([tensors[name] for name in node.inputs], doubles)
                tensors.update(zip(node.outputs, results, strict=True))
        return tensors

    def close(self) -> None:
        pass

    def _embed(self, embedding: Embedding, inputs: Tensors) -> Array:
        slots = [slot for lookup in embedding.lookups for slot in self._pooled_slots(lookup, inputs)]
        ordered = [slots[position] for position in embedding.slot_order] if embedding.slot_order else slots
        joined: Array = np.concatenate(ordered, axis=1)
        return joined.reshape(-1, *embedding.shape[1:])

    def _pooled_slots(self, lookup: Lookup, inputs: Tensors) -> list[Array]:
        keys, present = self._keys(lookup, inputs)
        vectors = self._tables[lookup.table].lookup(keys).astype(np.float64) * present[..., None]
        if lookup.combiner == "concat":
            return [vectors.reshape(len(keys), -1)]
        cuts = np.cumsum(lookup.slot_widths)[:-1]
        sums = [slot.sum(axis=1) for slot in np.split(vectors, cuts, axis=1)]
        if lookup.combiner == "sum":
            return sums
        counts = [slot.sum(axis=1, keepdims=True) for slot in np.split(present, cuts, axis=1)]
        return [total / np.maximum(count, 1) for total, count in zip(sums, counts, strict=True)]

    def _keys(self, lookup: Lookup, inputs: Tensors) -> tuple[Array, Array]:
        sparse = lookup.input
        ids = inputs[sparse.name].astype(np.int64)
        keys = ids + np.repeat(np.array(self._offsets[sparse.name], np.int64), sparse.nnz_per_slot)
        columns = sparse.columns(lookup.slots)
        return keys[:, columns], ids[:, columns] != self._options.padding_key
