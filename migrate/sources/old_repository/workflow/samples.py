"""Raw requests for a compiled step, with known, unseen and missing values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from migrate.errors import CheckError
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep, values_of
from migrate.sources.old_repository.standalone.old_protocol import Array, RequestError
from migrate.sources.old_repository.standalone.step_protocol import TEXT, RawColumn
from migrate.sources.old_repository.standalone.vocabulary import TEXT_END

_TRIES = 12
Sample = dict[str, list[Any]]


def sample_request(step: CompiledStep, samples: int = 64, seed: int = 0) -> dict[str, Array]:
    """Tensors that can be sent to the ensemble as they are. Each sample is one that the model can score.

    Raises CheckError if no such sample can be found.
    """
    rng = np.random.default_rng(seed)
    uses = {column.name: list(_uses(step, column)) for column in step.inputs}
    chosen: list[Sample] = []
    for _ in range(samples):
        for attempt in range(_TRIES):
            odd = 0.0 if attempt >= _TRIES // 2 else 0.2 / 2**attempt
            sample = {
                column.name: [_value(column, uses[column.name], odd, rng) for _ in range(_length(step, column, rng))]
                for column in step.inputs
            }
            if _can_be_scored(step, sample):
                chosen.append(sample)
                break
    if not chosen:
        raise CheckError("No sampled request gives the model finite dense values, and lists that fit its slots.")
    return _tensors(step, [chosen[number % len(chosen)] for number in range(samples)])


def _uses(step: CompiledStep, column: RawColumn) -> Iterator[dict[str, Any]]:
    """The instructions that see the column's values much as they were sent."""
    names = {values_of(column.name)}
    for instruction in step.instructions:
        if names.intersection(instruction["of"]):
            yield instruction
            if instruction["do"] in ("fill", "clip", "cast", "slice_values"):
                names.add(instruction["to"])


def _length(step: CompiledStep, column: RawColumn, rng: np.random.Generator) -> int:
    if not column.is_list:
        return 1
    settings = step.settings
    if any(lengths for _, lengths in settings["program"]["conts"]) and column.trained_dtype.startswith("float"):
        return int(settings["dense_width"]) - len(settings["conts"]) + 1
    return int(rng.integers(1, rng.choice([1, max(settings["slot_widths"])]) + 1))


def _value(column: RawColumn, uses: list[dict[str, Any]], odd: float, rng: np.random.Generator) -> Any:
    """`odd` is the chance of a value that is unseen or missing."""
    is_odd = rng.random() < odd
    if is_odd and column.dtype.startswith("float") and rng.random() < 0.5:
        return np.nan
    vocabularies = [keys for use in uses if use["do"] == "look_up" for keys in use["with"]["keys"]]
    if vocabularies and not is_odd:
        keys = vocabularies[rng.integers(len(vocabularies))]
        known = keys[rng.integers(len(keys))].item()
        return known[: -len(TEXT_END)] if column.dtype == TEXT else known
    if column.dtype == TEXT:
        return b"unseen %d" % rng.integers(1000)
    for use in uses:
        if use["do"] == "scale":
            return use["with"]["minus"] + use["with"]["over"] * (rng.normal() if is_odd else rng.random())
        if use["do"] == "bucketize" and use["with"]["boundaries"]:
            return rng.choice(use["with"]["boundaries"]) + rng.integers(-1, 2)
    return rng.integers(100)


def _can_be_scored(step: CompiledStep, sample: Sample) -> bool:
    try:
        reply = step.transform(_tensors(step, [sample]))
    except RequestError:
        return False
    counts = np.diff(reply["ROWINDEX"][0])
    table_starts = np.cumsum(np.array(step.settings["slots_per_table"][:-1], int) + 1) - 1
    return bool(
        np.isfinite(reply["DES"]).all() and (np.delete(counts, table_starts) <= step.settings["slot_widths"]).all()
    )


def _tensors(step: CompiledStep, samples: list[Sample]) -> dict[str, Array]:
    """Lists are padded, so that all tensors have one first dimension, as Triton wants. Offsets need it to be 1."""
    flat = any(str(column.lengths_tensor).endswith("__offsets") for column in step.inputs)
    tensors = {}
    for column in step.inputs:
        rows = [sample[column.name] for sample in samples]
        lengths = np.array([len(row) for row in rows], np.int64)
        longest = max(lengths, default=0)
        rows = [[value for row in rows for value in row]] if flat else [(row * longest)[:longest] for row in rows]
        with np.errstate(all="ignore"):
            values = np.array(rows, object)
            tensors[column.tensor] = values if column.dtype == TEXT else np.array(rows).astype(column.dtype)
        if name := column.lengths_tensor:
            counts = np.append(0, lengths.cumsum()) if name.endswith("__offsets") else lengths
            tensors[name] = counts.reshape(len(rows), -1)
    return tensors
