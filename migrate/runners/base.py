"""The interface that all runners share, and the checks on a request."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Array, Tensors, has_shape, join_rows, row_count, take_rows
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.interface import ROWS, TensorSpec, extent_of
from migrate.repository.manifest import Manifest


class Runner(Protocol):
    description: str

    def predict(self, inputs: Tensors) -> Tensors:
        """Answer one batch of conforming inputs."""

    def close(self) -> None: ...


def conforming(inputs: Mapping[str, ArrayLike], manifest: Manifest) -> Tensors:
    """The model's inputs in its own types. A value that a cast would change is refused."""
    if missing := [spec.name for spec in manifest.inputs if spec.name not in inputs]:
        raise InputError(f"The inputs lack {listing(map(repr, missing))}. They have: {listing(map(repr, inputs))}.")
    tensors = {spec.name: _conforming(spec, inputs[spec.name], manifest) for spec in manifest.inputs}
    _check_sizes(tensors, manifest)
    if manifest.mixes_samples and (rows := manifest.rows_in(tensors)) > manifest.options.max_batch_size:
        reason = "Its keys come in bags of any length" if manifest.guard else "Its scores depend on the whole batch"
        raise InputError(
            f"The inputs have {rows:,} rows and the model takes {manifest.options.max_batch_size:,}. "
            f"{reason}, so it isn't split for you: send smaller batches."
        )
    return tensors


def predict_in_batches(runner: Runner, inputs: Tensors, batch_size: int | None) -> Tensors:
    if batch_size is None:
        return runner.predict(inputs)
    starts = range(0, row_count(inputs), batch_size)
    return join_rows([runner.predict(take_rows(inputs, start, start + batch_size)) for start in starts])


def finite(outputs: Tensors, manifest: Manifest) -> Tensors:
    """One request's outputs. Finite inputs can still overflow float32 on their way through the network."""
    for name, array in outputs.items():
        if not (good := np.isfinite(array).all(axis=tuple(range(1, array.ndim)))).all():
            rows, guard = len(good), manifest.guard
            raise InputError(
                f"The model's answer is NaN or infinity: output {name!r}, first in row {good.argmin()}, "
                f"{rows - good.sum():,} of {rows:,} in all. A dense value is probably far larger than any in training, "
                "and overflows float32. Scale the inputs as training did."
                + (f" This model also answers NaN on purpose: {guard.message}" if guard else "")
            )
    return outputs


def _check_sizes(tensors: Tensors, manifest: Manifest) -> None:
    """Sizes that have one name must agree, and those that follow from the rows must do so."""
    sizes: dict[str, dict[str, int]] = {}
    for spec in manifest.inputs:
        for size, found in zip(spec.shape, tensors[spec.name].shape, strict=True):
            if isinstance(size, str):
                sizes.setdefault(size, {})[spec.name] = found
    rows = manifest.rows_in(tensors)
    for size, counts in sizes.items():
        shown, extent = listing(f"{name!r} has {n}" for name, n in counts.items()), extent_of(size, manifest.extents)
        if len(set(counts.values())) > 1:
            what = "numbers of rows" if size == ROWS else f"sizes for the dimension {size!r}"
            raise InputError(f"The inputs have different {what}: {shown}.")
        if extent.least is None and (rows < 1 or extent.at(rows) not in counts.values()):
            rule = f"{extent.per_row} for each row" + (f" and {extent.extra} more" if extent.extra else "")
            raise InputError(f"The dimension {size!r} should have {rule}, with one row or more, but {shown}.")


def _conforming(spec: TensorSpec, value: ArrayLike, manifest: Manifest) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"Input {spec.name!r} has rows of different lengths. Pad short slots.") from None
    may_be_empty = any(extent_of(size, manifest.extents).least == 0 for size in spec.shape)
    if not has_shape(array, spec.dims) or not (array.size or may_be_empty):
        expected = ", ".join("rows" if size == ROWS else str(size) for size in spec.shape)
        raise InputError(f"Input {spec.name!r} has shape {list(array.shape)}; expected [{expected}].")
    if not array.size:
        return array.astype(spec.dtype)
    if spec.dtype == "bool":
        if array.dtype.kind not in "fiub" or not np.isin(array, (0, 1)).all():
            raise InputError(f"Input {spec.name!r} has values other than 0 and 1; expected booleans.")
        return np.ascontiguousarray(array, bool)
    is_dense, what = np.dtype(spec.dtype).kind == "f", "keys" if spec.holds_keys else "values"
    if array.dtype.kind not in ("fiub" if is_dense else "iu"):
        raise InputError(
            f"Input {spec.name!r} is {array.dtype}; expected {'numbers' if is_dense else f'integer {what}'}."
        )

    if not is_dense:
        limits = np.iinfo(spec.dtype)
        if array.dtype != spec.dtype and not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
            raise InputError(f"Input {spec.name!r} has {what} that don't fit {spec.dtype}, its type in the model.")
        return np.ascontiguousarray(array, spec.dtype)
    with np.errstate(over="ignore"):
        dense = np.ascontiguousarray(array, spec.dtype)
    if not (good := np.isfinite(dense)).all():
        raise InputError(f"Input {spec.name!r} has NaN or infinity in row {np.argwhere(~good)[0, 0]}.")
    if manifest.options.dense_log1p and dense.min() <= -1:
        raise InputError(f"Input {spec.name!r} has the value {dense.min():g}, but the model takes log(x+1) of it.")
    return dense
