"""Predictions as HugeCTR's `export_predictions` writes them: numbers with white space between, row after row."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from migrate.common.arrays import Array
from migrate.common.text import without_marks
from migrate.errors import InputError, os_errors_as

_CHARACTERS_AT_ONCE = 1 << 18
_LONGEST_NUMBER = 400


def read_scores(path: Path) -> Iterator[Array]:
    """A part at a time. The whole file may be one line."""
    with os_errors_as(InputError, "read --expected"):
        with path.open("rb") as start:
            encoding = json.detect_encoding(start.read(4))
        with path.open(encoding=encoding, errors="replace") as file:
            count, unfinished = 0, ""
            while part := file.read(_CHARACTERS_AT_ONCE):
                words = (text := without_marks(unfinished + part)).split()
                unfinished = (
                    words.pop() if words and not text[-1].isspace() and len(words[-1]) < _LONGEST_NUMBER else ""
                )
                yield _numbers(words, count, path)
                count += len(words)
            yield _numbers(unfinished.split(), count, path)


def _numbers(words: list[str], before: int, path: Path) -> Array:
    numbers = np.empty(len(words))
    for place, word in enumerate(words):
        try:
            numbers[place] = float(word)
        except ValueError:
            raise InputError(
                f"{path} is not an .npz or Parquet file, so it was read as text, but value {before + place + 1:,} is "
                f"{word[:20]!r}. Expected only numbers such as 0.25, with spaces or line breaks between."
            ) from None
    return numbers
