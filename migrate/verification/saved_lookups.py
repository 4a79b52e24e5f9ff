"""The vectors that a source looked up for one request. They show a wrong row when the source is gone."""

from pathlib import Path

import numpy as np

from migrate.common.arrays import Tensors, read_npz, write_npz
from migrate.sources.base import InnerTensor

LOOKUPS_FILE = "lookups.npz"


def write_lookups(folder: Path, inputs: Tensors, inner: dict[str, InnerTensor]) -> None:
    """Of the inner tensors, only those that are measured against their own size tell more than the outputs do."""
    arrays: Tensors = {}
    for name, (_, values, unit) in inner.items():
        if unit is not None:
            arrays |= {f"values/{name}": values, f"units/{name}": np.asarray(unit, np.float32)}
    if arrays:
        write_npz(folder / LOOKUPS_FILE, arrays | {f"inputs/{name}": array for name, array in inputs.items()})


def read_lookups(folder: Path) -> tuple[Tensors, dict[str, InnerTensor]]:
    """The request and its vectors, which are empty where the version has none."""
    parts: dict[str, Tensors] = {"inputs": {}, "values": {}, "units": {}}
    for key, array in (read_npz(folder / LOOKUPS_FILE) if (folder / LOOKUPS_FILE).exists() else {}).items():
        role, _, name = key.partition("/")
        parts.setdefault(role, {})[name] = array
    values, units = parts["values"], parts["units"]
    return parts["inputs"], {
        name: InnerTensor(f"the lookup {name!r}", values[name], units.get(name)) for name in values
    }
