"""Data as it was before the workflow. Categorify keeps its columns' names, so the values must tell."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from migrate.common.arrays import Array, Tensors, join_rows
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.manifest import Manifest
from migrate.sources.old_repository.raw_request import Workflow
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.standalone.step_protocol import TEXT, RawColumn
from migrate.verification import parquet
from migrate.verification.column_file import ArrowColumns, Cells, ColumnFile
from migrate.verification.parquet_file import ParquetFile, as_floats, flattened, is_list, may_be_rounded, plain

_ROWS_LOOKED_AT = 4096


def is_raw(
    step: CompiledStep, files: Sequence[ColumnFile], root: Path | None, key_columns: Sequence[str] | None
) -> bool:
    described, file = None if key_columns else parquet.described_columns(files, root), files[0]
    is_described = bool(key_columns or (described and described.keys))
    wanted = [column.name for column in step.inputs]
    if not file.has(wanted):
        return False
    found = ((each, batch) for each in files if each.has(wanted) for batch in each.batches(wanted, _ROWS_LOOKED_AT))
    file, batch = next(found, (file, {}))
    values = {name: _values(_as_numbers(file, batch, name))[0] for name in batch}
    if batch and any(_had_integers(column) and _has_fractions(values[column.name]) for column in step.inputs):
        return False
    cats, conts, total = step.settings["cats"], step.settings["conts"], sum(step.settings["slot_sizes"])
    return (
        not is_described
        or not files[0].has([*cats, *conts])
        or any(not _could_be_ids(values[name], total) for name in cats if name in values)
        or any(values[name].dtype.kind == "f" and np.isnan(values[name]).any() for name in conts if name in values)
    )


def label_columns(files: list[ParquetFile], root: Path, manifest: Manifest, named: Sequence[str] | None) -> list[str]:
    """Those named, else those in NVTabular's metadata, else those with the outputs' names."""
    described = None if named else parquet.described_columns(files, root)
    labels = list(named or (described and described.labels) or sorted(spec.name for spec in manifest.outputs))
    if not named and not files[0].has(labels):
        raise InputError(f"{files[0].path} has raw columns, and none named {listing(labels)}. Give --label-columns.")
    return labels


def cells_of(columns: Sequence[RawColumn]) -> dict[str, Cells]:
    return {
        each.name: Cells(
            "text" if each.trained_dtype == TEXT else "integers" if _had_integers(each) else "numbers",
            may_be_missing=True,
            are_lists=each.is_list,
        )
        for each in columns
    }


def transformed(batch: ArrowColumns, workflow: Workflow) -> Tensors:
    """The model's inputs. A null is a null, as it was in training.

    The step takes a null as NaN, and floats would round the large ids beside it. So such rows go through apart.
    """
    assert workflow.compiled
    columns = workflow.compiled.inputs

    def request(rows: ArrowColumns) -> Tensors:
        return workflow.request(dict(pair for each in columns for pair in _tensors(each, rows[each.name]))).inputs

    at_risk = [plain(batch[each.name]) for each in columns if _had_integers(each) and not each.is_list]
    if not (gaps := [np.asarray(each.is_null()) for each in at_risk if _has_gaps_among_large_ids(each)]):
        return request(batch)
    patterns = np.unique(np.stack(gaps, axis=1), axis=0, return_inverse=True)[1].reshape(-1)
    order = np.argsort(patterns, kind="stable")
    groups = np.split(order, np.bincount(patterns).cumsum()[:-1])
    joined = join_rows([request({name: column.take(rows) for name, column in batch.items()}) for rows in groups])
    return {name: array[np.argsort(order)] for name, array in joined.items()}


def raw_values(column: RawColumn, stored: Any) -> tuple[Array, Array | None]:
    """End to end, with each row's length if they are lists."""
    values, lengths = _values(stored)
    if lengths is not None and not column.is_list and (lengths != 1).any():
        raise InputError(f"{column.name} holds lists; expected one value for each sample.")
    if column.trained_dtype != TEXT and values.dtype.kind == "O" and set(map(type, values)) <= {bool, type(None)}:
        values = values.astype(np.float64)  # Booleans with nulls, or nothing but nulls.
    if _had_integers(column) and values.dtype.kind == "f" and may_be_rounded(values).any():
        raise InputError(
            f"{column.name} has an integer that is too large to be exact in {values.dtype}, so it may have been "
            "rounded. Keep the column as integers. pandas needs the type Int64 for those with gaps."
        )
    return values, lengths


def _tensors(column: RawColumn, stored: Any) -> Iterator[tuple[str, Array]]:
    values, lengths = raw_values(column, stored)
    yield column.tensor, values
    if name := column.lengths_tensor:
        lengths = np.ones(len(values), np.int64) if lengths is None else lengths
        yield name, np.append(0, lengths.cumsum()) if name.endswith("__offsets") else lengths


def _values(stored: Any) -> tuple[Array, Array | None]:
    stored, lengths = plain(stored), None
    if is_list(stored):
        stored, lengths = flattened(stored)
    if pa.types.is_decimal(stored.type):
        stored = as_floats(stored) if stored.type.scale else stored.cast(pa.int64())
    return stored.to_numpy(zero_copy_only=False), lengths


def _had_integers(column: RawColumn) -> bool:
    return column.trained_dtype.startswith(("int", "uint"))


def _has_gaps_among_large_ids(column: Any) -> bool:
    if not column.null_count or not (pa.types.is_integer(column.type) or pa.types.is_decimal(column.type)):
        return False
    return bool(may_be_rounded(_values(column)[0]).any())


def _as_numbers(file: ColumnFile, batch: ArrowColumns, name: str) -> Any:
    """If they can be, since CSV doesn't tell a workflow's ids from its raw strings."""
    try:
        return file.typed(batch, {name: Cells("numbers", may_be_missing=True)}, 0)[name]
    except InputError:
        return batch[name]


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((values[np.isfinite(values)] % 1).any())


def _could_be_ids(values: Array, total: int) -> bool:
    return values.dtype.kind in "iuf" and not _has_fractions(values) and bool(((values >= 0) & (values < total)).all())
