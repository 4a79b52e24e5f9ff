"""`predict` and `verify` for a request in the old protocol."""

from collections.abc import Mapping
from contextlib import closing

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Array, Tensors, row_count
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.manifest import Manifest
from migrate.repository.versions import Version
from migrate.runners.base import conforming
from migrate.sources.old_repository.adapter import Adapter, read_adapter
from migrate.sources.old_repository.standalone.old_protocol import INPUTS, RequestError, Translator, scores
from migrate.triton.client import Connection
from migrate.triton.config import CONFIG_FILE, read_config

_ACCEPTED = {"f": ("fiub", "numbers"), "b": ("biu", "booleans"), "O": ("OSU", "strings")}
_ACCEPTED |= dict.fromkeys("iu", ("iu", "integers"))


def is_old_request(arrays: Mapping[str, ArrayLike], version: Version) -> bool:
    fits = all(spec.name in arrays for spec in version.manifest.inputs)
    return not fits and any(name in arrays for name in INPUTS)


class OldRequest:
    def __init__(self, arrays: Mapping[str, ArrayLike], version: Version, adapter: Adapter | None = None) -> None:
        adapter = adapter or read_adapter(version)
        if adapter is None:
            raise InputError(
                f"The inputs are in the old protocol, but {version.name} was not migrated from an old repository. "
                f"It takes: {listing(repr(spec.name) for spec in version.manifest.inputs)}."
            )
        self.name, self.output, self._adapter, self._version = adapter.name, adapter.output, adapter, version
        self.arrays = _in_wire_types(arrays, adapter)
        try:
            self.inputs = conforming(Translator(adapter.layout).inputs(*self.arrays.values()), version.manifest)
        except RequestError as error:
            raise InputError(str(error)) from None

    def reply(self, outputs: Tensors) -> Tensors:
        """The old protocol's form of the converted model's `outputs`."""
        return {self.output: scores([outputs[name] for name in self._adapter.layout.outputs]).reshape(-1)}

    def outputs_of(self, reply: Mapping[str, ArrayLike]) -> Tensors:
        """The reverse of `reply`."""
        name, rows = self.output, row_count(self.inputs)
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
        arrays = {name: array[None] if batching else array for name, array in self.arrays.items()}
        with closing(Connection(url)) as connection:
            return connection.infer(self.name, arrays, [self.output], number)


def in_old_protocol(inputs: Tensors, manifest: Manifest) -> Tensors:
    """A converted model's inputs as an old client would have sent them: with offsets and logarithms applied."""
    if not manifest.slots or any(len(slot.tables) != 1 for slot in manifest.slots):
        raise InputError("The old protocol can't address this model, since it needs one table behind each slot.")
    slots = sorted(manifest.slots, key=lambda slot: slot.tables)
    ids = [inputs[slot.input][:, slot.start : slot.start + slot.width].astype(np.int64) for slot in slots]
    present = [each != manifest.options.padding_key for each in ids]
    keys = np.hstack([each + slot.offset for each, slot in zip(ids, slots, strict=True)])[np.hstack(present)]
    counts, tables = np.stack([each.sum(axis=1) for each in present], axis=1), np.array([s.tables[0] for s in slots])
    pointers = [np.append(0, counts[:, tables == table].cumsum()) for table in np.unique(tables)]
    dense = next((inputs[spec.name].reshape(-1) for spec in manifest.inputs if not spec.holds_keys), np.empty(0))
    dense = np.log1p(dense) if manifest.options.dense_log1p else dense
    return dict(zip(INPUTS, (dense.astype(np.float32), keys, np.concatenate(pointers).astype(np.int32)), strict=True))


def _in_wire_types(arrays: Mapping[str, ArrayLike], adapter: Adapter) -> Tensors:
    given = {name: arrays[name] for name in INPUTS if name in arrays}
    if not adapter.layout.dense_width:
        given.setdefault("DES", np.empty(0))
    if missing := [name for name in INPUTS if name not in given]:
        raise InputError(f"A request in the old protocol lacks {listing(missing)}. It has: {listing(arrays)}.")
    types = ("float32", adapter.key_dtype, "int32")
    return {
        name: cast(name, given[name], dtype, "its type in the old protocol").reshape(-1)
        for name, dtype in zip(INPUTS, types, strict=True)
    }


def cast(name: str, value: ArrayLike, dtype: str, role: str) -> Array:
    """A key or pointer that a cast would change is refused. The type "object" is for strings, which become bytes."""
    try:
        array = np.atleast_1d(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths; expected one flat array.") from None
    kinds, expected = _ACCEPTED[np.dtype(dtype).kind]
    items = array.reshape(-1).tolist() if dtype == "object" else []
    if array.size and (array.dtype.kind not in kinds or not all(isinstance(item, str | bytes) for item in items)):
        raise InputError(f"{name} is {array.dtype}; expected {expected}.")
    if dtype == "object":
        texts = [item.encode(errors="replace") if isinstance(item, str) else item for item in items]
        return np.array(texts, object).reshape(array.shape)
    if array.size and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        if not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
            raise InputError(f"{name} has values that don't fit {dtype}, {role}.")
    with np.errstate(over="ignore"):
        return array.astype(dtype)
