"""The columns that a step takes from a request, and those that it gives its model."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from tritonclient.grpc import model_config_pb2 as pb
from tritonclient.utils import triton_to_np_dtype

from migrate.common.json_files import read_json
from migrate.common.schema import Schema, parse
from migrate.common.text import counted, listing
from migrate.errors import InputError
from migrate.sources.old_repository.standalone.step_protocol import TEXT, RawColumn
from migrate.sources.old_repository.workflow.consumer import Consumer
from migrate.sources.old_repository.workflow.graph import ColumnSchema, SavedWorkflow
from migrate.sources.old_repository.workflow.refusals import NotServableError
from migrate.triton.config import CONFIG_FILE, ModelConfig

COLUMNS_FILE = "column_types.json"
LENGTHS_SUFFIX = "__nnzs"


class _Listed(Schema):
    cats: tuple[str, ...] | None = None
    conts: tuple[str, ...] | None = None


def model_columns(workflow: SavedWorkflow, config: ModelConfig, consumer: Consumer) -> tuple[list[str], list[str]]:
    """The categorical and the continuous ones. Where they aren't listed, the tags choose, as for the old step."""
    listed, outputs = _listed(workflow, config), workflow.nodes[-1].outputs
    width = consumer.layout.dense_width
    cats = list(listed.cats or (name for name, schema in outputs.items() if "categorical" in schema.tags))
    conts = list(listed.conts or (name for name, schema in outputs.items() if "continuous" in schema.tags and width))
    advice = f"List the right ones in the parameters cats and conts of its {CONFIG_FILE}."
    if len(cats) != consumer.slot_count:
        raise NotServableError(
            f"It has {counted(len(cats), 'categorical column')}, and its model has "
            f"{counted(consumer.slot_count, 'slot')}. {advice}"
        )
    has_lists = any(outputs[name].is_list for name in conts if name in outputs)
    if len(conts) > width or (len(conts) < width and not has_lists):
        raise NotServableError(
            f"It has {counted(len(conts), 'continuous column')}, and its model takes {width}. {advice}"
        )
    return cats, conts


def _listed(workflow: SavedWorkflow, config: ModelConfig) -> _Listed:
    """Later releases put them in config.pbtxt, and earlier ones beside the workflow."""
    path = workflow.folder / COLUMNS_FILE
    saved = read_json(path) if path.exists() else {}
    return parse(_Listed, (saved if isinstance(saved, dict) else {}) | listed_in(config), "The lists of columns")


def listed_in(config: ModelConfig) -> dict[str, Any]:
    """The parameters cats and conts."""
    found = {}
    for key in "cats", "conts":
        if key in config.parameters and (text := config.parameters[key].string_value):
            try:
                found[key] = json.loads(text) or None
            except ValueError:
                raise InputError(f"The parameter {key} in {CONFIG_FILE} should be a JSON list.") from None
    return found


def request_columns(workflow: SavedWorkflow, config: ModelConfig, names: Sequence[str]) -> list[RawColumn]:
    """How the named raw columns arrive, by the step's config."""
    declared = {tensor.name: tensor.data_type for tensor in config.input}
    if absent := [name for name in names if name not in declared and f"{name}__values" not in declared]:
        raise NotServableError(
            f"Its workflow needs {listing(absent)}, which its {CONFIG_FILE} has no input for. Add that to the step and "
            "to its ensemble."
        )
    return [_request_column(name, workflow.raw.get(name, ColumnSchema()), declared) for name in names]


def _request_column(name: str, trained: ColumnSchema, declared: dict[str, int]) -> RawColumn:
    tensor = name if name in declared else f"{name}__values"
    kind = pb.DataType.Name(declared[tensor])
    numpy_type = triton_to_np_dtype(kind.removeprefix("TYPE_"))
    dtype = TEXT if kind == "TYPE_STRING" else numpy_type and np.dtype(numpy_type).name
    # Early releases record a pandas column of lists as one of objects, like strings.
    objects = trained.dtype == TEXT and dtype != TEXT
    lengths = [name + suffix for suffix in (LENGTHS_SUFFIX, "__lengths", "__offsets") if name + suffix in declared]
    is_list = trained.is_list or tensor != name or bool(lengths)
    if dtype is None or (trained.dtype and (trained.dtype == TEXT) != (dtype == TEXT) and not (objects and is_list)):
        raise NotServableError(
            f"Its input {tensor} is {kind}, and the workflow was fitted on {trained.dtype} values. Correct the type in "
            "the step and in its ensemble."
        )
    if tensor != name and not lengths:
        raise NotServableError(f"It has the input {tensor}, but no {name}{LENGTHS_SUFFIX} or {name}__offsets. Add one.")
    lengths_tensor = next(iter(lengths), name + LENGTHS_SUFFIX) if is_list else None
    return RawColumn(name, tensor, dtype, dtype if objects else trained.dtype or dtype, is_list, lengths_tensor)
