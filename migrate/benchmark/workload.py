"""Which model to measure, and the requests that it takes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tritonclient.utils import triton_to_np_dtype

from migrate.benchmark.keys import Distribution, StoredKeys
from migrate.common.arrays import Array, Tensors, row_count
from migrate.common.text import counted, listing
from migrate.diagnosis.models import ExaminedModel, manifest_error
from migrate.errors import InputError
from migrate.repository.interface import ROWS
from migrate.repository.versions import DIRECT_SUFFIX, PROBE_FILE, Version
from migrate.runners.base import conforming
from migrate.sources.old_repository.adapter import Adapter, read_adapter
from migrate.triton.config import ModelConfig
from migrate.triton.models import type_name
from migrate.verification.probe import read_probe

Rows = Callable[[int], Tensors]


@dataclass(frozen=True)
class Workload:
    model: ExaminedModel
    request: Rows
    """Makes a new request with that many rows."""
    most_rows: int
    has_batch_dimension: bool
    """Whether Triton counts a request's rows, which it doesn't in the old protocol or with max_batch_size: 0."""
    description: str


def choose_model(models: Mapping[str, ExaminedModel], name: str | None) -> ExaminedModel:
    """With no name, the one that no other model calls."""
    usable = {key: model for key, model in models.items() if not model.is_stray}
    called = {step for model in usable.values() for step in calls(model, usable)}
    outermost = [key for key in usable if key not in called]
    if name is None and len(outermost) != 1:
        raise InputError(f"Choose a model with --name. The repository has: {listing(usable) or 'none'}.")
    if (model := usable.get(outermost[0] if name is None else name)) is None:
        raise InputError(f"The repository has no model named {name!r}. It has: {listing(usable)}.")
    if model.config_error:
        raise InputError(model.config_error)
    if model.config.HasField("sequence_batching") or model.config.model_transaction_policy.decoupled:
        raise InputError(
            f"{model.name} keeps state or streams its answers, which bench can't drive. Use perf_analyzer."
        )
    return model


def calls(model: ExaminedModel, models: Mapping[str, ExaminedModel]) -> list[str]:
    """An ensemble's steps, or the converted model behind an adapter."""
    behind = _behind(model, models)
    return [behind[1].name] if behind else model.steps


def parts(model: ExaminedModel, models: Mapping[str, ExaminedModel]) -> list[str]:
    """The model, and all that it calls, however indirectly."""
    names = [model.name]
    for name in names:
        names += [step for step in calls(models[name], models) if step not in names] if name in models else []
    return names


def make_workload(
    model: ExaminedModel,
    models: Mapping[str, ExaminedModel],
    inputs: Mapping[str, ArrayLike] | None,
    distribution: Distribution,
) -> Workload:
    config, rng, behind = model.config, np.random.default_rng(0), _behind(model, models)
    if errors := [error for error in map(manifest_error, model.written) if error]:
        raise InputError(errors[0])
    version = behind[1] if behind else model.converted[-1] if model.converted else None
    if version is None:
        return _for_any_model(model, inputs, rng)
    rows: Rows
    if any(spec.shape[0] != ROWS or ROWS in spec.shape[1:] for spec in version.manifest.inputs):
        return _one_request(model, version, inputs)
    if inputs is None and not version.manifest.slots:
        rows, description = _drawn_from(_saved_request(version), rng), "rows that were sampled at the conversion"
    elif inputs is None:
        rows, description = StoredKeys(version, distribution, rng).rows, f"stored keys, {distribution}"
    else:
        rows, description = _drawn_from(conforming(inputs, version.manifest), rng), "rows of --input"
    most, batching = version.manifest.options.max_batch_size, config.max_batch_size > 0
    if behind:
        adapter = behind[0]
        description += ", in the old protocol"
        return Workload(model, lambda count: _in_old_protocol(rows(count), adapter, batching), most, False, description)
    return Workload(model, rows, min(most, config.max_batch_size or most), batching, description)


def _saved_request(version: Version) -> Tensors:
    return read_probe(version.folder / PROBE_FILE)[0].inputs


def _one_request(model: ExaminedModel, version: Version, inputs: Mapping[str, ArrayLike] | None) -> Workload:
    """For inputs that can't be cut into rows, such as keys with offsets."""
    request = _saved_request(version) if inputs is None else conforming(inputs, version.manifest)
    origin = "sampled at the conversion" if inputs is None else "from --input"
    description = f"one request of {counted(version.manifest.rows_in(request), 'row')} {origin}, which counts as one"
    return Workload(model, lambda count: request, 1, False, description)


def _behind(model: ExaminedModel, models: Mapping[str, ExaminedModel]) -> tuple[Adapter, Version] | None:
    direct = models.get(model.name + DIRECT_SUFFIX)
    if direct and direct.converted and (adapter := read_adapter(direct.converted[-1])):
        return adapter, direct.converted[-1]
    return None


