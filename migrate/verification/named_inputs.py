"""A table with a column for each of a model's inputs, which is how an ONNX model's are found."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from migrate.common.arrays import Array, Tensors, has_shape
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.interface import ROWS, TensorSpec
from migrate.verification.column_file import ArrowColumns, Cells, ColumnFile
from migrate.verification.parquet_file import flattened, is_list, numbers, plain


class NamedInputs:
    """`dense` are columns that go side by side into the model's one float input, and `keys` into its integer one."""

    def __init__(self, specs: Sequence[TensorSpec], dense: Sequence[str] | None, keys: Sequence[str] | None) -> None:
        if odd := [f"{spec.name!r} {spec.shown_shape}" for spec in specs if spec.shape[:1] != (ROWS,)]:
            raise InputError(
                f"A table has a row for each sample, and these inputs of the model don't: {listing(odd)}. "
                "Give each request as an .npz file, or give a folder of them."
            )
        self._columns: dict[TensorSpec, Sequence[str]] = {spec: [spec.name] for spec in specs}
        for flag, names, kinds, what in (
            ("--dense-columns", dense, "f", "float"),
            ("--key-columns", keys, "iu", "integer"),
        ):
            fitting = [spec for spec in specs if np.dtype(spec.dtype).kind in kinds]
            if names and len(fitting) != 1:
                raise InputError(
                    f"{flag} needs a model with one {what} input, and this has "
                    f"{listing(spec.name for spec in fitting) or 'none'}. Name a column after each input instead."
                )
            if names:
                self._columns[fitting[0]] = names
        self.cells = {
            name: Cells("integers" if _is_whole(spec) else "numbers")
            for spec in sorted(specs, key=_is_whole)
            for name in self._columns[spec]
        }

    def inputs_in(self, batch: ArrowColumns, file: ColumnFile) -> Tensors:
        inputs = {}
        for spec, names in self._columns.items():
            parts = [_matrix(batch[name], spec, f"{file}, column {name!r}") for name in names]
            if _is_whole(spec) and len({part.dtype for part in parts}) > 1:
                parts = [_signed(part, f"{file}, column {name!r}") for part, name in zip(parts, names, strict=True)]
            inputs[spec.name] = _shaped(np.concatenate(parts, axis=1), spec, f"{file}, in {listing(names)},")
        return inputs


def _is_whole(spec: TensorSpec) -> bool:
    return np.dtype(spec.dtype).kind in "iu"


def _matrix(column: Any, spec: TensorSpec, where: str) -> Array:
    """[rows, values]. Nested lists must have the input's own sizes, or a transposed one would pass."""
    rows, sizes, column = len(column), [], plain(column)
    while is_list(column):
        column, lengths = flattened(column)
        if len(lengths) and lengths.min() != lengths.max():
            raise InputError(
                f"{where} has lists of {lengths.min()} to {lengths.max()} values, and the model takes "
                f"{spec.shown_shape}. Pad them to one length, as training did."
            )
        sizes.append(int(lengths.max(initial=0)))
    if len(sizes) > 1 and not has_shape(np.broadcast_to(0, sizes), spec.dims[1:]):
        raise InputError(f"{where} has nested lists of shape {sizes}, and the model takes {spec.shown_shape}.")
    column = column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column
    values, counts = numbers(column, where, whole=_is_whole(spec))
    return values.reshape(rows, int(counts.sum()) // rows)


def _signed(integers: Array, where: str) -> Array:
    """NumPy would join signed and unsigned integers as floats."""
    if integers.size and int(integers.max()) >= 2**63:
        raise InputError(f"{where} has values that don't fit int64.")
    return integers.astype(np.int64)


def _shaped(matrix: Array, spec: TensorSpec, where: str) -> Array:
    dims, width = spec.dims[1:], matrix.shape[1]
    fixed = prod(size for size in dims if size >= 0)
    if dims.count(-1) > 1:
        raise InputError(f"{spec.name!r} {spec.shown_shape} has several sizes that a request chooses. Give .npz files.")
    if width % fixed if -1 in dims else width != fixed:
        raise InputError(f"{where} has {width} values in a row, and {spec.name!r} takes {spec.shown_shape}.")
    return matrix.reshape(len(matrix), *(width // fixed if size < 0 else size for size in dims))
