"""Rows for a converted model, made of keys that its tables hold."""

from typing import Literal

import numpy as np

from migrate.common.arrays import Array, Tensors, join_rows, row_count
from migrate.repository.manifest import SlotRecord
from migrate.repository.versions import PROBE_FILE, Version
from migrate.sources.hugectr.model import slot_end
from migrate.tables.scan import rows_with_keys, sample_keys
from migrate.tables.table import open_folder
from migrate.verification.probe import read_probe

Distribution = Literal["uniform", "power-law"]

EXPONENT = 1.05
_SAMPLED_KEYS = 1 << 17
_FEW_KEYS = 64


class StoredKeys:
    """Every slot is full, so a multi-hot model gets the most work that a row can give it."""

    def __init__(self, version: Version, distribution: Distribution, rng: np.random.Generator) -> None:
        self._manifest, self._rng = version.manifest, rng
        self._probe = join_rows([batch.inputs for batch in read_probe(version.folder / PROBE_FILE)])
        self._ids = [rng.permutation(keys) for keys in _ids_by_slot(version, rng)]
        ranks = np.arange(1, max(map(len, self._ids), default=0) + 1)
        self._weights = np.cumsum(ranks**-EXPONENT if distribution == "power-law" else np.ones(len(ranks)))

    def rows(self, count: int) -> Tensors:
        picks = self._rng.integers(0, row_count(self._probe), count)
        tensors = {name: array[picks] for name, array in self._probe.items()}
        for slot, ids in zip(self._manifest.slots, self._ids, strict=True):
            weights = self._weights[: len(ids)]
            ranks = np.searchsorted(weights, self._rng.random((count, slot.width)) * weights[-1])
            tensors[slot.input][:, slot.start : slot.start + slot.width] = ids[ranks]
        return tensors


def _ids_by_slot(version: Version, rng: np.random.Generator) -> list[Array]:
    """What a request would carry for a sample of each slot's keys."""
    manifest = version.manifest
    spans = [_span(slot, manifest.options.slot_sizes) for slot in manifest.slots]
    found: list[list[Array]] = [[np.empty(0, np.int64)] for _ in manifest.slots]
    for number, record in enumerate(manifest.tables):
        table = open_folder(version.folder / record.folder, record.width, manifest.options.row_format)
        keys = sample_keys(table, table.records, _SAMPLED_KEYS, rng)
        readers = [at for at, slot in enumerate(manifest.slots) if number in slot.tables]
        # A sample of a large table misses the slots that have only a few keys.
        missed = [span for at in readers if (span := spans[at]) and len(_within(keys, span)) < _FEW_KEYS]
        if missed and table.records > _SAMPLED_KEYS:
            candidates = [low + np.arange(min(high - low + 1, _SAMPLED_KEYS)) for low, high in missed]
            keys = np.append(keys, rows_with_keys(table, np.unique(np.concatenate(candidates)))[0])
        for at in readers:
            found[at].append(_within(keys, spans[at]))
    ids = [np.unique(np.concatenate(keys)) - slot.offset for slot, keys in zip(manifest.slots, found, strict=True)]
    return [own if len(own) else np.zeros(1, np.int64) for own in ids]


def _span(slot: SlotRecord, slot_sizes: tuple[int, ...] | None) -> tuple[int, int] | None:
    """The lowest and highest stored key that the slot can have, where that is known."""
    if slot.trained_keys:
        return slot.trained_keys
    end = slot_end(slot_sizes, slot.offset)
    return (slot.offset, end - 1) if end else None


def _within(keys: Array, span: tuple[int, int] | None) -> Array:
    return keys[(keys >= span[0]) & (keys <= span[1])] if span else keys
