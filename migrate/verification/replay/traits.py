"""What the differing rows of a replay have in common, and the others lack."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from math import log
from typing import Any

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.repository.manifest import SlotRecord
from migrate.runners.base import Runner, predict_in_batches
from migrate.tables.store import TableStore
from migrate.verification.replay.report import Trait
from migrate.verification.replay.tally import RowSample, Tally

_LEAST_SHARE = 0.2
_LEAST_SURPRISE = 10
"""Chance alone gives a trait less than once in e to this power."""
_MOST_TRAITS = 8
_RETRIED_ROWS = 100
_NOISE = 2e-6
"""Of float32 sums, and of predictions that were printed with six digits."""


class TraitSearch:
    def __init__(self, store: TableStore) -> None:
        self._manifest, self._table = store.version.manifest, cache(store.open)
        self._slots = self._manifest.slots

    def unknown(self, sample: RowSample) -> Array:
        """[rows, slots]: whether the slot has a key that its table lacks."""
        unknown = np.zeros((len(sample), len(self._slots)), bool)
        for table in {slot.tables[0] for slot in self._slots if slot.tables} if len(sample) else ():
            slots = {number: slot for number, slot in enumerate(self._slots) if slot.tables[:1] == (table,)}
            # In one call, since each may read through all of a large table's keys.
            keys = [slot.ids(sample.inputs) + slot.offset for slot in slots.values()]
            held = self._table(table).holds(np.hstack(keys).ravel()).reshape(len(sample), -1)
            parts = np.split(held, np.cumsum([slot.width for slot in slots.values()])[:-1], axis=1)
            for (number, slot), part in zip(slots.items(), parts, strict=True):
                unknown[:, number] = (self._present(slot, sample.inputs) & ~part).any(axis=1)
        return unknown

    def traits(self, tally: Tally, runner: Runner) -> tuple[Trait, ...]:
        """The most telling first."""
        if not len(tally.differing):
            return ()
        found = []
        for differing, matching, fields in self._candidates(tally.differing, tally.matching):
            if (surprise := _surprise(differing, matching)) >= _LEAST_SURPRISE:
                share = matching.mean() if len(matching) else None
                found.append((surprise, Trait(differing=differing.mean(), matching=share, **fields)))
        found.sort(key=lambda each: -each[0])
        return (*self._cache_misses(tally, runner), *(trait for _, trait in found))[:_MOST_TRAITS]

    def _candidates(self, differing: RowSample, matching: RowSample) -> Iterator[tuple[Array, Array, dict[str, Any]]]:
        """Which of the differing rows have a trait, which of the matching ones do, and what it is."""
        ours, others = self.unknown(differing), self.unknown(matching)
        yield ours.any(axis=1), others.any(axis=1), {"kind": "unknown_key", "text": "an unknown key in any slot"}
        for number in range(len(self._slots)):
            text = f"an unknown key in slot {number}"
            yield ours[:, number], others[:, number], {"kind": "unknown_key", "text": text, "slot": number}
        if not len(matching):
            return
        for slot, place, own, other in self._key_columns(differing.inputs, matching.inputs):
            if slot is not None:
                empty = [(ids == self._manifest.options.padding_key).all(axis=1) for ids in (own, other)]
                yield empty[0], empty[1], {"kind": "empty_slot", "text": f"no key in {place}", "slot": slot}
            for key, _ in Counter(key for row in own.tolist() for key in set(row)).most_common(4):
                if slot is None or key != self._manifest.options.padding_key:
                    fields = {"kind": "key", "text": f"the key {key} in {place}", "slot": slot, "key": key}
                    yield (own == key).any(axis=1), (other == key).any(axis=1), fields

    def _key_columns(self, differing: Tensors, matching: Tensors) -> Iterator[tuple[int | None, str, Array, Array]]:
        """By slot, or by input for an ONNX model, which has no slots."""
        for number, slot in enumerate(self._slots):
            yield number, f"slot {number}", slot.ids(differing), slot.ids(matching)
        for spec in () if self._slots else self._manifest.inputs:
            if spec.holds_keys and spec.name in differing:
                own, other = (inputs[spec.name].reshape(-1, spec.width) for inputs in (differing, matching))
                yield None, repr(spec.name), own, other

    def _cache_misses(self, tally: Tally, runner: Runner) -> Iterator[Trait]:
        """Rows are scored again with one key at a time made unknown. HPS answered so for a key outside its cache."""
        manifest, sample = self._manifest, tally.differing
        if manifest.mixes_samples or not self._slots:
            return
        rows = min(len(sample), _RETRIED_ROWS)
        facts = {name: array[:rows] for name, array in sample.facts.items()}
        # Among many keys, one would come within the tolerance by chance.
        limit = np.minimum(tally.tolerance, _NOISE + facts["errors"] / 1000)
        explained = np.zeros((rows, len(self._slots)), bool)
        unknown_key = cache(self._unknown_key)
        for number, slot in enumerate(self._slots):
            row, column = np.nonzero(self._present(slot, sample.inputs)[:rows])
            if not (len(row) and slot.tables):
                continue
            inputs = {name: array[row] for name, array in sample.inputs.items()}
            inputs[slot.input][np.arange(len(row)), slot.start + column] = unknown_key(slot.tables) - slot.offset
            for name, answers in predict_in_batches(runner, inputs, manifest.batch_rows).items():
                distances = np.abs(answers.reshape(len(row), -1) - facts["expected"][row, None]).min(axis=1)
                explained[row[(distances <= limit[row]) & (facts["outputs"][row] == name)], number] = True
        if (share := explained.any(axis=1).mean()) >= _LEAST_SHARE:
            counts = explained.sum(axis=0)
            alone = int(counts.argmax()) if counts.max() == explained.any(axis=1).sum() > 2 else None
            which = "one stored key" if alone is None else f"a stored key of slot {alone}"
            text = f"a cache miss: they match if {which} is taken as unknown"
            yield Trait(kind="cache_miss", text=text, slot=alone, differing=share, matching=None)

    def _unknown_key(self, tables: tuple[int, ...]) -> int:
        """One that fits INT32, as Merlin's plugin needs."""
        keys = 2**31 - 2 - 1009 * np.arange(1024)
        return int(keys[np.any([self._table(table).holds(keys) for table in tables], axis=0).argmin()])

    def _present(self, slot: SlotRecord, inputs: Tensors) -> Array:
        present: Array = slot.ids(inputs) != self._manifest.options.padding_key
        return present


def _surprise(differing: Array, matching: Array) -> float:
    """Chernoff's bound on so many differing rows having a trait, if they were like the matching ones."""
    share, usual = float(differing.mean()), (matching.sum() + 1) / (len(matching) + 2)
    if share < max(_LEAST_SHARE, 1.5 * usual):
        return 0
    rest = (1 - share) * log((1 - share) / (1 - usual)) if share < 1 else 0
    return len(differing) * (share * log(share / usual) + rest)
