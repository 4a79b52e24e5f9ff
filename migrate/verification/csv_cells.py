"""Numbers from a CSV column's text. A spelling that could mean two numbers, or has lost digits, is refused."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from migrate.verification.column_file import Cells
from migrate.verification.request_files import DecimalMark

_MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"]
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_EXACT_FLOATS = 2.0**53


class BadCell(Exception):
    def __init__(self, row: int, reason: str) -> None:
        self.row, self.reason = row, reason

    @classmethod
    def first(cls, wrong: Any, reason: str) -> "BadCell":
        return cls(pc.index(wrong, True).as_py(), reason)


def parse_cells(column: Any, cells: Cells, mark: DecimalMark) -> Any:
    """A cell such as [1, 2] or [1 2] is a list, as pandas writes them."""
    if cells.kind == "text":
        if cells.are_lists:
            raise BadCell(0, "The workflow takes a list of strings there, which CSV has no spelling for. Give Parquet.")
        return column
    if not (cells.are_lists or column.null_count) and (plain := _plainly(column, cells, mark)) is not None:
        return plain
    column = pc.utf8_lower(pc.utf8_trim_whitespace(column))
    column = pc.if_else(pc.is_in(column, pa.array(_MISSING)), pa.scalar(None, pa.string()), column)
    if not cells.may_be_missing:
        empty_slot = " A slot with no key is [], or the padding key." if cells.kind == "integers" else ""
        _refuse(column.is_null(), f"The model can't take a missing value. Fill it as training did.{empty_slot}")
    if cells.are_lists or pc.starts_with(column, "[").true_count:
        return _lists(column, cells, mark)
    return _scalars(column, cells, mark)


def could_group_thousands(column: Any) -> bool:
    return not pc.match_substring_regex(column, r"^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$").false_count


def _plainly(column: Any, cells: Cells, mark: DecimalMark) -> Any:
    """Most columns need no more than a cast. Arrow's would also take 0xFF for an integer."""
    with suppress(pa.ArrowInvalid):
        if cells.kind == "integers":
            if not pc.ascii_is_decimal(pc.ascii_ltrim(column, "-")).false_count:
                return column.cast(pa.int64())
        elif mark == "point" and not pc.is_finite(numbers := column.cast(pa.float64())).false_count:
            return numbers
    return None


def _lists(column: Any, cells: Cells, mark: DecimalMark) -> Any:
    is_open = pc.starts_with(column, "[")
    _refuse(pc.xor(is_open, pc.ends_with(column, "]")), "A list should be written as [1, 2, 3].")
    _refuse(pc.and_not(pc.match_substring_regex(column, r"[\s,]"), is_open), "A list should be written as [1, 2, 3].")
    if mark == "comma":
        _refuse(pc.match_substring_regex(column, r"\d,\d"), "In a list, a comma could be a decimal mark. Give Parquet.")
    inside = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, r"(?s)^\[(.*)\]$", r"\1"))
    lists = pc.split_pattern_regex(pc.if_else(pc.equal(inside, ""), None, inside), r"\s*,\s*|\s+")
    ends = pc.list_value_length(lists).fill_null(0).to_numpy().cumsum()
    try:
        values = _scalars(lists.flatten(), cells, "point")
    except BadCell as bad:
        raise BadCell(int(ends.searchsorted(bad.row, "right")), bad.reason) from None
    return pa.ListArray.from_arrays(pa.array(np.append(0, ends), pa.int32()), values)


def _scalars(column: Any, cells: Cells, mark: DecimalMark) -> Any:
    if mark == "comma":
        _refuse(pc.match_substring(column, "."), "With --decimal-mark comma, a number should have no point.")
        column = pc.replace_substring(column, ",", ".")
    _refuse(
        pc.match_substring_regex(column, r"^[+-]?[\d.]*,[\d.,]+(e[+-]?\d+)?$"),
        "If the comma is a decimal mark, give --decimal-mark comma. If it groups thousands, write numbers without it.",
    )
    for word, digit in ("true", "1"), ("false", "0"):
        column = pc.if_else(pc.equal(column, word), digit, column)
    _refuse(pc.invert(pc.match_substring_regex(column, _NUMBER)), f"Expected {cells.kind}.")
    column = pc.ascii_ltrim(column, "+")
    if cells.kind == "integers":
        return _integers(column)
    numbers = column.cast(pa.float64())
    if not cells.may_be_missing:
        _refuse(pc.is_inf(numbers), "The model can't take infinity.")
    return numbers


def _integers(column: Any) -> Any:
    """pandas writes 7.0 for a column that ever had a gap, and a spreadsheet 1.23457E+11 for a long id."""
    sizes = pc.abs(column.cast(pa.float64()))
    rounded = "It was written from a float, which may have rounded it. Export the ids again, as integers or as text."
    _refuse(pc.match_substring(column, "e"), rounded)
    _refuse(pc.invert(pc.match_substring_regex(column, r"^-?\d+(\.0?0?)?$")), "Expected integers, in plain digits.")
    _refuse(pc.and_(pc.match_substring(column, "."), pc.greater_equal(sizes, _EXACT_FLOATS)), rounded)
    digits = pc.replace_substring_regex(column, r"\.0*$", "")
    for kind in pa.int64(), pa.uint64():
        with suppress(pa.ArrowInvalid):
            return digits.cast(kind)
    raise BadCell.first(pc.equal(sizes, pc.max(sizes)), "The column's integers don't fit 64 bits.")


def _refuse(wrong: Any, reason: str) -> None:
    if wrong.true_count:
        raise BadCell.first(wrong, reason)
