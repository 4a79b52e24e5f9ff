"""The one reader of unlabelled requests, a batch at a time and in their order.

requests = open_requests(path, "--input")
for batch in BatchReader(version, ensemble, url).read(requests, notes, keep=["id"]): ...
"""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import NpzFile, Tensors, row_count
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.interface import ROWS
from migrate.repository.manifest import Manifest
from migrate.repository.versions import Version
from migrate.runners.base import conforming
from migrate.sources.old_repository.adapter import read_adapter
from migrate.sources.old_repository.ensembles import Ensemble
from migrate.sources.old_repository.old_request import OldRequest, is_old_request
from migrate.sources.old_repository.raw_request import RawRequest, Workflow
from migrate.sources.old_repository.standalone.old_protocol import scores
from migrate.verification.column_file import BATCH_ROWS, ArrowColumns, batch_rows
from migrate.verification.ensemble_check import check_served, workflow_of
from migrate.verification.request_files import Requests


@dataclass(frozen=True)
class RequestBatch:
    inputs: Tensors
    """The converted model's own, conforming."""
    request: OldRequest | None
    """What to send to a server instead, for the old protocol or an ensemble."""
    kept: ArrowColumns
    rows: int
    origin: str | None
    """Its file or table. None for arrays from memory."""
    start: int
    """The number of its first row there."""


