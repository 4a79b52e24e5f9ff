"""Requests that the original model answers, with keys from all over its tables."""

from collections.abc import Iterator

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.errors import InputError
from migrate.sources.base import Reference
from migrate.sources.onnx.export import Export
from migrate.sources.onnx.key_ranges import KeyProbe, KeyRange, key_ranges
from migrate.sources.onnx.request_layout import RequestLayout

_ODD_SHARE = 0.1
_TRIES = 12


class Sampler:
    def __init__(self, export: Export, layout: RequestLayout, reference: Reference) -> None:
        self.failure = ""
        """Why the last request that couldn't be made couldn't."""
        self._export, self._layout, self._reference = export, layout, reference
        self._probe = KeyProbe(export, layout)
        self._ranges = key_ranges(self._probe, layout)

    def request(self, rows: int, free: int, seed: int) -> Tensors | None:
        """The first try has negative keys, zeros and empty bags. Later ones have none, and ever smaller keys."""
        rng = np.random.default_rng(seed)
        for tameness in range(_TRIES):
            skeleton = self._layout.skeleton(rows, free, rng, shortest_bag=min(tameness, 1))
            request = dict(skeleton.bounds)
            for spec in self._layout.inputs:
                if (columns := skeleton.columns.get(spec.name)) is not None:
                    request[spec.name] = values = _plain_values(columns.shape, spec.dtype, tameness, rng)
                    for column, found in self._ranges.get(spec.name, {}).items():
                        own = columns == column
                        values[own] = _keys(found, int(own.sum()), tameness, rng)
            request = {spec.name: request[spec.name] for spec in self._layout.inputs}
            if self._probe.keys_within_tables(request) is None:
                self.failure = "no sampled keys lay within its tables"
            elif self.is_answered(request):
                return request
        return None

    def is_answered(self, request: Tensors) -> bool:
        try:
            answers = self._reference.predict(request)
        except InputError as error:
            self.failure = str(error)
            return False
        if broken := [name for name, array in answers.items() if not np.isfinite(array).all()]:
            self.failure = f"its output {broken[0]!r} was NaN or infinity"
            if np.isneginf(answers[broken[0]]).any():
                self.failure += ", which is never served. If it masks scores with -inf, export it with -1e9 instead"
        return not broken


def unreached_tables(export: Export, requests: list[Tensors]) -> Iterator[str]:
    """The moved tables of which these requests read too few rows to tell one from another."""
    traced = [export.trace_keys(request) for request in requests]
    for table in export.tables:
        if table.rows:
            keys = np.concatenate([each[read.keys].ravel() for each in traced for read in table.lookups])
            found = np.unique(table.rows.find(keys))
            if np.count_nonzero(found >= 0) < min(2, table.rows.table.records, -(-keys.size // 8)):
                yield table.name


def _plain_values(shape: tuple[int, ...], dtype: str, tameness: int, rng: np.random.Generator) -> Array:
    """For weights, masks, counts and dense features."""
    if np.dtype(dtype).kind == "f":
        return rng.uniform(0.5 if tameness else 0, 1, shape).astype(dtype)
    return np.ones(shape, dtype) if tameness else rng.choice([0, 1, 1, 2], shape).astype(dtype)


def _keys(found: KeyRange, count: int, tameness: int, rng: np.random.Generator) -> Array:
    shrink, draw = 2 * max(0, tameness - 1), rng.random(count)
    usual = found.usual >> shrink
    if found.is_fraction:
        return rng.uniform(0, max(usual, 1) if usual or not shrink else 2.0**-shrink, count)
    keys = rng.integers(min(tameness, 1, usual), usual + 1, count)
    if found.highest > found.usual and not shrink:
        keys = np.where(
            draw > 0.5,
            rng.integers(0, found.highest + 1, count) >> rng.integers(0, found.highest.bit_length(), count),
            keys,
        )
    if not tameness:
        keys = np.where(draw < _ODD_SHARE / 2, 0, keys)
        keys = np.where(
            (draw < _ODD_SHARE * 1.5) & (draw > _ODD_SHARE / 2) & found.takes_negatives, -np.maximum(keys, 1), keys
        )
    keys[:1] = usual
    if found.stored is not None:
        unknown = (rng.random(count) < _ODD_SHARE) & (np.arange(count) > 0)
        keys = np.where(unknown, keys, rng.choice(found.stored, count))
    return keys
