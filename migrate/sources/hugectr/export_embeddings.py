"""Offsets, padding and pooling around each lookup."""

from functools import partial
from itertools import groupby

import numpy as np

from migrate.graph.bounds import Bounds
from migrate.graph.network import LookupBuilder, Network, Value
from migrate.options import Options
from migrate.sources.hugectr.model import Embedding, Lookup, TrainedModel
from migrate.targets import absent_key


class EmbeddingExporter:
    """No table stores the padding key, so padding looks up as zeros and vectors never need a mask."""

    def __init__(self, net: Network, model: TrainedModel, options: Options, lookups: LookupBuilder) -> None:
        self._net, self._model, self._options, self._lookups = net, model, options, lookups
        self._offsets = model.inputs.slot_offsets(options.slot_sizes)
        self._key_type = np.dtype(options.target.key_dtype).type
        self._padding = self._key_type(options.padding_key)

    def export(self, embedding: Embedding, inputs: dict[str, Value]) -> Value:
        net = self._net
        parts = [
            net.bound(self._pooled(lookup, inputs[lookup.input.name]), partial(self._bounds, lookup))
            for lookup in embedding.lookups
        ]
        shapes = [(lookup.vectors, self._width(lookup)) for lookup in embedding.lookups]
        if len({width for _, width in shapes}) > 1:
            parts = [net.reshape(part, count * width) for part, (count, width) in zip(parts, shapes, strict=True)]
            return net.reshape(net.concat(parts, axis=1), *embedding.shape[1:])
        joined = net.concat(parts, axis=1)
        if embedding.slot_order:
            return net.take(joined, embedding.slot_order, axis=1)
        fits = embedding.shape[1:] == (sum(count for count, _ in shapes), shapes[0][1])
        return joined if fits else net.reshape(joined, *embedding.shape[1:])

    def _width(self, lookup: Lookup) -> int:
        return self._model.tables[lookup.table].table.width

    def _bounds(self, lookup: Lookup) -> Bounds:
        if self._options.tables == "reference":  # Which promises not to read the whole table.
            return Bounds()
        summed = max(lookup.slot_widths) if lookup.combiner == "sum" else 1
        return Bounds.within(summed * self._model.tables[lookup.table].largest_value)

    def _pooled(self, lookup: Lookup, ids: Value) -> Value:
        net, columns, width = self._net, lookup.input.columns(lookup.slots), self._width(lookup)
        if len(columns) < lookup.input.width:
            ids = net.take(ids, columns, axis=1)
        keys = self._stored_keys(lookup, ids)
        keys.dtype = self._key_type
        vectors = self._lookups.vectors(net, keys, len(columns), lookup.table, width)
        if lookup.combiner == "concat" or len(columns) == len(lookup.slots):
            return vectors
        sums = self._slot_sums(vectors, lookup.slot_widths, width)
        if lookup.combiner == "sum":
            return sums
        present = net.cast(net.op("Not", net.op("Equal", ids, self._padding)), np.float32)
        counts = self._slot_sums(net.reshape(present, len(columns), 1), lookup.slot_widths, 1)
        return net.op("Div", sums, net.op("Max", counts, 1.0))

    def _stored_keys(self, lookup: Lookup, ids: Value) -> Value:
        net = self._net
        offsets = np.repeat([self._offsets[lookup.input.name][slot] for slot in lookup.slots], lookup.slot_widths)
        keys = net.op("Add", ids, offsets.astype(self._key_type)) if offsets.any() else ids
        if not self._options.target.writes_for_hps:
            return keys if keys is ids else net.op("Where", net.op("Equal", ids, self._padding), ids, keys)

        # No negative key is stored, so all become one absent key.
        absent = np.int32(absent_key(self._model.tables[lookup.table].keys.highest))
        unusable = net.op("Less", keys, np.int32(0))
        if keys is not ids or self._padding >= 0:
            unusable = net.op("Or", unusable, net.op("Equal", ids, self._padding))
        return net.op("Where", unusable, absent, keys)

    def _slot_sums(self, values: Value, slot_widths: list[int], width: int) -> Value:
        """[B, sum(slot_widths), width] to [B, slots, width], with one reduction for each run of equal slots."""
        net, runs = self._net, [(keys, len(list(run))) for keys, run in groupby(slot_widths)]
        sums, start = [], 0
        for keys, slots in runs:
            run = net.slice(values, start, start + keys * slots, axis=1) if len(runs) > 1 else values
            sums.append(net.sum(net.reshape(run, slots, keys, width), 2) if keys > 1 else run)
            start += keys * slots
        return net.concat(sums, axis=1)
