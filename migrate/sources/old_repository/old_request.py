"""`predict` and `verify` for a request in the old protocol."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Array, Tensors, row_count
from migrate.common.text import counted, listing
from migrate.errors import CheckError, InputError
from migrate.repository.interface import TensorSpec
from migrate.repository.manifest import Manifest
from migrate.repository.versions import Version
from migrate.runners.base import conforming
from migrate.sources.old_repository.adapter import Adapter, read_adapter
from migrate.sources.old_repository.standalone.old_protocol import INPUTS, RequestError, Translator, scores
from migrate.triton.client import Connection, TritonError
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

    def outputs_of(self, reply: Tensors) -> Tensors:
        """The reverse of `reply`."""
        specs, rows, found = self._version.manifest.outputs, row_count(self.inputs), reply[self.output]
        if found.size != (wanted := rows * sum(spec.width for spec in specs)):
            raise CheckError(f"{self.name} answered with {counted(found.size, 'value')}; expected {wanted:,}.")
        return split_scores([found.reshape(rows, -1)], specs)

    def send(self, url: str, number: int | None) -> Tensors:
        """To the old name, as an old client would."""
        batching = read_config(self._version.repository / self.name / CONFIG_FILE).max_batch_size > 0
        arrays = {name: array[None] if batching else array for name, array in self.arrays.items()}
        with closing(Connection(url)) as connection:
            reply = connection.infer(self.name, arrays, [self.output], number)
            check_loaded(connection, self._version, self.name)
        return reply


def check_loaded(connection: Connection, version: Version, name: str) -> None:
    """The old `name`, or an ensemble's, reaches whichever version that server has loaded."""
    if not connection.call("is_model_ready", version.name, str(version.number)):
        raise TritonError(f"Triton at {connection.url} doesn't have {version} ready, so {name} can't answer with it.")


def split_scores(parts: list[Array], specs: Sequence[TensorSpec]) -> Tensors:
    """The outputs, from matrices that have one each, or that have all their values side by side."""
    if len(parts) != len(specs):
        parts = np.split(np.hstack(parts), np.cumsum([spec.width for spec in specs])[:-1], axis=1)
    return {spec.name: part.reshape(spec.dims) for spec, part in zip(specs, parts, strict=True)}


def in_old_protocol(inputs: Tensors, manifest: Manifest) -> Tensors:
    """A converted model's inputs as an old client would have sent them: with offsets and logarithms applied."""
    if not manifest.slots or any(len(slot.tables) != 1 for slot in manifest.slots):
        raise InputError("The old protocol can't address this model, since it needs one table behind each slot.")
    slots = sorted(manifest.slots, key=lambda slot: slot.tables)
    ids = [slot.ids(inputs) for slot in slots]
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
