"""How each slot's keys in real data meet the tables, which is where wrong offsets show."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.common.notes import action
from migrate.common.reports import Block, Grid, Verbose
from migrate.common.schema import Schema
from migrate.common.text import counted, listing
from migrate.repository.manifest import Manifest, SlotRecord
from migrate.tables.store import TableStore

_MOST = 0.5
_SOME = 0.01
_REMEMBERED_KEYS = 50_000

Sign = Literal["oversized", "foreign", "unknown", "shared"]
_SIGNS: dict[Sign, str] = {
    "oversized": f"over {_SOME:.0%} of the ids lie outside the slot's size",
    "foreign": "most keys lie outside the range that the slot trained",
    "unknown": "most keys are unknown",
    "shared": "most keys are also an earlier slot's, which is right only for a shared vocabulary",
}


class SlotScore(Schema):
    slot: int
    input: str
    column: str
    keys: int
    found: float | None
    """The share of its keys that are in the table. None where the data has no keys for it."""
    suspicion: str | None
    sign: Sign | None = None
    """Which kind of suspicion it is."""


def slot_blocks(slots: Sequence[SlotScore]) -> Iterator[Block]:
    """Each sign of wrong offsets is told once, for all the slots that show it."""
    if all(slot.found == 1 and not slot.suspicion for slot in slots):
        yield f"The table has every key of all {counted(len(slots), 'slot')}."
        return
    findings = [
        f"In {len(own)} of {counted(len(slots), 'slot')}, {meaning}: {listing(map(_label, own))}."
        for sign, meaning in _SIGNS.items()
        if (own := [slot for slot in slots if slot.sign == sign])
    ]
    if findings:
        yield action(
            f"Check the slot offsets. {' '.join(findings)} If training's reader had a slot_size_array, convert with "
            "exactly that as --slot-sizes: sizes, not offsets, in the order of the Parquet columns."
        )
    summary = []
    if short := [slot for slot in slots if slot.found is not None and slot.found < 1]:
        worst = min(short, key=lambda slot: slot.found or 0)
        summary.append(
            f"The table lacks some keys of {counted(len(short), 'slot')}. It has the fewest of slot {_label(worst)}: "
            f"{worst.found:.1%}."
        )
    elif findings:
        summary.append("The table has every key, but a key with the wrong offset finds another slot's row.")
    if unseen := [_label(slot) for slot in slots if slot.found is None]:
        summary.append(f"No key was looked up for slot {listing(unseen)}.")
    yield " ".join([*summary, "--verbose gives each slot's figures."])
    rows = [(s.slot, s.column, "-" if s.found is None else f"{s.found:.1%}", s.suspicion or "") for s in slots]
    yield Verbose(Grid(("slot", "column", "keys found", ""), rows))


def _label(slot: SlotScore) -> str:
    return f"{slot.slot} ({slot.column})"


class SlotAudit:
    """A missing offset often still finds a key, another slot's, so the share found can't be the only sign."""

    def __init__(self, store: TableStore) -> None:
        self._manifest = manifest = store.version.manifest
        self._tables = [store.open(number) for number in range(len(manifest.tables))]
        count = len(manifest.slots)
        self._keys, self._found, self._oversized, self._foreign = np.zeros((4, count), np.int64)
        self._seen: list[Array] = [np.empty(0, np.int64)] * count
        self._sizes = _effective_sizes(manifest.options.slot_sizes or (), count)

    def add(self, inputs: Tensors) -> None:
        by_table: dict[int, dict[int, Array]] = {}
        for number, slot in enumerate(self._manifest.slots):
            ids = _ids(slot, inputs, self._manifest)
            keys = ids + slot.offset
            self._keys[number] += len(keys)
            if size := self._sizes[number]:
                self._oversized[number] += _outside(ids, 0, size - 1)
            if slot.trained_keys:
                self._foreign[number] += _outside(keys, *slot.trained_keys)
            if len(self._seen[number]) < _REMEMBERED_KEYS:
                self._seen[number] = np.concatenate([self._seen[number], keys])
            if slot.tables:
                by_table.setdefault(slot.tables[0], {})[number] = keys
        for table, slots in by_table.items():
            held = self._tables[table].holds(np.concatenate(list(slots.values())))
            cuts = np.cumsum([len(keys) for keys in slots.values()])[:-1]
            self._found[list(slots)] += [own.sum() for own in np.split(held, cuts)]

    def scores(self, columns: Sequence[str]) -> tuple[SlotScore, ...]:
        scores = []
        for number, (slot, column, keys) in enumerate(zip(self._manifest.slots, columns, self._keys, strict=True)):
            found = float(self._found[number] / keys) if keys and slot.tables else None
            sign, suspicion = (None, None) if found is None else self._suspicion(number)
            scores.append(
                SlotScore(
                    slot=number,
                    input=slot.input,
                    column=column,
                    keys=int(keys),
                    found=found,
                    suspicion=suspicion,
                    sign=sign,
                )
            )
        return tuple(scores)

    def _suspicion(self, number: int) -> tuple[Sign, str] | tuple[None, None]:
        slots, keys = self._manifest.slots, self._keys[number]
        if (oversized := self._oversized[number] / keys) > _SOME:
            return "oversized", f"{oversized:.0%} of its ids lie outside its slot size, {self._sizes[number]:,}"
        if (foreign := self._foreign[number] / keys) > _MOST:
            return "foreign", f"{foreign:.0%} of its keys lie outside the range that this slot trained"
        if self._found[number] / keys < _MOST:
            return "unknown", "most of its keys are unknown"
        if self._manifest.options.slot_sizes or slots[number].trained_keys:
            return None, None
        earlier = [self._seen[other] for other in range(number) if slots[other].tables == slots[number].tables]
        if earlier and (shared := np.isin(self._seen[number], np.concatenate(earlier)).mean()) > _MOST:
            return (
                "shared",
                f"{shared:.0%} of its keys are also an earlier slot's, which is right only for a shared vocabulary",
            )
        return None, None


def misplaced_keys(manifest: Manifest, inputs: Tensors) -> list[str]:
    """A warning that needs no table: most of a slot's keys can't be its own."""
    sizes, suspects = _effective_sizes(manifest.options.slot_sizes or (), len(manifest.slots)), []
    for number, (slot, size) in enumerate(zip(manifest.slots, sizes, strict=True)):
        ids = _ids(slot, inputs, manifest)
        bounds = (0, size - 1) if size else slot.trained_keys if not slot.offset else None
        if bounds and len(ids) and _outside(ids, *bounds) > _MOST * len(ids):
            suspects.append(number)
    if 2 * len(suspects) < len(manifest.slots) or not suspects:
        return []
    remedy = (
        "This model adds the offsets itself, so send per-slot ids."
        if manifest.options.slot_sizes
        else "If they are per-slot ids, convert with --slot-sizes."
    )
    return [
        action(
            f"Most keys of slot {listing(suspects)} lie outside the slot's range, so these scores may be wrong. "
            f"{remedy}"
        )
    ]


def _ids(slot: SlotRecord, inputs: Tensors, manifest: Manifest) -> Array:
    ids = slot.ids(inputs)
    present: Array = ids[ids != manifest.options.padding_key]
    return present


def _outside(values: Array, lowest: int, highest: int) -> int:
    return int(((values < lowest) | (values > highest)).sum())


def _effective_sizes(sizes: Sequence[int], count: int) -> list[int]:
    """A slot of size 0 shares the range of the next. 0 means unknown."""
    effective = [*sizes, *[0] * count][:count]
    for number in reversed(range(count - 1)):
        effective[number] = effective[number] or effective[number + 1]
    return effective
