"""`--input`: the requests of a replay, each with the place that a person can find it by."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Tensors
from migrate.repository.versions import Version
from migrate.sources.old_repository.ensembles import Ensemble
from migrate.sources.old_repository.old_request import OldRequest
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.verification.column_file import Cells, ColumnFile
from migrate.verification.request_batches import BatchReader, placed
from migrate.verification.request_files import Requests

_LOGGED_REQUESTS_AT_ONCE = 64


@dataclass(frozen=True)
class Replayed:
    """One request, or one batch of a long file's rows."""

    source: str
    first_row: int
    rows: int
    inputs: Tensors
    """The converted model's own."""
    client: OldRequest | None
    """What a client sent, if that was the old protocol or an ensemble's raw columns."""

    def __str__(self) -> str:
        return f"{self.source}, from row {self.first_row:,}" if self.first_row else self.source


@dataclass(frozen=True)
class ReplayInput:
    requests: Requests
    dense_columns: Sequence[str] | None
    key_columns: Sequence[str] | None

    @property
    def only_one(self) -> Mapping[str, ArrayLike] | None:
        return self.requests.archives[0] if len(self.requests.archives) == 1 else None

    @property
    def archives(self) -> dict[str, Path]:
        """The .npz files, by their `source`."""
        files = self.requests.files
        return {self._source(str(path)): path for path in files.paths} if files and self.requests.archives else {}

    def read(
        self, version: Version, ensemble: Ensemble | None, url: str | None, against: str | None, notes: list[str]
    ) -> Iterator[Replayed]:
        tables = self.requests.tables
        if tables and not ensemble and tables[0].has(INPUTS[1:]):
            notes += self.requests.files.notes() if self.requests.files else ()
            for table in tables:
                yield from _logged(table, self._source(str(table)), version)
            return
        reader = BatchReader(version, ensemble, url)
        if against and ensemble and reader.workflow and reader.workflow.compiled:
            reader.url = url or against  # Any server needs the columns as clients send them.
        for batch in reader.read(self.requests, notes, dense=self.dense_columns, keys=self.key_columns):
            yield Replayed(self._source(batch.origin), batch.start, batch.rows, batch.inputs, batch.request)

    def _source(self, origin: str | None) -> str:
        if origin is None or (files := self.requests.files) is None:
            return "the inputs"
        return origin.removeprefix(f"{files.root}/")


def _logged(table: ColumnFile, source: str, version: Version) -> Iterator[Replayed]:
    """Each row is a whole request in the old protocol, with a list for each tensor."""
    from migrate.verification.parquet_file import numbers

    cells = {n: Cells("numbers" if n == "DES" else "integers", are_lists=True) for n in INPUTS if table.has([n])}
    table.require([*cells, *INPUTS[1:]])
    number = 0
    for batch in table.batches(list(cells), _LOGGED_REQUESTS_AT_ONCE):
        columns = []
        for name, column in table.typed(batch, cells, number).items():
            values, counts = numbers(column, f"{table}, column {name!r}", whole=name != "DES")
            columns.append(np.split(values, counts.cumsum()[:-1]))
        for arrays in zip(*columns, strict=True):
            with placed(place := f"{source}, request {number}", 0):
                request = OldRequest(dict(zip(cells, arrays, strict=True)), version)
            yield Replayed(place, 0, version.manifest.rows_in(request.inputs), request.inputs, request)
            number += 1
