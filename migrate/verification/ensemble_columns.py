"""A table's raw columns, under an ensemble's names for them and as its clients would send them."""

from dataclasses import replace
from typing import Any

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.errors import InputError
from migrate.sources.old_repository.ensembles import Ensemble
from migrate.sources.old_repository.pairing import step_settings
from migrate.sources.old_repository.raw_request import Workflow, declared_dtype
from migrate.sources.old_repository.standalone.step_protocol import TEXT, RawColumn, nulls
from migrate.verification.column_file import ArrowColumns
from migrate.verification.parquet_file import may_be_rounded
from migrate.verification.raw_data import cells_of, raw_values


class EnsembleColumns:
    def __init__(self, workflow: Workflow, ensemble: Ensemble) -> None:
        self._ensemble, self._workflow = ensemble, workflow
        self._declared = {tensor.name: tensor for tensor in ensemble.config.input}
        described = step_settings(workflow.folder).get("inputs")
        # The first release's steps have no description.
        columns = [RawColumn(**each) for each in described] if described else list(map(self._plain, ensemble.columns))
        self._columns = {ensemble.columns.get(each.name, each.name): each for each in columns}
        self.cells = cells_of([replace(column, name=name) for name, column in self._columns.items()])

    def for_step(self, batch: ArrowColumns) -> ArrowColumns:
        return {column.name: batch[name] for name, column in self._columns.items()}

    def for_server(self, batch: ArrowColumns) -> Tensors:
        """An input that the workflow doesn't use, such as the label, gets zeros."""
        names, rows, tensors = self._ensemble.columns, len(next(iter(batch.values()))), {}
        in_runs = any(each.is_list and each.tensor != each.name for each in self._columns.values())
        for name, column in self._columns.items():
            values, lengths = raw_values(column, batch[name])
            values = self._sendable(name, column, values)
            if column.is_list:
                lengths = np.ones(rows, np.int64) if lengths is None else lengths
                if (own := column.lengths_tensor) and own in names:
                    tensors[names[own]] = np.append(0, lengths.cumsum()) if own.endswith("__offsets") else lengths
                elif lengths.min() != lengths.max():
                    raise InputError(f"{name} has lists of several lengths, and {self._ensemble.name} can't take them.")
                values = values if in_runs else _padded(values, lengths)
            tensors[names[column.tensor]] = values
        for name, tensor in self._declared.items():
            if name not in tensors and not tensor.optional:
                tensors[name] = np.zeros(rows, "S1" if self._dtype(name) == "object" else self._dtype(name))
        return {name: array[None] if in_runs and self._rank(name) == 2 else array for name, array in tensors.items()}

    def _sendable(self, name: str, column: RawColumn, values: Array) -> Array:
        dtype = np.dtype(self._dtype(self._ensemble.columns[column.tensor]))
        if dtype.kind != "f" and nulls(values).any():
            problem = "missing values"
        elif dtype.kind in "iub" and values.dtype.kind == "f":
            if ((np.abs(values) < 2.0**53) & (values == np.rint(values))).all():
                return values.astype(np.int64)
            problem = "fractions"
        elif dtype.kind == "f" and "int" in column.trained_dtype and _would_round(values, dtype):
            problem = "such large integers"
        else:
            return values
        advice = (
            f" With --name {self._workflow.version.name} in its place, the workflow runs on this machine and takes "
            "them as training did, and only the model is called on a server."
        )
        raise InputError(
            f"{name} has {problem}, and {self._ensemble.name} takes it as {dtype.name.replace('object', 'strings')}, "
            f"which can't carry them to a server. Write what your clients send instead."
            + (advice if self._workflow.compiled else "")
        )

    def _plain(self, name: str) -> RawColumn:
        dtype = self._dtype(self._ensemble.columns[name]).replace("object", TEXT)
        return RawColumn(name, name, dtype, dtype)

    def _dtype(self, name: str) -> str:
        return declared_dtype(self._declared[name].data_type)

    def _rank(self, name: str) -> int:
        return len(self._declared[name].dims) + bool(self._ensemble.config.max_batch_size)


def _would_round(values: Array, dtype: np.dtype[Any]) -> bool:
    return values.dtype.kind in "iuf" and bool(may_be_rounded(values.astype(dtype)).any())


def _padded(values: Array, lengths: Array) -> Array:
    matrix = np.full((len(lengths), max(1, lengths.max())), b"" if values.dtype.kind == "O" else 0, values.dtype)
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = values
    return matrix
