"""Two separate findings on fp16 or int8 rows: whether lookups give the stored rows, and what rounding them cost."""

from collections.abc import Iterator
from contextlib import closing, nullcontext

import numpy as np
import onnx

from migrate.common.arrays import Array, Tensors
from migrate.common.reports import Block, Report
from migrate.common.text import counted
from migrate.graph.embedded import rounded_lookups
from migrate.repository.versions import ONNX_FILE, Version
from migrate.runners.base import Runner
from migrate.runners.cpu import CpuRunner
from migrate.tables.scan import ScanningLookup
from migrate.tables.store import TableStore
from migrate.tables.table import Table, open_folder
from migrate.verification.probe import Batch

_SAMPLED_ROWS = 2048


class Rounding(Report):
    rows: str
    lookups_checked: int
    """On this machine's CPU. 0 where it has no table files to check them against."""
    lookups_wrong: int
    worst_shift: float | None
    mean_shift: float | None
    """How far the rounding moved the answers to the compared requests. None where only the source could tell."""

    def blocks(self) -> Iterator[Block]:
        checked, stored = counted(self.lookups_checked, "lookup"), f"the stored {self.rows} rows"
        if self.lookups_wrong:
            exact = f"Of {checked} on this machine's CPU, {self.lookups_wrong:,} DO NOT GIVE {stored}."
        elif self.lookups_checked:
            exact = f"{checked} on this machine's CPU gave exactly {stored}."
        else:
            exact = f"No lookup was checked against {stored}, whose files are not on this machine."
        if self.worst_shift is None:
            shift = "Without the source, the error above includes the rounding of the rows: give a --tolerance for it."
        else:
            moved = f"{self.mean_shift:.1e} on average, and {self.worst_shift:.1e} at most"
            shift = f"Rounding the rows moved these answers by {moved}."
        yield f"{exact}\n{shift}"


class RoundingTotal:
    """Over batches that are seen one at a time."""

    def __init__(self, store: TableStore, runner: Runner) -> None:
        self._store, self._runner = store, runner
        self._first_inputs: Tensors = {}
        self._has_shifts, self._worst, self._sum, self._count = False, 0.0, 0.0, 0

    def add(self, batch: Batch) -> None:
        self._first_inputs = self._first_inputs or batch.inputs
        for name, unrounded in batch.unrounded.items():
            moved = _distance(batch.expected[name], unrounded).astype(np.float64)
            self._has_shifts, self._worst = True, float(np.max(moved, initial=self._worst))
            self._sum, self._count = self._sum + float(moved.sum()), self._count + moved.size

    def result(self) -> Rounding | None:
        """None for float32 rows."""
        store, manifest = self._store, self._store.version.manifest
        if not (manifest.options.row_format.rounds and manifest.tables):
            return None
        embedded = store.version.target.embeds_tables
        pairs = _embedded_lookups(store, self._runner, self._first_inputs) if embedded else _store_lookups(store)
        wrong = np.concatenate([[], *((found != stored).any(axis=-1).ravel() for found, stored in pairs)])
        return Rounding(
            rows=manifest.options.rows,
            lookups_checked=len(wrong),
            lookups_wrong=int(wrong.sum()),
            worst_shift=self._worst if self._has_shifts else None,
            mean_shift=self._sum / max(1, self._count) if self._has_shifts else None,
        )


def rounding_of(store: TableStore, runner: Runner, batches: list[Batch]) -> Rounding | None:
    total = RoundingTotal(store, runner)
    for batch in batches:
        total.add(batch)
    return total.result()


def _distance(rounded: Array, unrounded: Array) -> Array:
    """An output that is no float, such as the id of the best item, has moved by 1 if it has changed."""
    distance: Array = np.abs(rounded - unrounded) if unrounded.dtype.kind == "f" else rounded != unrounded
    return distance


def _store_lookups(store: TableStore) -> Iterator[tuple[Array, Array]]:
    """The vectors that the store gives for evenly spread keys, beside those keys' rows in the file."""
    for number, record in enumerate(store.version.manifest.tables):
        if (store.version.folder / record.folder).is_dir():
            table = _files(store.version, number)
            rows = np.linspace(0, table.records - 1, min(table.records, _SAMPLED_ROWS)).round().astype(np.int64)
            assert table.keys
            yield (
                store.open(number).lookup(table.keys.take(rows)[:, 0]),
                table.row_format.decode(table.vectors.take(rows)),
            )


def _embedded_lookups(store: TableStore, runner: Runner, inputs: Tensors) -> Iterator[tuple[Array, Array]]:
    """The same, for the keys that the graph looks up in answering `inputs`."""
    version = store.version
    lookups = list(rounded_lookups(onnx.load(version.folder / ONNX_FILE, load_external_data=False)))
    with nullcontext(runner) if isinstance(runner, CpuRunner) else closing(CpuRunner(version, store)) as on_cpu:
        tensors = on_cpu.trace(inputs, [name for _, *names in lookups for name in names])
    for number, keys, vectors in lookups:
        default = version.manifest.tables[number].default
        yield tensors[vectors], ScanningLookup(_files(version, number)).lookup(tensors[keys], default)


def _files(version: Version, number: int) -> Table:
    record = version.manifest.tables[number]
    return open_folder(version.folder / record.folder, record.width, version.manifest.options.row_format)
