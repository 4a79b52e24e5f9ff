"""Runs a saved NVTabular workflow, and makes DES, CATCOLUMN and ROWINDEX of the result. Written by hps-migrate."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from category_files import id_range
from old_protocol import Array, RequestError
from stub_check import refuse_a_corrupting_stub


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        refuse_a_corrupting_stub()
        folder = Path(__file__).parent
        settings = json.loads((folder / "step.json").read_text(encoding="utf-8"))
        self._workflow = _load_workflow(folder / "workflow")
        self._key_dtype = settings["key_dtype"]
        schema = self._workflow.output_schema
        self._cats = _columns(schema, settings["cats"], "categorical", sum(settings["slots_per_table"]))
        self._conts = _columns(schema, settings["conts"], "continuous", settings["dense_width"])
        self._slots_per_table, self._slot_columns = settings["slots_per_table"], settings["slot_columns"]
        sizes = _slot_sizes(schema, self._cats, settings["slot_sizes"], args["model_name"])
        self._offsets = np.cumsum([0, *sizes[:-1]], dtype=np.int64)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        from merlin.core.dispatch import make_df  # type: ignore[import-not-found]

        try:
            columns = {tensor.name(): _column(tensor.name(), tensor.as_numpy()) for tensor in request.inputs()}
            tensors = self._old_inputs(self._workflow.transform(make_df(columns)))
        except Exception as error:  # A workflow can hold any code, and one request must not fail the others.
            message = f"The workflow could not transform the request: {error}"
            return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(message))
        return triton.InferenceResponse([triton.Tensor(name, array.reshape(1, -1)) for name, array in tensors.items()])

    def _old_inputs(self, frame: Any) -> dict[str, Array]:
        keys = (_matrix(frame, self._cats, np.int64) + self._offsets)[:, self._slot_columns]
        pointers = [np.arange(len(frame) * slots + 1, dtype=np.int32) for slots in self._slots_per_table]
        return {
            "DES": _matrix(frame, self._conts, np.float32),
            "CATCOLUMN": keys.astype(self._key_dtype),
            "ROWINDEX": np.concatenate(pointers),
        }


def _load_workflow(folder: Path) -> Any:
    try:
        import nvtabular  # type: ignore[import-not-found]
        from nvtabular.ops import categorify  # type: ignore[import-not-found]
    except ImportError as error:
        raise triton.TritonModelException(
            f"{folder} needs NVTabular in the server's Python environment, and importing it failed: {error}"
        ) from None
    saved_reserving = [ids.start > 0 for ids in map(id_range, folder.glob("categories/unique.*")) if ids]
    if any(reserving != hasattr(categorify, "OOV_OFFSET") for reserving in saved_reserving):
        raise triton.TritonModelException(
            f"NVTabular {nvtabular.__version__} numbers categories differently from the release that saved {folder}, "
            "so the model would get the wrong keys. Install the release that its metadata.json names."
        )
    return nvtabular.Workflow.load(str(folder))


def _columns(schema: Any, listed: list[str] | None, tag: str, count: int) -> list[str]:
    from merlin.schema import Tags  # type: ignore[import-not-found]

    names = list(listed or (schema.select_by_tag(Tags(tag)).column_names if count else ()))
    if missing := [name for name in names if name not in schema.column_names]:
        raise triton.TritonModelException(f"The workflow doesn't produce {missing}. It has: {schema.column_names}.")
    if len(names) != count:
        raise triton.TritonModelException(
            f"The model takes {count} {tag} columns, and the workflow has {names}. List the right ones in step.json."
        )
    if lists := [name for name in names if schema[name].is_list]:
        raise triton.TritonModelException(f"{lists} hold lists. Like the old step, this one takes one value a column.")
    return names


def _slot_sizes(schema: Any, cats: list[str], given: list[int] | None, model: str) -> list[int]:
    found = [schema[name].properties.get("embedding_sizes", {}).get("cardinality") for name in cats]
    if given is None and None in found:
        raise triton.TritonModelException(
            f"The workflow has no cardinality for {cats[found.index(None)]!r}, so the slot offsets are unknown. "
            "Convert the repository with --slot-sizes."
        )
    if given is not None and given != found:
        triton.Logger.log_warn(f"{model} uses the slot sizes {given}, and not its workflow's cardinalities {found}.")
    return given or found


def _column(name: str, array: Array) -> Array:
    if array.size != len(array):
        raise RequestError(f"{name} has shape {list(array.shape)}; expected one value for each sample.")
    values = array.reshape(-1)
    return np.array([text.decode() for text in values], object) if values.dtype.kind in "OS" else values


def _matrix(frame: Any, names: list[str], dtype: type) -> Array:
    matrix: Array = np.empty((len(frame), len(names)), dtype)
    for number, name in enumerate(names):
        matrix[:, number] = frame[name].to_numpy()
    return matrix
