"""Scores batches of requests, on this machine or on a server."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from migrate.common.arrays import Array, Tensors
from migrate.common.progress import progress
from migrate.common.text import listing, without_marks
from migrate.errors import InputError
from migrate.runners.base import Runner, finite, predict_in_batches
from migrate.runners.cpu import CpuRunner
from migrate.verification.column_file import ArrowColumns
from migrate.verification.request_batches import BatchReader, RequestBatch, placed
from migrate.verification.request_files import Requests
from migrate.verification.slot_audit import misplaced_keys

_MANY_BATCHES = 8


@dataclass(frozen=True)
class ScoredBatch:
    outputs: Tensors
    kept: ArrowColumns
    rows: int
    is_flat: bool
    """Whether the one output has the rows' scores end to end, as in the old protocol."""


@dataclass
class OutputSummary:
    shape: list[int]
    least: float = np.inf
    most: float = -np.inf
    total: float = 0
    count: int = 0

    def add(self, name: str, array: Array) -> None:
        if self.count and self.shape:
            self.shape[0] += len(array)
        if list(array.shape[1:]) != self.shape[1:]:
            raise InputError(
                f"The output {name!r} has rows of shape {self.shape[1:]} for some requests and {list(array.shape[1:])} "
                "for others, so they can't be joined. Pad the requests to one length, or score them apart."
            )
        if array.size:
            self.least, self.most = min(self.least, float(array.min())), max(self.most, float(array.max()))
            self.total, self.count = self.total + float(array.sum(dtype=np.float64)), self.count + array.size

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else np.nan


@dataclass
class Scorer:
    """It counts what it has scored."""

    reader: BatchReader
    runner: Runner
    model_version: int | None
    """As the user gave it."""
    name: str = ""
    """Of the model that answered."""
    rows: int = 0
    summaries: dict[str, OutputSummary] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def score(
        self, batches: Iterable[RequestBatch], kept: Mapping[str, str], rows: int | None
    ) -> Generator[ScoredBatch, None, None]:
        """`kept` is from `kept_names`, and `rows` for the progress bar."""
        with progress("Scoring", rows) as advance:
            for batch in self._score(batches, kept):
                yield batch
                advance(batch.rows)

    def _score(self, batches: Iterable[RequestBatch], kept: Mapping[str, str]) -> Iterator[ScoredBatch]:
        version, ensemble, manifest = self.reader.version, self.reader.ensemble, self.reader.version.manifest
        many = _MANY_BATCHES * manifest.options.max_batch_size
        for batch in batches:
            if isinstance(self.runner, CpuRunner) and self.rows <= many < self.rows + batch.rows:
                self.runner.prepare_to_serve()
            with placed(batch.origin, batch.start):
                outputs = finite(self._answer(batch), manifest)
                if self.summaries and list(outputs) != list(self.summaries):
                    raise InputError(
                        f"This request is answered with {listing(outputs)}, and the earlier ones with "
                        f"{listing(self.summaries)}. Score those in the old protocol apart from the others."
                    )
                for name, array in outputs.items():
                    self.summaries.setdefault(name, OutputSummary(list(array.shape))).add(name, array)
            for name in (name for name in kept if name in outputs):
                raise InputError(
                    f"--keep-columns has {name}, and so does the model's output. Give the copy another name, as in "
                    f"--keep-columns given_{name}={kept[name]}."
                )
            if not (batch.start or self.warnings):
                self.warnings = misplaced_keys(manifest, batch.inputs)
            self.name, self.rows = (batch.request or ensemble or version).name, self.rows + batch.rows
            columns = {name: batch.kept[source] for name, source in kept.items()}
            yield ScoredBatch(outputs, columns, batch.rows, is_flat=bool(batch.request or ensemble))

    def _answer(self, batch: RequestBatch) -> Tensors:
        if batch.request and self.reader.url is not None:
            return batch.request.send(self.reader.url, self.model_version)
        outputs = predict_in_batches(self.runner, batch.inputs, self.reader.version.manifest.batch_rows)
        return self.reader.reply(batch, outputs)


def kept_names(given: Sequence[str] | None, requests: Requests) -> dict[str, str]:
    """The input's column for each name in the output. NEW=OLD renames one, unless a column has that very name."""
    kept: dict[str, str] = {}
    for word in map(without_marks, [given] if isinstance(given, str) else map(str, given or ())):
        exists = any(table.has([word]) for table in requests.tables) or any(word in each for each in requests.archives)
        name, source = (word, word) if exists or "=" not in word else map(str.strip, word.split("=", 1))
        if not name or kept.setdefault(name, source) != source:
            raise InputError(f"--keep-columns should give each column a name of its own; found {word!r}.")
    return kept
