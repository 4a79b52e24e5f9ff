"""A column's known values and their ids, as sorted arrays that can be memory-mapped.

Numbers make one pair of arrays. Strings make a pair for each width, so that one long string doesn't widen them all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from migrate.sources.old_repository.standalone.old_protocol import Array

UNSEEN = -1
# NumPy ignores a string's trailing zero bytes, so a key ends with this.
TEXT_END = b"\x01"
_WIDTHS = 12 << np.arange(40)


def text_keys(texts: Sequence[bytes]) -> Iterator[tuple[Array, Array]]:
    """For each width, the positions of the strings that need it, and their keys."""
    keys = np.array([text + TEXT_END for text in texts], object)
    widths = _WIDTHS[np.searchsorted(_WIDTHS, np.fromiter(map(len, keys), np.int64, len(keys)))]
    for width in np.unique(widths).tolist():
        positions = np.flatnonzero(widths == width)
        yield positions, keys[positions].astype(f"S{width}")


def find(values: Array, keys: Sequence[Array], ids: Sequence[Array]) -> Array:
    """Each value's id, or UNSEEN, which a null gets too."""
    if values.dtype.kind != "O":
        return _find_numbers(values, keys[0], ids[0]) if keys else np.full(len(values), UNSEEN, np.int64)
    found = np.full(len(values), UNSEEN, np.int64)
    present = np.flatnonzero([text is not None for text in values.tolist()])
    for positions, wanted in text_keys(values[present].tolist()):
        for own_keys, own_ids in zip(keys, ids):
            if own_keys.dtype == wanted.dtype:
                found[present[positions]] = _search(wanted, own_keys, own_ids)
    return found


def _find_numbers(values: Array, keys: Array, ids: Array) -> Array:
    # With another type than the keys', searchsorted would convert all of them.
    wanted = values.astype(keys.dtype, copy=False)
    found = _search(wanted, keys, ids)
    if keys.dtype.kind != "f" and keys.dtype != values.dtype:
        found[(wanted.astype(values.dtype) != values) | ((wanted < 0) != (values < 0))] = UNSEEN
    elif keys.dtype != values.dtype:
        # pandas and cuDF widen the keys, so a value that only rounds to one doesn't match it.
        found[wanted.astype(np.float64) != values] = UNSEEN
    return found


def _search(wanted: Array, keys: Array, ids: Array) -> Array:
    places = keys.searchsorted(wanted)
    found: Array = ids.take(places, mode="clip").astype(np.int64)
    found[keys.take(places, mode="clip") != wanted] = UNSEEN
    return found
