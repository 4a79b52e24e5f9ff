"""Sampled requests with the checkpoint's answers. A version keeps one, for machines without the checkpoint."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from migrate.common.arrays import Tensors, read_npz, take_rows, write_npz
from migrate.errors import InputError
from migrate.options import Options
from migrate.sources.hugectr.model import TrainedModel
from migrate.sources.hugectr.reference import ReferenceRunner
from migrate.sources.hugectr.sample_requests import sample_requests

_ODD_BATCH = 37


@dataclass(frozen=True)
class Batch:
    inputs: Tensors
    expected: Tensors


def make_probe(model: TrainedModel, options: Options, reference: ReferenceRunner) -> list[Batch]:
    """Batches of the largest size, of an odd size and of one row. The first holds the others' keys."""
    most = options.max_batch_size
    full_batches = min(4, -(-128 // most))
    requests = sample_requests(model, options, most * full_batches)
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