def _in_old_protocol(rows: Tensors, adapter: Adapter, batching: bool) -> Tensors:
    layout, count = adapter.layout, row_count(rows)
    dense = rows[layout.dense_name] if layout.dense_width else np.empty(0, np.float32)
    present = [rows[table.name] != layout.padding_key for table in layout.tables]
    keys = [rows[table.name].astype(np.int64) + np.repeat(table.offsets, table.widths) for table in layout.tables]
    pointers = []
    for table, mask in zip(layout.tables, present, strict=True):
        slot_ends = (np.arange(count)[:, None] * mask.shape[1] + np.cumsum(table.widths)).ravel()
        pointers += [np.zeros(1, np.int64), np.cumsum(mask)[slot_ends - 1]]
    request = {
        "DES": (np.log1p(dense) if layout.dense_log1p else dense).ravel(),
        "CATCOLUMN": np.hstack(keys)[np.hstack(present)].astype(adapter.key_dtype),
        "ROWINDEX": np.concatenate(pointers).astype(np.int32),
    }
    return {name: array[None] if batching else array for name, array in request.items()}


def _for_any_model(model: ExaminedModel, inputs: Mapping[str, ArrayLike] | None, rng: np.random.Generator) -> Workload:
    config = model.config
    if not config.input:
        raise InputError(f"The configuration of {model.name} declares no input. Declare them, or give --url.")
    batching = config.max_batch_size > 0
    shapes = {tensor.name: [-1, *tensor.dims] if batching else list(tensor.dims) for tensor in config.input}
    if inputs is None:
        tensors = {each.name: _made_up(each, shapes[each.name], rng) for each in config.input if not each.optional}
        description = "made-up values (--input gives real ones)"
    else:
        tensors, description = dict(_given(config, shapes, inputs)), "rows of --input"
    has_rows = all(shapes[name][:1] == [-1] for name in tensors) and not model.takes_legacy_inputs
    if has_rows and len({len(array) for array in tensors.values()}) == 1:
        return Workload(model, _drawn_from(tensors, rng), config.max_batch_size or 2**31, batching, description)
    if batching and any(len(array) != 1 for array in tensors.values()):
        counts = listing(f"{name!r} has {len(array)}" for name, array in tensors.items())
        raise InputError(f"The inputs of {model.name} should be one request, or have equally many rows: {counts}.")
    return Workload(model, lambda count: tensors, 1, False, description.replace("rows of", "the one request in"))


def _drawn_from(tensors: Tensors, rng: np.random.Generator) -> Rows:
    def draw(count: int) -> Tensors:
        picks = rng.integers(0, row_count(tensors), count)
        return {name: array[picks] for name, array in tensors.items()}

    return draw


def _dtype(tensor: Any) -> np.dtype[Any]:
    name = type_name(tensor.data_type).removeprefix("TYPE_")
    if name == "BF16" or (dtype := triton_to_np_dtype("BYTES" if name == "STRING" else name)) is None:
        raise InputError(f"The input {tensor.name!r} is {name}, which bench can't send. Use perf_analyzer.")
    return np.dtype(dtype)


def _made_up(tensor: Any, shape: list[int], rng: np.random.Generator) -> Array:
    """Integers are 0, the one id that every vocabulary has."""
    dtype = _dtype(tensor)
    if -1 in shape[1:] or dtype.kind == "O":
        raise InputError(
            f"The input {tensor.name!r} is text or has a variable shape, so it can't be made up. Give real rows with "
            "--input IN.npz, which has one array for each input."
        )
    if shape[:1] == [-1]:
        shape = [min(256, max(1, (1 << 20) // max(1, int(np.prod(shape[1:]))))), *shape[1:]]
    return rng.random(shape).astype(dtype) if dtype.kind == "f" else np.zeros(shape, dtype)


def _given(
    config: ModelConfig, shapes: dict[str, list[int]], inputs: Mapping[str, ArrayLike]
) -> Iterator[tuple[str, Array]]:
    for tensor in config.input:
        name, dtype = tensor.name, _dtype(tensor)
        if name not in inputs:
            if tensor.optional:
                continue
            raise InputError(f"--input lacks {name!r}. It has: {listing(map(repr, inputs))}.")
        array, shape = np.asarray(inputs[name]), shapes[name]
        fits = array.ndim == len(shape) and all(want in (-1, has) for want, has in zip(shape, array.shape, strict=True))
        if not fits or not len(array):
            raise InputError(f"--input has {name!r} as {list(array.shape)}; expected {shape}, where -1 is any size.")
        if array.dtype.kind not in {"O": "SUO", "f": "fiub"}.get(dtype.kind, "iub"):
            raise InputError(f"--input has {name!r} as {array.dtype}; expected {type_name(tensor.data_type)}.")
        cast = (np.char.encode(array) if array.dtype.kind == "U" else array).astype(dtype)
        if dtype.kind in "iub" and not np.array_equal(cast, array):
            raise InputError(f"--input has values in {name!r} that don't fit {type_name(tensor.data_type)}.")
        yield name, cast
