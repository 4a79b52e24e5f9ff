"""Sampled requests with the checkpoint's answers. A version keeps one, for machines without the checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Tensors, has_shape, read_npz, write_npz
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.interface import ROWS
from migrate.repository.versions import Version
from migrate.sources.base import SourceModel
from migrate.verification.stored_reference import StoredReference

_ODD_BATCH = 37


@dataclass(frozen=True)
class Batch:
    inputs: Tensors
    expected: Tensors
    unrounded: Tensors = field(default_factory=dict)
    """The source's own answers, where `expected` allows for rounded rows."""

    @classmethod
    def of(cls, inputs: Tensors, answers: Tensors, reference: StoredReference) -> "Batch":
        return cls(inputs, reference.moved(inputs, answers), answers if reference.rounds else {})


def make_probe(model: SourceModel, reference: StoredReference) -> list[Batch]:
    """Batches of the largest size, of an odd size and of one row. The first holds the others' keys."""
    most = model.options.max_batch_size
    full_batches = min(4, -(-128 // most))
    spans = [(number * most, (number + 1) * most) for number in range(full_batches)]
    spans += [(0, min(_ODD_BATCH, most - 1 + most % 2)), (0, 1)]
    requests = model.sample_requests(list(dict.fromkeys(spans)))
    return [Batch.of(inputs, model.reference.predict(inputs), reference) for inputs in requests]


def write_probe(path: Path, probe: list[Batch]) -> None:
    arrays: Tensors = {}
    for number, batch in enumerate(probe):
        for role, tensors in vars(batch).items():
            arrays |= {f"{number}/{role}/{name}": np.asarray(array) for name, array in tensors.items()}
    write_npz(path, arrays)


def read_probe(path: Path) -> list[Batch]:
    batches: dict[str, Batch] = {}
    for key, array in read_npz(path).items():
        number, _, rest = key.partition("/")
        role, _, name = rest.partition("/")
        batch = batches.setdefault(number, Batch({}, {}))
        vars(batch).get(role, batch.expected)[name] = array
    if not batches or not all(batch.inputs and batch.expected for batch in batches.values()):
        raise InputError(f"{path} is damaged. Convert the model again.")
    return list(batches.values())


def recorded_batch(version: Version, inputs: Tensors, arrays: Mapping[str, ArrayLike]) -> Batch:
    answers, rows = {}, version.manifest.rows_in(inputs)
    for spec in version.manifest.outputs:
        if spec.name not in arrays:
            raise InputError(f"--expected lacks the output {spec.name!r}. It has: {listing(map(repr, arrays))}.")
        array = np.asarray(arrays[spec.name])
        shape = [rows if size == ROWS else n for size, n in zip(spec.shape, spec.dims, strict=True)]
        if -1 not in shape and array.shape == (prod(shape),):
            array = array.reshape(shape)
        is_float = np.dtype(spec.dtype).kind == "f"
        if array.dtype.kind not in ("f" if is_float else "iub") or not has_shape(array, shape):
            found, kind = f"{array.dtype} {list(array.shape)}", "floats" if is_float else spec.dtype
            raise InputError(f"--expected has {spec.name!r} as {found}; expected {kind} {shape}.")
        answers[spec.name] = array
    return Batch(inputs, answers)
