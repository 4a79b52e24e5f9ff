"""The interface that all runners share, and the checks on a request."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Array, Tensors, join_rows, row_count, take_rows
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.interface import ROWS, TensorSpec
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
    if len({len(array) for array in tensors.values()}) > 1:
        counts = listing(f"{name!r} has {len(array)}" for name, array in tensors.items())
        raise InputError(f"The inputs have different numbers of rows: {counts}.")
    if manifest.mixes_samples and row_count(tensors) > manifest.options.max_batch_size:
        raise InputError(
            f"The inputs have {row_count(tensors):,} rows and the model takes {manifest.options.max_batch_size:,}. "
            "Its scores depend on the whole batch, so it isn't split for you: send smaller batches."
        )
    return tensors


def predict_in_batches(runner: Runner, inputs: Tensors, batch_size: int) -> Tensors:
    starts = range(0, row_count(inputs), batch_size)
    return join_rows([runner.predict(take_rows(inputs, start, start + batch_size)) for start in starts])


def finite(outputs: Tensors, rows: int) -> Tensors:
    """One request's outputs. Finite inputs can still overflow float32 on their way through the network."""
    for name, array in outputs.items():
        if not (good := np.isfinite(array).reshape(rows, -1).all(axis=1)).all():
            raise InputError(
                f"The model's answer is NaN or infinity: output {name!r}, first in row {good.argmin()}, "
                f"{rows - good.sum():,} of {rows:,} in all. A dense value is probably far larger than any in training, "
                "and overflows float32. Scale the inputs as training did."
            )
    return outputs


def _conforming(spec: TensorSpec, value: ArrayLike, manifest: Manifest) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"Input {spec.name!r} has rows of different lengths. Pad short slots.") from None
    fits = array.ndim == len(spec.dims) and all(n in (-1, has) for n, has in zip(spec.dims, array.shape, strict=True))
    if not fits or not len(array):
        expected = ", ".join("rows" if size == ROWS else str(size) for size in spec.shape)
        raise InputError(f"Input {spec.name!r} has shape {list(array.shape)}; expected [{expected}].")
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