class BatchReader:
    """A `version` that is still staged needs the `repository` that it is for. `manifest` may want fewer inputs."""

    def __init__(
        self,
        version: Version,
        ensemble: Ensemble | None = None,
        url: str | None = None,
        *,
        repository: Path | None = None,
        manifest: Manifest | None = None,
    ) -> None:
        if ensemble:
            check_served(version, url)
        self.version, self.ensemble, self.url = version, ensemble, url
        self._repository, self._manifest = repository, manifest or version.manifest

    @cached_property
    def workflow(self) -> Workflow | None:
        if self.ensemble:
            return workflow_of(self.version, self.ensemble)
        return Workflow.of(self.version, repository=self._repository)

    def read(
        self,
        requests: Requests,
        notes: list[str],
        *,
        dense: Sequence[str] | None = None,
        keys: Sequence[str] | None = None,
        keep: Sequence[str] = (),
    ) -> Generator[RequestBatch, None, None]:
        """`dense` and `keys` name a table's columns. Those in `keep` come along as they are. Adds to `notes`."""
        dense, keys = ([names] if isinstance(names, str) else names for names in (dense, keys))
        keep = list(dict.fromkeys(keep))
        notes += requests.files.notes() if requests.files else ()
        if self.ensemble and (dense or keys):
            raise InputError(f"{self.ensemble.name} finds its raw columns by name, so it takes no column options.")
        if requests.archives and (dense or keys):
            raise InputError("--dense-columns and --key-columns are for tables. Arrays are found by their names.")
        if requests.tables:
            yield from self._from_tables(requests, notes, dense, keys, keep)
        for number, arrays in enumerate(requests.archives):
            yield from self._from_arrays(arrays, str(requests.files.paths[number]) if requests.files else None, keep)

    def reply(self, batch: RequestBatch, outputs: Tensors) -> Tensors:
        """The converted model's `outputs`, as the old protocol or the ensemble gives them if that was asked."""
        if batch.request:
            return batch.request.reply(outputs)
        if self.ensemble and self.workflow:
            ordered = [outputs[name] for name in self.workflow.adapter.layout.outputs]
            return {self.ensemble.output: scores(ordered).reshape(-1)}
        return outputs

    def _from_tables(
        self,
        requests: Requests,
        notes: list[str],
        dense: Sequence[str] | None,
        keys: Sequence[str] | None,
        keep: Sequence[str],
    ) -> Iterator[RequestBatch]:
        from migrate.verification.kept_columns import KeptColumns
        from migrate.verification.table_layout import ensemble_layout, model_layout

        tables, root = requests.tables, requests.files.root if requests.files else None
        if self.ensemble and self.workflow:
            layout = ensemble_layout(tables, root, self.workflow, self.ensemble, self.url)
        else:
            layout = model_layout(tables, root, self._manifest, self.workflow, dense, keys)
        for table in tables:
            table.require(list(layout.cells), layout.advice)
        kept, most, count = KeptColumns(tables, keep), batch_rows(self._manifest), 0
        notes += layout.notes
        for table in tables:
            start = 0
            for stored in table.batches(list(dict.fromkeys([*layout.cells, *keep])), most):
                typed = table.typed(stored, layout.cells, start)
                with placed(str(table), start):
                    batch = self._batch(layout.request(typed, table), kept.of(stored, table), str(table), start)
                yield batch
                start, count = start + row_count(stored), count + 1
            notes += table.notes()
        if not count:
            raise InputError(f"{listing(tables)} has no rows.")
        if self._manifest.mixes_samples and count > 1:
            notes.append(f"This model's scores depend on the other rows of a batch. Each batch had up to {most:,}.")

    def _from_arrays(
        self, arrays: Mapping[str, ArrayLike], origin: str | None, keep: Sequence[str]
    ) -> Iterator[RequestBatch]:
        if absent := [name for name in keep if name not in arrays]:
            raise InputError(f"{origin or 'The request'} has no array {listing(absent)}. It has: {listing(arrays)}.")
        names, start = self._names_in_rows(arrays), 0
        parts: Iterable[Mapping[str, ArrayLike]] = [arrays]
        if names and isinstance(arrays, NpzFile):
            parts = arrays.batches(list(dict.fromkeys([*names, *keep])), BATCH_ROWS)
        for part in parts:
            with placed(origin, start):
                batch = self._batch(self._request(part), _as_columns(part, keep), origin, start)
            yield batch
            start += batch.rows

    def _names_in_rows(self, arrays: Mapping[str, ArrayLike]) -> list[str]:
        """The arrays that a request is made from, if it can be cut between any two rows."""
        specs, names = self._manifest.inputs, []
        if self._manifest.mixes_samples:
            return []
        if not self.ensemble and all(spec.name in arrays for spec in specs):
            return [spec.name for spec in specs] if all(spec.shape[:1] == (ROWS,) for spec in specs) else []
        if not is_old_request(arrays, self.version) and self.workflow and (step := self.workflow.compiled):
            names = list(self.ensemble.columns.values()) if self.ensemble else [each.tensor for each in step.inputs]
            names = [] if any(each.is_list for each in step.inputs) else names
        return names if all(name in arrays for name in names) else []

    def _request(self, arrays: Mapping[str, Any]) -> Mapping[str, ArrayLike] | OldRequest:
        if self.ensemble and self.workflow:
            return RawRequest(arrays, self.workflow, self.ensemble, self.url)
        if all(spec.name in arrays for spec in self._manifest.inputs):
            return arrays
        if is_old_request(arrays, self.version):
            return OldRequest(arrays, self.version, read_adapter(self.version, self._repository))
        if (workflow := self.workflow) and not workflow.compiled:
            raise InputError(
                f"{workflow} needs NVTabular, so give the ids that it makes, as "
                f"{listing(repr(spec.name) for spec in self._manifest.inputs)}, and not raw columns."
            )
        if workflow and workflow.compiled and any(each.tensor in arrays for each in workflow.compiled.inputs):
            return workflow.request(arrays).inputs
        return arrays

    def _batch(
        self, made: Mapping[str, ArrayLike] | OldRequest, kept: ArrowColumns, origin: str | None, start: int
    ) -> RequestBatch:
        request = made if isinstance(made, OldRequest) else None
        inputs = conforming(made.inputs if isinstance(made, OldRequest) else made, self._manifest)
        rows = self._manifest.rows_in(inputs)
        for name in (name for name, column in kept.items() if len(column) != rows):
            raise InputError(f"{name} has {len(kept[name]):,} rows, and the model's inputs have {rows:,}.")
        return RequestBatch(inputs, request, kept, rows, origin, start)


@contextmanager
def placed(origin: str | None, start: int) -> Iterator[None]:
    """Adds to an error where its batch came from, since the rows that it names are counted within the batch."""
    try:
        yield
    except InputError as error:
        if start:
            raise type(error)(f"{error} That is in {origin}, with rows counted from its row {start:,}.") from None
        if origin and origin not in str(error):
            raise type(error)(f"{origin}: {error}") from None
        raise


def _as_columns(arrays: Mapping[str, ArrayLike], names: Sequence[str]) -> ArrowColumns:
    if not names:
        return {}
    from migrate.verification.kept_columns import as_column

    return {name: as_column(name, np.atleast_1d(arrays[name])) for name in names}
