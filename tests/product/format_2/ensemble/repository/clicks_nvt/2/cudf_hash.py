"""cuDF's Series.hash_values, which NVTabular's hashing operators used on a GPU."""

from __future__ import annotations

import numpy as np

from old_protocol import Array, RequestError
from step_protocol import TEXT, nulls, spans

_U = np.uint32


def cudf_hash(values: Array, dtype: str) -> Array:
    """As uint32. `dtype` is the column's type in training, since the hash is of a value's bytes."""
    missing = nulls(values)
    if dtype == TEXT:
        texts = [text or b"" for text in values.tolist()]
        data, lengths = b"".join(texts), np.array([len(text) for text in texts], np.int64)
    else:
        # Adding zero turns -0.0 into 0.0.
        present = np.where(missing, 0, values) + 0 if values.dtype.kind == "f" else values
        typed = present.astype(np.dtype(dtype).newbyteorder("<"))
        if typed.dtype.kind != "f" and (typed != present).any():
            raise RequestError(f"{present[typed != present][0]} doesn't fit {dtype}, the hashed column's type.")
        data, lengths = typed.tobytes(), np.full(len(values), typed.itemsize, np.int64)
    hashes = _murmur3(np.frombuffer(data, np.uint8), lengths)
    hashes[missing] = 0xFFFFFFFF
    return hashes + _U(0x9E3779B9)


def _murmur3(data: Array, lengths: Array) -> Array:
    """MurmurHash3_x86_32, with seed 0, of each run of bytes."""
    word_counts = lengths // 4 + 1
    firsts = word_counts.cumsum() - word_counts
    padded = np.zeros(4 * word_counts.sum(), np.uint8)
    padded[spans(4 * firsts, lengths)] = data
    words = _rotated(padded.view("<u4") * _U(0xCC9E2D51), 15) * _U(0x1B873593)
    hashes: Array = np.zeros(len(lengths), _U)
    active = np.arange(len(lengths))
    for block in range(lengths.max(initial=0) // 4):
        active = active[word_counts[active] > block + 1]
        hashes[active] = _rotated(hashes[active] ^ words[firsts[active] + block], 13) * _U(5) + _U(0xE6546B64)
    hashes ^= words[firsts + word_counts - 1] ^ lengths.astype(_U)
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        hashes = (hashes ^ (hashes >> _U(shift))) * _U(factor)
    return hashes


def _rotated(words: Array, bits: int) -> Array:
    return (words << _U(bits)) | (words >> _U(32 - bits))
