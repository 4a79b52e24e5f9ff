"""How a table's rows are stored: the same bytes in a file, in memory and in Redis."""

from typing import Literal

import numpy as np

from migrate.common.arrays import Array

Rows = Literal["fp32", "fp16", "int8"]

_LEVELS = 255
_SPARE_BITS = np.uint32(0xFF)
_FEW_COLUMNS = 32


class RowFormat:
    """float32, as HugeCTR writes it. The other formats say what they do differently."""

    name: Rows = "fp32"
    file = "emb_vector"
    """Each format has its own, so that a reader of another finds nothing to misread."""
    dtype = "<f4"
    extra_columns = 0
    """How many more items of `dtype` a stored row has than values."""
    rounds = False

    def row_bytes(self, width: int) -> int:
        return np.dtype(self.dtype).itemsize * (width + self.extra_columns)

    def table_bytes(self, rows: int, width: int) -> int:
        """With the keys."""
        return rows * (8 + self.row_bytes(width))

    def encode(self, vectors: Array) -> tuple[Array, int | None]:
        """float32 [N, width] as stored rows, and the first that the format can't hold."""
        with np.errstate(over="ignore"):
            stored = np.ascontiguousarray(vectors, self.dtype)
        return stored, _first_false(np.isfinite(stored))

    def decode(self, stored: Array) -> Array:
        """Stored rows, along the last axis, as their values."""
        return stored

    def rounded(self, vectors: Array) -> Array:
        """What a lookup gives for these once they are stored."""
        return self.decode(self.encode(vectors)[0]) if self.rounds else vectors


class _Float16(RowFormat):
    name, file, dtype, rounds = "fp16", "emb_vector.fp16", "<f2", True

    def decode(self, stored: Array) -> Array:
        return stored.astype(np.float32)


class _Int8(RowFormat):
    """`width` codes, a float32 scale and a float32 offset. A value is scale * code + offset."""

    name, file, dtype, rounds = "int8", "emb_vector.int8", "u1", True
    extra_columns = 8

    def encode(self, vectors: Array) -> tuple[Array, int | None]:
        count, width = vectors.shape
        stored, factors = np.empty((count, width + 8), np.uint8), np.empty((count, 2), "<f4")
        with np.errstate(all="ignore"):
            lowest, highest = _extremes(vectors)
            step = np.maximum((highest - lowest) / np.float32(_LEVELS), np.finfo(np.float32).tiny)
            # With 16 significant bits, scale * code is exact, so a fused multiply-add gives the same values.
            scale = ((step.view(np.uint32) + _SPARE_BITS) & ~_SPARE_BITS).view(np.float32)
            codes = vectors - lowest[:, None]
            codes *= (np.float32(1) / scale)[:, None]
            np.copyto(stored[:, :width], np.rint(codes, out=codes), casting="unsafe")
            held = np.isfinite(step) & np.isfinite(scale * np.float32(_LEVELS) + lowest)
        factors[:, 0], factors[:, 1] = scale, lowest
        stored[:, width:].view("<u8")[:] = factors.view("<u8")
        return stored, _first_false(held)

    def decode(self, stored: Array) -> Array:
        factors = int8_factors(stored)
        values: Array = stored[..., :-8].astype(np.float32)
        values *= factors[..., :1]
        values += factors[..., 1:]
        return values


FLOAT32, FLOAT16, INT8 = RowFormat(), _Float16(), _Int8()
ROW_FORMATS = {each.name: each for each in (FLOAT32, FLOAT16, INT8)}


def int8_factors(stored: Array) -> Array:
    """[..., 2]: the scale and the offset of each row."""
    return np.ascontiguousarray(stored[..., -8:]).view("<f4")


def _extremes(vectors: Array) -> tuple[Array, Array]:
    """Of each row, or NaN where it has one. min(axis=1) pays so much for each row that it takes 3 times as long."""
    if vectors.shape[1] <= _FEW_COLUMNS:
        columns = np.ascontiguousarray(vectors.T)
        return columns.min(axis=0), columns.max(axis=0)
    values, starts = vectors.ravel(), np.arange(0, vectors.size, vectors.shape[1])
    return values.take(starts + vectors.argmin(axis=1)), values.take(starts + vectors.argmax(axis=1))


def _first_false(flags: Array) -> int | None:
    """Its row."""
    return None if flags.all() else int(np.argwhere(~flags)[0, 0])
