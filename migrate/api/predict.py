"""`predict`: a converted model's answers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import Field, PrivateAttr

from migrate.api.urls import takes_urls
from migrate.common.arrays import Arrays
from migrate.common.files import StrPath
from migrate.common.notes import Notes
from migrate.common.read_ahead import read_ahead
from migrate.common.reports import Block, Grid, Report, other_notes, to_do
from migrate.common.text import counted
from migrate.runners.devices import Device, open_runner
from migrate.scoring.held_scores import HeldScores
from migrate.scoring.score_files import check_apart, score_file, write_scores
from migrate.scoring.scorer import OutputSummary, Scorer, kept_names
from migrate.sources.old_repository.ensembles import open_model
from migrate.verification.request_batches import BatchReader
from migrate.verification.request_files import DataTable, DecimalMark, open_requests


class Prediction(Report):
    name: str
    version: int
    runner: str
    rows: int
    output: Path | None
    notes: Notes
    outputs: dict[str, Any] = Field(exclude=True)
    """An array for each output, of its type and shape. The old protocol's one output is flat, and an ensemble's.

    Empty where Parquet, CSV or several files were streamed into `output`.
    """
    _summaries: dict[str, OutputSummary] = PrivateAttr(default_factory=dict)
    _held: HeldScores = PrivateAttr(default_factory=HeldScores)

    def to_arrow(self) -> Any:
        """The kept columns and the scores as a `pyarrow.Table`, as a Parquet output has them."""
        return self._held.table()

    def blocks(self) -> Iterator[Block]:
        saved = f", saved in {self.output}" if self.output else ""
        yield f"{counted(self.rows, 'prediction')} from {self.name} version {self.version} ({self.runner}){saved}."
        yield from to_do(self.notes)
        yield Grid(
            ("output", "shape", "least", "mean", "most"),
            [
                (name, each.shape, *(f"{value:.4g}" for value in (each.least, each.mean, each.most)))
                for name, each in self._summaries.items()
            ],
        )
        yield from other_notes(self.notes)


@takes_urls(reads="repository", saves="output")
def predict(
    repository: StrPath,
    inputs: Arrays | DataTable,
    output: StrPath | None = None,
    *,
    name: str | None = None,
    model_version: int | None = None,
    device: Device = "cpu",
    url: str | None = None,
    keep_columns: Sequence[str] | None = None,
    dense_columns: Sequence[str] | None = None,
    key_columns: Sequence[str] | None = None,
    decimal_mark: DecimalMark | None = None,
) -> Prediction:
    """Run the version being served: its ONNX on the CPU, its engine with `device="gpu"`, or a Triton at `url`.

    `inputs` is Parquet, CSV or .npz, arrays by name, or a pandas or Arrow table. `output` is written as Parquet, CSV
    or .npz, by its extension. A model from an old repository also takes DES, CATCOLUMN and ROWINDEX, and then answers
    in the old protocol. The `name` of its NVTabular ensemble takes raw columns.
    """
    target = None if output is None else score_file(output)
    version, ensemble = open_model(repository, name, model_version)
    requests, notes = open_requests(inputs, "--input", decimal_mark), list(version.manifest.problems)
    if target:
        check_apart(target, requests)
    reader, kept, held = BatchReader(version, ensemble, url), kept_names(keep_columns, requests), HeldScores()
    batches = reader.read(requests, notes, dense=dense_columns, keys=key_columns, keep=list(kept.values()))
    with ExitStack() as stack:
        stack.enter_context(closing(batches))
        if requests.may_exceed_memory:
            batches = stack.enter_context(closing(read_ahead(batches)))
        first = next(batches)  # Before the model is loaded, so that bad input is refused at once.
        runner = stack.enter_context(open_runner(version, device, url))
        scorer = Scorer(reader, runner, model_version)
        scored = stack.enter_context(closing(scorer.score(chain([first], batches), kept, requests.rows)))
        if target:
            write_scores(target, scored if requests.may_exceed_memory else map(held.add, scored))
        else:
            held.batches += scored
    result = Prediction(
        name=scorer.name,
        version=version.number,
        runner=runner.description,
        rows=scorer.rows,
        output=target,
        notes=(*notes, *scorer.warnings),
        outputs=held.outputs(),
    )
    result._summaries, result._held = scorer.summaries, held
    return result
