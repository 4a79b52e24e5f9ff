"""`--expected`: recorded replies, paired with the requests by their files' names or row by row."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.arrays import Array, Arrays, NpzFile, Tensors
from migrate.common.files import absolute, visible_entries
from migrate.common.text import counted, listing
from migrate.errors import InputError, os_errors_as
from migrate.repository.interface import ROWS, TensorSpec
from migrate.repository.versions import Version
from migrate.sources.old_repository.adapter import read_adapter
from migrate.sources.old_repository.ensembles import Ensemble
from migrate.sources.old_repository.old_request import split_scores
from migrate.verification.column_file import BATCH_ROWS, Cells, ColumnFile
from migrate.verification.probe import recorded_batch
from migrate.verification.replay.requests import Replayed
from migrate.verification.replay.text_scores import read_scores
from migrate.verification.request_files import DataTable, DecimalMark, kind_of, open_requests


@dataclass(frozen=True)
class ReplyReading:
    version: Version
    ensemble: Ensemble | None
    columns: Sequence[str] | None
    decimal_mark: DecimalMark | None


class RecordedReplies:
    description = "the recorded predictions"

    def __init__(
        self, expected: Arrays | DataTable, reading: ReplyReading, archives: dict[str, Path], notes: list[str]
    ) -> None:
        """`archives` are the request files, if they are .npz."""
        self._reading = reading
        self._given = absolute(expected) if isinstance(expected, str | os.PathLike) else expected
        with os_errors_as(InputError, "read --expected"):
            folder = self._given if isinstance(self._given, Path) and self._given.is_dir() else None
            self._pairs = _paired(archives, folder, notes) if archives and folder else {}
        self._open: _ReplyFile | None = None

    def answer(self, request: Replayed) -> Tensors:
        given = self._pairs[request.source] if self._pairs else self._given
        if self._open is None or self._open.given is not given:
            self.finish()
            self._open = _ReplyFile(given, self._reading, request)
        return self._open.take(request)

    def finish(self) -> None:
        if self._open:
            self._open.finish()


def _paired(archives: dict[str, Path], folder: Path, notes: list[str]) -> dict[str, Path]:
    """The reply to each request file. One that has no namesake beside it may hold its own."""
    files = visible_entries(folder)
    by_name: dict[str, list[Path]] = {}
    for file in files:
        for name in {file.name, file.stem}:
            by_name.setdefault(name, []).append(file)
    found = {}
    for source, path in archives.items():
        namesakes = by_name.get(path.stem, [])
        found[source] = [each for each in namesakes if each != path] or namesakes
    if missing := [name for name, replies in found.items() if not replies]:
        raise InputError(
            f"--expected {folder} has no reply to {len(missing):,} of {counted(len(found), 'request')}: "
            f"{listing(missing)}. A reply has its request's name, with any extension."
        )
    for name, replies in found.items():
        if len(replies) > 1:
            raise InputError(f"The reply to {name} could be {listing(replies)}. Keep one of them in --expected.")
    if unused := sorted(set(files).difference(archives.values(), *found.values())):
        notes.append(f"No request goes with these in {folder}: {listing(each.name for each in unused)}.")
    return {name: replies[0] for name, replies in found.items()}


class _Values:
    """One array or column of replies, end to end."""

    def __init__(self, parts: Iterator[Array]) -> None:
        self._parts, self._rest, self.taken = parts, np.empty(0), 0

    def take(self, count: int) -> Array:
        """Fewer where they have run out."""
        parts, size = [self._rest] if self._rest.size else [], self._rest.size
        while size < count and (part := next(self._parts, None)) is not None:
            parts.append(part.reshape(-1))
            size += part.size
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts or [self._rest])
        self._rest, self.taken = joined[count:], self.taken + min(count, size)
        return joined[:count]

    def left(self) -> int:
        return self._rest.size + sum(part.size for part in self._parts)


class _ReplyFile:
    def __init__(
        self, given: Path | Mapping[str, ArrayLike] | DataTable, reading: ReplyReading, first: Replayed
    ) -> None:
        version, columns, client = reading.version, reading.columns, reading.ensemble or first.client
        self.given, self._version, self._rows = given, version, 0
        self._client_output = client.output if client else None
        self._name = f"--expected {given}" if isinstance(given, Path) else "--expected"
        with os_errors_as(InputError, "read --expected"):
            kind = kind_of(given) if isinstance(given, Path) and not given.is_dir() else "tables"
        opened = NpzFile(given) if isinstance(given, Path) and kind == "npz" else given
        self._arrays = opened if isinstance(opened, Mapping) else None
        self._streams: list[tuple[str, int, _Values]] = []
        """Side by side they are the outputs. Each has a name for messages, and so many values for each row."""
        specs = version.manifest.outputs
        if not all(spec.shape[:1] == (ROWS,) and spec.width for spec in specs):
            if self._arrays is None or columns:
                raise InputError(f"{version} has outputs that aren't so many values a row. Give .npz files of them.")
        elif self._arrays is not None:
            for name, width, spec in self._form(list(self._arrays), columns):
                self._streams.append((f" in {name!r}", width, _Values(self._array(self._arrays, name, spec))))
        elif kind or not isinstance(given, Path) or given.name.endswith("file_list.txt"):
            if not (tables := open_requests(given, "--expected", reading.decimal_mark).tables):
                raise InputError(f"{self._name} has .npz files, which go only with a folder of .npz requests.")
            for name, width, spec in self._form(tables[0].names, columns):
                self._streams.append((f" in {name!r}", width, _Values(self._columns(tables, name, spec))))
        elif columns:
            raise InputError(f"{self._name} is plain text, which has no names for --expected-columns to choose from.")
        else:
            self._streams.append(("", sum(spec.width for spec in specs), _Values(read_scores(given))))

    def take(self, request: Replayed) -> Tensors:
        self._rows += request.rows
        if self._arrays is not None and not self._streams:
            if self._rows > request.rows:
                raise InputError(f"{self._name} is one reply. Give a folder with one for each request.")
            return recorded_batch(self._version, request.inputs, self._arrays).expected
        parts = []
        for place, width, values in self._streams:
            if len(part := values.take(request.rows * width)) < request.rows * width:
                raise InputError(
                    f"{self._name} has only {counted(values.taken, 'value')}{place}, so it has no reply to row "
                    f"{request.first_row + len(part) // width:,} of {request.source}. Each row needs {width}."
                )
            parts.append(part.reshape(request.rows, width))
        return split_scores(parts, self._version.manifest.outputs)

    def finish(self) -> None:
        for place, width, values in self._streams:
            if left := values.left():
                raise InputError(
                    f"{self._name} has {values.taken + left:,} values{place}, and its requests have "
                    f"{counted(self._rows, 'row')} of {width}, so they may not belong together."
                    + ("" if place else " HugeCTR's export_predictions adds to a file that is already there.")
                )

    def _form(self, names: Sequence[str], columns: Sequence[str] | None) -> list[tuple[str, int, TensorSpec | None]]:
        """What to read: each output, or all side by side as the old protocol has them, or each value of a row."""
        specs = self._version.manifest.outputs
        total = sum(spec.width for spec in specs)
        forms: list[list[tuple[str, int, TensorSpec | None]]]
        if columns and len(columns) == len(specs):
            forms = [[(name, spec.width, spec) for name, spec in zip(columns, specs, strict=True)]]
        elif columns and len(columns) in (1, total):
            forms = [[(name, total // len(columns), None) for name in columns]]
        elif columns:
            raise InputError(f"Give --expected-columns one name for each output: {listing(s.name for s in specs)}.")
        elif self._client_output:
            forms = [[(self._client_output, total, None)]]
        else:
            forms = [[(spec.name, spec.width, spec) for spec in specs]]
            if adapter := read_adapter(self._version):
                # A table's column named as the model's own output is more often its true labels.
                forms.insert(self._arrays is not None, [(adapter.output, total, None)])
        for form in forms:
            if all(name in names for name, _, _ in form):
                return form
        wanted = " or ".join(listing(repr(name) for name, _, _ in form) for form in forms)
        raise InputError(
            f"{self._name} lacks the output {wanted}. It has: {listing(map(repr, names), 50)}. "
            "If the predictions have another name, give it as --expected-columns."
        )

    def _array(self, arrays: Mapping[str, ArrayLike], name: str, spec: TensorSpec | None) -> Iterator[Array]:
        parts: Any = arrays.batches([name], BATCH_ROWS) if isinstance(arrays, NpzFile) else [arrays]
        for array in (np.asarray(part[name]) for part in parts):
            if spec and array.ndim > 1 and list(array.shape[1:]) != spec.dims[1:]:
                raise InputError(
                    f"{self._name} has {name!r} in rows of shape {list(array.shape[1:])}; expected {spec.dims[1:]}."
                )
            yield self._checked(name, array, spec)

    def _columns(self, tables: Sequence[ColumnFile], name: str, spec: TensorSpec | None) -> Iterator[Array]:
        return (self._checked(name, part, spec) for table in tables for part in _column(table, name, spec))

    def _checked(self, name: str, array: Array, spec: TensorSpec | None) -> Array:
        is_float = spec is None or np.dtype(spec.dtype).kind == "f"
        if array.size and array.dtype.kind not in ("f" if is_float else "iub"):
            raise InputError(
                f"{self._name} has {name!r} as {array.dtype}; expected {'floats' if is_float else 'integers'}."
            )
        return array


def _column(table: ColumnFile, name: str, spec: TensorSpec | None) -> Iterator[Array]:
    """A null is NaN."""
    from migrate.verification.parquet_file import flattened, is_list, plain

    table.require([name])
    is_float, start = spec is None or np.dtype(spec.dtype).kind == "f", 0
    cells = {name: Cells("numbers" if is_float else "integers", may_be_missing=True)}
    for batch in table.batches([name], BATCH_ROWS):
        if is_list(column := plain(table.typed(batch, cells, start)[name])):
            column, counts = flattened(column)
            if not counts.all():
                raise InputError(f"{table} has no reply in row {start + counts.argmin():,} of {name!r}.")
        yield column.to_numpy(zero_copy_only=False)
        start += len(batch[name])
