"""Columns of labels, dense values and slots, read as HugeCTR's Parquet reader does and a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from migrate.common.arrays import Array, Tensors, join_rows
from migrate.common.json_files import read_json
from migrate.common.schema import Index, OneOrMany, Schema, parse
from migrate.common.text import counted, listing, without_marks
from migrate.errors import InputError
from migrate.repository.manifest import Manifest, SlotRecord
from migrate.verification.column_file import ArrowColumns, Cells, ColumnFile, batch_rows
from migrate.verification.data_files import DataFiles
from migrate.verification.parquet_file import ParquetFile, numbers

METADATA_FILE = "_metadata.json"
_NAME_THEM = "--label-columns, --dense-columns and --key-columns"


@dataclass(frozen=True)
class Columns:
    labels: Sequence[str]
    dense: Sequence[str]
    keys: Sequence[str]
    """One for each slot, in the model's order."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.labels, *self.dense, *self.keys]))

    @property
    def cells(self) -> dict[str, Cells]:
        return {name: Cells("integers" if name in self.keys else "numbers") for name in self.names}


class _Column(Schema):
    col_name: str
    index: Index


class _Metadata(Schema):
    labels: OneOrMany[_Column] = ()
    conts: OneOrMany[_Column] = ()
    cats: OneOrMany[_Column] = ()


def open_files(found: DataFiles) -> list[ParquetFile]:
    """Those that have rows. A writer's empty parts may lack the columns too."""
    return [file for file in map(ParquetFile, found.paths) if file.rows]


def find_columns(
    files: list[ParquetFile],
    root: Path,
    manifest: Manifest,
    labels: Sequence[str] | None,
    dense: Sequence[str] | None,
    keys: Sequence[str] | None,
) -> Columns:
    """Those that the user named, and the rest from NVTabular's metadata. Every file must have them."""
    if all(spec.holds_keys for spec in manifest.inputs):
        dense = ()
    if labels is None or dense is None or keys is None:
        if (described := described_columns(files, root)) is None:
            raise InputError(f"{root / METADATA_FILE} is missing, so name the columns: {_NAME_THEM}.")
        labels, keys = labels or described.labels, keys or described.keys
        dense = described.dense if dense is None else dense
    _check_key_count(keys, manifest)
    columns = Columns(*([without_marks(name) for name in names] for names in (labels, dense, keys)))
    for file in files:
        file.require(columns.names)
    return columns


def _check_key_count(keys: Sequence[str], manifest: Manifest) -> None:
    if len(keys) != len(manifest.slots):
        raise InputError(
            f"The data has {counted(len(keys), 'categorical column')} ({listing(keys)}), and the model has "
            f"{counted(len(manifest.slots), 'slot')}. Name one for each slot with --key-columns."
        )


def input_columns(
    manifest: Manifest, described: Columns | None, dense: Sequence[str] | None, keys: Sequence[str] | None
) -> Columns | None:
    """As `find_columns`, with no labels. None if some are neither named nor described."""
    if all(spec.holds_keys for spec in manifest.inputs):
        dense = ()
    if described:
        dense, keys = described.dense if dense is None else dense, keys or described.keys
    if dense is None or keys is None:
        return None
    _check_key_count(keys, manifest)
    return Columns((), *([without_marks(name) for name in names] for names in (dense, keys)))


def inputs_in(batch: ArrowColumns, columns: Columns, manifest: Manifest, file: ColumnFile) -> Tensors:
    return _inputs(batch, _side_by_side(batch, columns.dense, file), columns, manifest, file)


def read_batches(files: list[ParquetFile], columns: Columns, manifest: Manifest) -> Iterator[tuple[Tensors, Array]]:
    """The model's inputs, and the label columns side by side. Small files share a batch where that changes no score."""
    most = batch_rows(manifest)
    inputs: list[Tensors] = []
    labels: list[Array] = []
    rows, widths = 0, None
    for file in files:
        for batch in file.batches(columns.names, most):
            dense = _side_by_side(batch, columns.dense, file)
            labels.append(labels_in(batch, columns.labels, file))
            if (own := (dense.shape[1], labels[-1].shape[1])) != (widths := widths or own):
                raise InputError(
                    f"{file.path} has lists of another length than earlier rows, in a dense or label column."
                )
            inputs.append(_inputs(batch, dense, columns, manifest, file))
            rows += len(labels[-1])
            if manifest.mixes_samples or rows >= most:
                yield join_rows(inputs), np.concatenate(labels)
                inputs, labels, rows = [], [], 0
    if rows:
        yield join_rows(inputs), np.concatenate(labels)


