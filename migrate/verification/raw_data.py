"""Labelled Parquet data as it was before the workflow. Categorify keeps its columns' names, so the values must tell."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from migrate.common.arrays import Array, Tensors
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.manifest import Manifest
from migrate.sources.old_repository.raw_request import Workflow
from migrate.sources.old_repository.standalone.compiled_step import CompiledStep
from migrate.sources.old_repository.standalone.step_protocol import RawColumn
from migrate.verification import parquet
from migrate.verification.parquet_file import ParquetFile, plain

_ROWS_LOOKED_AT = 4096


def is_raw(step: CompiledStep, files: list[ParquetFile], root: Path, key_columns: Sequence[str] | None) -> bool:
    described, file = None if key_columns else parquet.described_columns(files, root), files[0]
    is_described = bool(key_columns or (described and described.keys))
    names = {*file.names, *file.partitions}
    if not names.issuperset(column.name for column in step.inputs):
        return False
    batch = next(file.batches([column.name for column in step.inputs], _ROWS_LOOKED_AT))
    values = {name: _values(column)[0] for name, column in batch.items()}
    if any(
        column.trained_dtype.startswith(("int", "uint")) and _has_fractions(values[column.name])
        for column in step.inputs
    ):
        return False
    cats, conts, total = step.settings["cats"], step.settings["conts"], sum(step.settings["slot_sizes"])
    return (
        not is_described
        or not names.issuperset([*cats, *conts])
        or any(not _could_be_ids(values[name], total) for name in cats if name in values)
        or any(values[name].dtype.kind == "f" and np.isnan(values[name]).any() for name in conts if name in values)
    )


def label_columns(files: list[ParquetFile], root: Path, manifest: Manifest, named: Sequence[str] | None) -> list[str]:
    """Those named, else those in NVTabular's metadata, else those with the outputs' names."""
    described = None if named else parquet.described_columns(files, root)
    labels = list(named or (described and described.labels) or sorted(spec.name for spec in manifest.outputs))
    if not named and not {*files[0].names, *files[0].partitions}.issuperset(labels):
        raise InputError(f"{files[0].path} has raw columns, and none named {listing(labels)}. Give --label-columns.")
    return labels


def read_batches(files: list[ParquetFile], labels: list[str], workflow: Workflow) -> Iterator[tuple[Tensors, Array]]:
    """The model's inputs, and the label columns side by side. A null is a null, as it was in training."""
    assert workflow.compiled
    columns = workflow.compiled.inputs
    names = list(dict.fromkeys([*labels, *(column.name for column in columns)]))
    for file in files:
        file.require(names)
        for batch in file.batches(names, parquet.batch_rows(workflow.version.manifest)):
            tensors = {name: array for column in columns for name, array in _tensors(column, batch[column.name])}
            try:
                inputs = workflow.request(tensors).inputs
            except InputError as error:
                raise InputError(f"{file.path} can't go through {workflow}. {error}") from None
            yield inputs, parquet.labels_in(batch, labels, file.path)


def _tensors(column: RawColumn, stored: Any) -> Iterator[tuple[str, Array]]:
    values, lengths = _values(stored)
    yield column.tensor, values
    if name := column.lengths_tensor:
        lengths = np.ones(len(values), np.int64) if lengths is None else lengths
        yield name, np.append(0, lengths.cumsum()) if name.endswith("__offsets") else lengths


def _values(stored: Any) -> tuple[Array, Array | None]:
    """End to end, with each row's length if they are lists."""
    stored, lengths = plain(stored), None
    if hasattr(stored.type, "value_field"):
        stored, lengths = plain(stored.flatten()), pc.list_value_length(stored).fill_null(0).to_numpy()
    if pa.types.is_decimal(stored.type):
        stored = stored.cast(pa.float64() if stored.type.scale else pa.int64())
    return stored.to_numpy(zero_copy_only=False), lengths


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((values[np.isfinite(values)] % 1).any())


def _could_be_ids(values: Array, total: int) -> bool:
    return values.dtype.kind in "iuf" and not _has_fractions(values) and bool(((values >= 0) & (values < total)).all())
