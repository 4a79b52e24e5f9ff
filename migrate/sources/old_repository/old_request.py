"""`predict` and `verify` for a request in the old protocol."""

from collections.abc import Mapping
from contextlib import closing

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Array, Tensors, row_count
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.versions import Version
from migrate.runners.base import conforming
from migrate.sources.old_repository.adapter import Adapter, read_adapter
from migrate.sources.old_repository.standalone.old_protocol import INPUTS, RequestError, Translator, scores
from migrate.triton.client import Connection
from migrate.triton.config import CONFIG_FILE, read_config


def is_old_request(arrays: Mapping[str, ArrayLike], version: Version) -> bool:
    fits = all(spec.name in arrays for spec in version.manifest.inputs)
    return not fits and any(name in arrays for name in INPUTS)


class OldRequest:
    def __init__(self, arrays: Mapping[str, ArrayLike], version: Version) -> None:
        adapter = read_adapter(version)
        if adapter is None:
            raise InputError(
                f"The inputs are in the old protocol, but {version.name} was not migrated from an old repository. "
                f"It takes: {listing(repr(spec.name) for spec in version.manifest.inputs)}."
            )
        self.name, self._adapter, self._version = adapter.name, adapter, version
        self._arrays = _in_wire_types(arrays, adapter)
        try:
            self.inputs = conforming(Translator(adapter.layout).inputs(*self._arrays.values()), version.manifest)
        except RequestError as error:
            raise InputError(str(error)) from None

    def reply(self, outputs: Tensors) -> Tensors:
        """The old protocol's form of the converted model's `outputs`."""
        return {self._adapter.output: scores([outputs[name] for name in self._adapter.layout.outputs]).reshape(-1)}

    def outputs_of(self, reply: Mapping[str, ArrayLike]) -> Tensors:
        """The reverse of `reply`."""
        name, rows = self._adapter.output, row_count(self.inputs)
        widths = {spec.name: spec.width for spec in self._version.manifest.outputs}
        ends = np.cumsum([widths[output] for output in self._adapter.layout.outputs])
        if np.size(reply.get(name, ())) != rows * ends[-1]:
            raise InputError(
                f"--expected should have {name!r}, with {rows * ends[-1]} values. It has: {listing(reply)}."
            )
        columns = np.split(np.reshape(reply[name], (rows, -1)), ends[:-1], axis=1)
        return dict(zip(self._adapter.layout.outputs, columns, strict=True))

    def send(self, url: str, number: int | None) -> Tensors:
        """To the old name, as an old client would."""
        batching = read_config(self._version.repository / self.name / CONFIG_FILE).max_batch_size > 0
        arrays = {name: array[None] if batching else array for name, array in self._arrays.items()}
        with closing(Connection(url)) as connection:
            return connection.infer(self.name, arrays, [self._adapter.output], number)


def _in_wire_types(arrays: Mapping[str, ArrayLike], adapter: Adapter) -> Tensors:
    given = {name: arrays[name] for name in INPUTS if name in arrays}
    if not adapter.layout.dense_width:
        given.setdefault("DES", np.empty(0))
    if missing := [name for name in INPUTS if name not in given]:
        raise InputError(f"A request in the old protocol lacks {listing(missing)}. It has: {listing(arrays)}.")
    types = ("float32", adapter.key_dtype, "int32")
    return {name: _cast(name, given[name], dtype) for name, dtype in zip(INPUTS, types, strict=True)}


def _cast(name: str, value: ArrayLike, dtype: str) -> Array:
    """A key or pointer that a cast would change is refused."""
    try:
        array = np.asarray(value).reshape(-1)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths; expected one flat array.") from None
    is_dense = dtype == "float32"
    if array.size and array.dtype.kind not in ("fiub" if is_dense else "iu"):
        raise InputError(f"{name} is {array.dtype}; expected {'numbers' if is_dense else 'integers'}.")
    if array.size and not is_dense:
        limits = np.iinfo(dtype)
        if not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
            raise InputError(f"{name} has values that don't fit {dtype}, its type in the old protocol.")
    with np.errstate(over="ignore"):
        return array.astype(dtype)
