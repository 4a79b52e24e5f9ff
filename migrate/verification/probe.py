"""Sampled requests with the checkpoint's answers. A version keeps one, for machines without the checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Tensors, read_npz, row_count, take_rows, write_npz
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.versions import Version
from migrate.sources.base import SourceModel

_ODD_BATCH = 37


@dataclass(frozen=True)
class Batch:
    inputs: Tensors
    expected: Tensors


def make_probe(model: SourceModel) -> list[Batch]:
    """Batches of the largest size, of an odd size and of one row. The first holds the others' keys."""
    most, reference = model.options.max_batch_size, model.reference
    full_batches = min(4, -(-128 // most))
    requests = model.sample_requests(most * full_batches)
    reference.find_keys(requests)
    spans = [(number * most, (number + 1) * most) for number in range(full_batches)]
    spans += [(0, min(_ODD_BATCH, most - 1 + most % 2)), (0, 1)]
    batches = (take_rows(requests, start, stop) for start, stop in dict.fromkeys(spans))
    return [Batch(inputs, reference.predict(inputs)) for inputs in batches]


def write_probe(path: Path, probe: list[Batch]) -> None:
    arrays: Tensors = {}
    for number, batch in enumerate(probe):
        arrays |= {f"{number}/inputs/{name}": array for name, array in batch.inputs.items()}
        arrays |= {f"{number}/expected/{name}": np.asarray(array) for name, array in batch.expected.items()}
    write_npz(path, arrays)


def read_probe(path: Path) -> list[Batch]:
    batches: dict[str, Batch] = {}
    for key, array in read_npz(path).items():
        number, _, rest = key.partition("/")
        role, _, name = rest.partition("/")
        batch = batches.setdefault(number, Batch({}, {}))
        (batch.inputs if role == "inputs" else batch.expected)[name] = array
    if not batches or not all(batch.inputs and batch.expected for batch in batches.values()):
        raise InputError(f"{path} is damaged. Convert the model again.")
    return list(batches.values())


def recorded_batch(version: Version, inputs: Tensors, arrays: Mapping[str, ArrayLike]) -> Batch:
    answers, rows = {}, row_count(inputs)
    for spec in version.manifest.outputs:
        if spec.name not in arrays:
            raise InputError(f"--expected lacks the output {spec.name!r}. It has: {listing(map(repr, arrays))}.")
        array = np.asarray(arrays[spec.name])
        if array.dtype.kind != "f" or array.shape not in ((rows, spec.width), (rows * spec.width,)):
            found = f"{array.dtype} {list(array.shape)}"
            raise InputError(f"--expected has {spec.name!r} as {found}; expected floats [{rows}, {spec.width}].")
        answers[spec.name] = array.reshape(rows, spec.width)
    return Batch(inputs, answers)
