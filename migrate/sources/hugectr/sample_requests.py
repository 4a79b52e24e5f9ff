"""Requests that exercise a model: stored keys, unknown keys and padding."""

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.options import Options
from migrate.sources.hugectr.model import Lookup, TrainedModel, slot_end
from migrate.tables.scan import sample_keys

_POOL_KEYS = 16_384
_UNKNOWN_SHARE = 0.06
_PADDING_SHARE = 0.12


def sample_requests(model: TrainedModel, options: Options, rows: int, seed: int = 0) -> Tensors:
    rng = np.random.default_rng(seed)
    requests = {}
    if model.inputs.dense_width:
        shape = (rows, model.inputs.dense_width)
        counts = np.floor(np.expm1(rng.exponential(2.0, shape).clip(max=16)))
        requests[model.inputs.dense_name] = (counts if options.dense_log1p else rng.exponential(1.5, shape)).astype(
            "f4"
        )

    pools = [sample_keys(stored.table, stored.keys.rows, _POOL_KEYS, rng) for stored in model.tables]
    offsets = model.inputs.slot_offsets(options.slot_sizes)
    for sparse in model.inputs.sparse:
        ids = np.zeros((rows, sparse.width), np.int64)
        lookups = [lookup for lookup in model.lookups if lookup.input == sparse]
        for turn, lookup in enumerate(lookups):
            # Where several tables read one slot, they share the rows among them.
            shared = any(set(lookup.slots) & set(earlier.slots) for earlier in lookups[:turn])
            own_rows = slice(turn, None, len(lookups)) if shared else slice(None)
            _fill(ids[own_rows], lookup, pools[lookup.table], offsets[sparse.name], model, options, rng)
        requests[sparse.name] = _with_unknowns_and_padding(ids, options, rng)
    return requests


def _fill(
    ids: Array,
    lookup: Lookup,
    pool: Array,
    offsets: tuple[int, ...],
    model: TrainedModel,
    options: Options,
    rng: np.random.Generator,
) -> None:
    if not len(pool):
        return
    spans = model.tables[lookup.table].keys.slots
    starts = np.cumsum([0, *lookup.input.nnz_per_slot])
    for slot in lookup.slots:
        own = pool
        if slot in spans:
            own = np.append(pool[(pool >= spans[slot].lowest) & (pool <= spans[slot].highest)], spans[slot][:2])
        elif end := slot_end(options.slot_sizes, offsets[slot]):
            inside = pool[(pool >= offsets[slot]) & (pool < end)]
            own = inside if len(inside) else np.array([offsets[slot]])
        block = ids[:, starts[slot] : starts[slot + 1]]
        block[:] = rng.choice(own, block.shape) - offsets[slot]


def _with_unknowns_and_padding(ids: Array, options: Options, rng: np.random.Generator) -> Array:
    # Equal to a stored key in their low 32 bits, int64 strangers expose any truncation.
    strangers = (
        ids ^ (1 << 45) if options.target.key_dtype == "int64" else rng.integers(2**30, 2**30 + 2**20, ids.shape)
    )
    draw = rng.random(ids.shape)
    draw[0] = 1
    draw[2:3] = 0
    ids = np.where(draw < _PADDING_SHARE + _UNKNOWN_SHARE, strangers, ids)
    return np.where(draw < _PADDING_SHARE, options.padding_key, ids).astype(options.target.key_dtype)
