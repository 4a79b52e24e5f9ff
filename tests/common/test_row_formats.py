import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from migrate.common.row_formats import FLOAT16, INT8, ROW_FORMATS, int8_factors

SHAPES = st.tuples(st.integers(0, 5), st.sampled_from([1, 3, 8, 32, 33]))


def test_the_bytes_of_a_row():
    vector = np.float32([[-1, 126.5, 0.3, 0.2]])
    assert INT8.encode(vector)[0].tobytes() == bytes([0, 255, 3, 2]) + struct.pack("<2f", 0.5, -1)
    assert INT8.rounded(vector).tolist() == [[-1, 126.5, 0.5, 0]]
    assert FLOAT16.encode(vector)[0].tobytes() == struct.pack("<4e", *vector[0])
    assert [each.row_bytes(128) for each in ROW_FORMATS.values()] == [512, 256, 136]


@given(arrays(np.float32, SHAPES, elements=st.floats(-(2.0**100), 2.0**100, width=32)))
def test_int8_is_within_half_a_step_and_the_same_with_a_fused_multiply_add(vectors):
    stored, unfit = INT8.encode(vectors)
    assert unfit is None
    exact = vectors.astype(np.float64)
    allowed = np.ptp(exact, axis=1) / 255 * 0.5001 + np.abs(exact).max(axis=1) * 2**-22 + 2**-126
    assert (np.abs(INT8.decode(stored) - exact) <= allowed[:, None]).all()
    scale, codes = int8_factors(stored)[:, :1], stored[:, :-8]
    assert (scale * codes == scale.astype(np.float64) * codes).all()


@pytest.mark.parametrize("value", [0, 0.1, -3e38, 1e-45])
def test_int8_keeps_a_row_of_equal_values(value):
    vectors = np.full((2, 5), value, np.float32)
    assert (INT8.rounded(vectors) == vectors).all()


@pytest.mark.parametrize("width", [2, 40])
@pytest.mark.parametrize(
    ("values", "refused_by"),
    [
        ([1, 65_519], ""),
        ([1, -65_520], "fp16"),
        ([-3e38, 3e38], "fp16 int8"),
        ([0, np.nan], "fp32 fp16 int8"),
        ([-np.nan, 0], "fp32 fp16 int8"),
        ([np.inf, np.inf], "fp32 fp16 int8"),
        ([-np.inf, 0], "fp32 fp16 int8"),
    ],
)
def test_the_first_row_that_a_format_cannot_hold(values, refused_by, width):
    vectors = np.zeros((4, width), np.float32)
    vectors[2:, -2:] = values
    for name, row_format in ROW_FORMATS.items():
        assert row_format.encode(vectors)[1] == (2 if name in refused_by else None)