def labels_in(batch: ArrowColumns, names: Sequence[str], file: ColumnFile) -> Array:
    if not np.isin(labels := _side_by_side(batch, names, file), (0, 1)).all():
        raise InputError(f"{file}: the label columns ({listing(names)}) should hold only 0 and 1.")
    return labels


def described_columns(files: Sequence[ColumnFile], root: Path | None) -> Columns | None:
    firsts = {file.path.parent: file for file in reversed(files) if file.path}
    described = {path: firsts[folder] for folder in firsts if root and (path := _metadata_file(folder, root))}
    if not described:
        return None
    (first, columns), *others = ((path, _columns_in(path, file)) for path, file in described.items())
    for path, other in others:
        if other != columns:
            raise InputError(f"{first} and {path} describe different columns. Give one data set, or {_NAME_THEM}.")
    return columns


def _metadata_file(folder: Path, root: Path) -> Path | None:
    """The nearest, from a file's own folder up to the one that was given."""
    places = [folder, *(parent for parent in folder.parents if parent.is_relative_to(root)), root]
    return next((place / METADATA_FILE for place in places if (place / METADATA_FILE).is_file()), None)


def _columns_in(path: Path, file: ColumnFile) -> Columns:
    metadata = parse(_Metadata, read_json(path), str(path))
    groups = metadata.labels, metadata.conts, metadata.cats
    moved = {column.index for group in groups for column in group if column.col_name in file.partitions}
    # Data that is to be scored has no labels yet, and often training's description.
    moved |= {column.index for column in metadata.labels if not file.has([without_marks(column.col_name)])}

    def in_file_order(columns: tuple[_Column, ...]) -> list[str]:
        for column in columns if isinstance(file, ParquetFile) else ():
            index = column.index - sum(other < column.index for other in moved)
            if column.index not in moved and file.names[index : index + 1] != [without_marks(column.col_name)]:
                raise InputError(
                    f"{path} puts {column.col_name!r} at index {column.index}, but {file} doesn't. HugeCTR "
                    f"goes by index. Name the columns that it read with {_NAME_THEM}."
                )
        return [column.col_name for column in sorted(columns, key=lambda column: column.index)]

    return Columns(*map(in_file_order, groups))


def _inputs(batch: ArrowColumns, dense: Array, columns: Columns, manifest: Manifest, file: ColumnFile) -> Tensors:
    inputs = {}
    for spec in manifest.inputs:
        is_dense = not spec.holds_keys
        inputs[spec.name] = (
            dense if is_dense else np.full((len(dense), spec.width), manifest.options.padding_key, np.int64)
        )
    for slot, name in zip(manifest.slots, columns.keys, strict=True):
        where = f"{file}, column {name!r}"
        _fill_slot(inputs[slot.input], slot, *numbers(batch[name], where, whole=True), where)
    return inputs


def _fill_slot(target: Array, slot: SlotRecord, keys: Array, counts: Array, where: str) -> None:
    if counts.max() > slot.width:
        raise InputError(
            f"{where} has {counts.max()} keys in one row, and its slot holds {slot.width}. "
            "Check the column order, or convert with a larger --nnz-per-slot."
        )
    target[:, slot.start : slot.start + slot.width][np.arange(slot.width) < counts[:, None]] = keys


def _side_by_side(batch: ArrowColumns, names: Sequence[str], file: ColumnFile) -> Array:
    rows = len(next(iter(batch.values())))
    parts = [np.empty((rows, 0))]
    for name in names:
        where = f"{file}, column {name!r}"
        values, counts = numbers(batch[name], where)
        if counts.min() != counts.max():
            raise InputError(f"{where} should hold the same count of numbers in every row.")
        if not np.isfinite(values).all():
            raise InputError(f"{where} has NaN or infinity. Fill them first.")
        parts.append(values.reshape(rows, counts[0]))
    return np.concatenate(parts, axis=1)
