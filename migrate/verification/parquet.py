"""Labelled Parquet data, read as HugeCTR's reader does and a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.common.json_files import read_json, read_text
from migrate.common.schema import Index, OneOrMany, Schema, parse
from migrate.common.text import counted, listing
from migrate.errors import InputError, MachineError, install_extra
from migrate.repository.manifest import Manifest, SlotRecord

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
except ImportError as missing:
    raise MachineError(f"--data needs pyarrow ({missing}). {install_extra('parquet')}") from missing

_BATCH_ROWS = 16_384
_METADATA_FILE = "_metadata.json"


@dataclass(frozen=True)
class Columns:
    labels: Sequence[str]
    dense: Sequence[str]
    keys: Sequence[str]
    """One for each slot, in the model's order."""


class _Column(Schema):
    col_name: str
    index: Index


class _Metadata(Schema):
    labels: OneOrMany[_Column]
    conts: OneOrMany[_Column] = ()
    cats: OneOrMany[_Column] = ()


def find_files(path: Path) -> list[Path]:
    if path.is_dir():
        listed = path / "_file_list.txt"
        files = _listed_files(listed) if listed.is_file() else sorted(path.glob("[!._]*.parquet"))
    elif not path.is_file():
        raise InputError(f"--data {path} doesn't exist.")
    else:
        files = _listed_files(path) if path.suffix.lower() == ".txt" else [path]
    if not files:
        raise InputError(f"{path} has no Parquet files.")
    return files


def count_rows(files: list[Path]) -> int:
    return sum(_open(file).metadata.num_rows for file in files)


def find_columns(
    first: Path,
    manifest: Manifest,
    labels: Sequence[str] | None,
    dense: Sequence[str] | None,
    keys: Sequence[str] | None,
) -> Columns:
    """Those that the user named, and the rest from NVTabular's metadata."""
    if not any(spec.dtype == "float32" for spec in manifest.inputs):
        dense = ()
    if labels is None or dense is None or keys is None:
        described = _described_columns(first)
        labels, keys = labels or described.labels, keys or described.keys
        dense = described.dense if dense is None else dense
    if len(keys) != len(manifest.slots):
        raise InputError(
            f"The data has {counted(len(keys), 'categorical column')} ({listing(keys)}), and the model has "
            f"{counted(len(manifest.slots), 'slot')}. Name one for each slot with --key-columns."
        )
    return Columns(labels, dense, keys)


def read_batches(files: list[Path], columns: Columns, manifest: Manifest) -> Iterator[tuple[Tensors, Array]]:
    """The model's inputs, and the label columns side by side."""
    wanted = list(dict.fromkeys([*columns.labels, *columns.dense, *columns.keys]))
    rows = manifest.options.max_batch_size if manifest.mixes_samples else _BATCH_ROWS
    for file in files:
        reader = _open(file)
        if absent := [name for name in wanted if name not in reader.schema_arrow.names]:
            raise InputError(
                f"{file} has no column {listing(absent)}. It has: {listing(reader.schema_arrow.names, 50)}."
            )
        try:
            for batch in reader.iter_batches(rows, columns=wanted):
                yield _inputs(batch, columns, manifest, file), _side_by_side(batch, columns.labels, file)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file} can't be read: {error}") from error


def _listed_files(path: Path) -> list[Path]:
    count, *names = [line.strip() for line in read_text(path).splitlines() if line.strip()] or [""]
    if count != str(len(names)):
        raise InputError(
            f"{path} should start with the number of files that follow, {len(names)}; found {count[:40]!r}."
        )
    files = []
    for name in names:
        # Its paths are the training machine's, so a file of that name beside the list comes first.
        candidates = [path.parent / Path(name).name, path.parent / name, Path(name)]
        unique = sum(Path(other).name == Path(name).name for other in names) == 1
        if not (found := [file for file in candidates[0 if unique else 1 :] if file.is_file()]):
            raise InputError(f"{path} lists {name}, which is neither there nor beside the list.")
        files.append(found[0])
    return files


def _open(file: Path) -> Any:
    try:
        return pq.ParquetFile(file)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is not a readable Parquet file: {error}") from error


def _described_columns(file: Path) -> Columns:
    path = file.parent / _METADATA_FILE
    if not path.is_file():
        raise InputError(f"{path} is missing, so name the columns: --label-columns, --dense-columns and --key-columns.")
    metadata, names = parse(_Metadata, read_json(path), str(path)), _open(file).schema_arrow.names

    def in_file_order(columns: tuple[_Column, ...]) -> list[str]:
        for column in columns:
            if names[column.index : column.index + 1] != [column.col_name]:
                raise InputError(
                    f"{path} puts {column.col_name!r} at index {column.index}, but {file.name} doesn't. HugeCTR goes "
                    "by index. Name the columns that it read with --label-columns, --dense-columns and --key-columns."
                )
        return [column.col_name for column in sorted(columns, key=lambda column: column.index)]

    return Columns(in_file_order(metadata.labels), in_file_order(metadata.conts), in_file_order(metadata.cats))


def _inputs(batch: Any, columns: Columns, manifest: Manifest, file: Path) -> Tensors:
    inputs = {}
    for spec in manifest.inputs:
        if spec.dtype == "float32":
            inputs[spec.name] = _side_by_side(batch, columns.dense, file)
        else:
            inputs[spec.name] = np.full((batch.num_rows, spec.width), manifest.options.padding_key, np.int64)
    for slot, name in zip(manifest.slots, columns.keys, strict=True):
        _fill_slot(inputs[slot.input], slot, *_values(batch, name, file), f"{file}, column {name!r}")
    return inputs


def _fill_slot(target: Array, slot: SlotRecord, keys: Array, counts: Array, where: str) -> None:
    if keys.dtype.kind not in "iu":
        raise InputError(f"{where} holds {keys.dtype}; expected integer ids, as Categorify writes.")
    if counts.max() > slot.width:
        raise InputError(
            f"{where} has {counts.max()} keys in one row, and its slot holds {slot.width}. "
            "Check the column order, or convert with a larger --nnz-per-slot."
        )
    target[:, slot.start : slot.start + slot.width][np.arange(slot.width) < counts[:, None]] = keys


def _side_by_side(batch: Any, names: Sequence[str], file: Path) -> Array:
    parts = [np.empty((batch.num_rows, 0))]
    for name in names:
        values, counts = _values(batch, name, file)
        if values.dtype.kind not in "fiub" or counts.min() != counts.max():
            raise InputError(f"{file}, column {name!r} should hold the same count of numbers in every row.")
        parts.append(values.reshape(batch.num_rows, counts[0]))
    return np.concatenate(parts, axis=1)


def _values(batch: Any, name: str, file: Path) -> tuple[Array, Array]:
    """A column's values end to end, and how many each row has."""
    column, counts = batch.column(name), np.ones(batch.num_rows, np.int64)
    if hasattr(column.type, "value_field"):
        column, counts = column.flatten(), pc.list_value_length(column).fill_null(0).to_numpy()
    if column.null_count:
        raise InputError(f"{file}, column {name!r} has nulls, which HugeCTR's reader doesn't take. Fill them first.")
    return column.to_numpy(zero_copy_only=False), counts
