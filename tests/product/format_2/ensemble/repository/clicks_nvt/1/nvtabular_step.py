"""The step for a workflow that can't be compiled. It has NVTabular load and run it, on the CPU."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from old_protocol import Array, RequestError
from step_protocol import (
    TEXT,
    RawColumn,
    ReplyWriter,
    RequestReader,
    Values,
    nulls,
    read_settings,
)

WORKFLOW_FOLDER = "workflow"


class EnvironmentMismatchError(Exception):
    """This Python can't run the workflow as training did."""


class NvtabularStep:
    def __init__(self, folder: Path) -> None:
        self._settings = read_settings(folder)
        self._reader, self._writer = RequestReader(self._settings), ReplyWriter(self._settings)
        self._nvtabular = _fitting_nvtabular(folder, self._settings["needs"])
        self._workflow = self._nvtabular.Workflow.load(str(folder / WORKFLOW_FOLDER))

    def transform_all(self, requests: Sequence[Mapping[str, Array]]) -> list[dict[str, Array] | RequestError]:
        """One at a time, since a user's function may mix the rows that it is given."""
        replies: list[dict[str, Array] | RequestError] = []
        for tensors in requests:
            try:
                replies.append(self._transform(tensors))
            except RequestError as error:
                replies.append(error)
            except Exception as error:  # A workflow can hold any code, and one request must not fail the others.
                cause = f" ({error.__cause__})" if error.__cause__ else ""
                replies.append(RequestError(f"The workflow could not transform the request: {error}{cause}"))
        return replies

    def _transform(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        import pandas  # type: ignore[import-untyped, unused-ignore]

        columns, samples = self._reader.read(tensors)
        # From 1.1, Categorify fails where all of a column's values are null, so such a request gets one more row.
        extra = int(any(nulls(column.flat).all() for column in columns.values()))
        data = {column.name: _series(column, columns[column.name], extra) for column in self._reader.columns}
        for name, dtype in self._settings["unused_inputs"].items():
            data[name] = _zeros(dtype, samples + extra)
        dataset = self._nvtabular.Dataset(pandas.DataFrame(data), cpu=True)
        frame = self._workflow.transform(dataset).to_ddf().compute(scheduler="synchronous")
        if len(frame) != samples + extra:
            raise RequestError(f"The workflow made {len(frame) - extra} rows of the request's {samples}.")
        cats, conts = (
            [_values(frame[name].to_numpy()[:samples]) for name in self._settings[role]] for role in ("cats", "conts")
        )
        return self._writer.write(cats, conts, [samples])[0]


def _fitting_nvtabular(folder: Path, needs: Mapping[str, Any]) -> Any:
    advice = f"Give the step an environment with {needs['description']}, through EXECUTION_ENV_PATH."
    python = "{}.{}".format(*sys.version_info)
    if needs["python"] not in (None, python):
        raise EnvironmentMismatchError(f"{folder} holds bytecode that Python {python} can't run. {advice}")
    try:
        import nvtabular  # type: ignore[import-not-found]
        from nvtabular.ops import categorify  # type: ignore[import-not-found]
    except Exception as error:  # Beside a newer NumPy or pandas, it fails in many ways.
        raise EnvironmentMismatchError(f"{folder} could not import NVTabular: {error}. {advice}") from None
    if needs["reserved_ids"] not in (None, hasattr(categorify, "OOV_OFFSET")):
        raise EnvironmentMismatchError(
            f"NVTabular {nvtabular.__version__} numbers categories differently from the release that saved {folder}, "
            f"so the model would get the wrong keys. {advice}"
        )
    return nvtabular


def _zeros(dtype: str, count: int) -> Array:
    return np.full(count, "", object) if dtype == TEXT else np.zeros(count, dtype)


def _series(column: RawColumn, values: Values, extra: int) -> Any:
    flat = values.flat
    if column.trained_dtype == TEXT:
        flat = np.array([None if text is None else text.decode() for text in flat], object)
    elif np.array_equal(narrow := flat.astype(column.trained_dtype), flat):
        flat = narrow
    flat = np.concatenate([flat, _zeros(TEXT if flat.dtype == object else flat.dtype.name, extra)])
    return flat if values.lengths is None else np.split(flat, values.lengths.cumsum())[: len(values.lengths) + extra]


def _values(cells: Array) -> Values:
    if cells.dtype == object and isinstance(cells[0], (list, np.ndarray)):
        return Values(np.concatenate(list(cells)), np.array([len(cell) for cell in cells], np.int64))
    return Values(cells)
