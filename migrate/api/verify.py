"""`verify`: whether a converted model gives the right answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from migrate.api.urls import takes_urls
from migrate.common.arrays import Arrays
from migrate.common.files import StrPath
from migrate.common.notes import Notes
from migrate.common.paths import check_local
from migrate.common.reports import Block, Report, noted
from migrate.common.text import listing
from migrate.runners.devices import Device
from migrate.sources.old_repository.ensembles import open_model
from migrate.verification.checks import run_checks
from migrate.verification.comparison import Comparison
from migrate.verification.data_score import DataScore, DataSet
from migrate.verification.replay.report import Replay
from migrate.verification.replay.requests import ReplayInput
from migrate.verification.replay.run import ReplayPlan
from migrate.verification.request_files import DataTable, DecimalMark, open_requests


class Verification(Report):
    name: str
    version: int
    passed: bool
    comparison: Comparison | None
    """None where files have changed so much that the model no longer runs."""
    changed_files: tuple[Path, ...]
    data: DataScore | None
    notes: Notes
    workflow_comparison: Comparison | None = None
    """Of sampled raw columns, through the model's NVTabular workflow."""
    problems: tuple[str, ...] = ()
    """Those that `convert` recorded, and any ensemble of the model that can't load."""
    replay: Replay | None = None
    """The comparison row by row, where requests were replayed."""

    def blocks(self) -> Iterator[Block]:
        for part in filter(None, (self.comparison, self.replay, self.workflow_comparison, self.data)):
            yield from part.blocks()
        if self.changed_files:
            yield f"Missing or changed since the conversion: {listing(self.changed_files)}."
        yield from noted(self.notes)
        yield from (f"Problem: {problem}" for problem in self.problems)
        verdict = "FAILED" if not self.passed else self.data.conclusion() if self.data else "passed"
        yield f"{self.name} version {self.version} {verdict}."


@takes_urls(reads="repository")
def verify(
    repository: StrPath,
    *,
    name: str | None = None,
    model_version: int | None = None,
    device: Device = "cpu",
    url: str | None = None,
    inputs: Arrays | DataTable | None = None,
    expected: Arrays | DataTable | None = None,
    expected_columns: Sequence[str] | None = None,
    against: str | None = None,
    against_name: str | None = None,
    max_differing: float = 0,
    tolerance: float | None = None,
    allow_dynamic_dump: bool = False,
    data: StrPath | None = None,
    min_auc: float | None = None,
    label_columns: Sequence[str] | None = None,
    dense_columns: Sequence[str] | None = None,
    key_columns: Sequence[str] | None = None,
    decimal_mark: DecimalMark | None = None,
) -> Verification:
    """Check a model against its checkpoint's forward pass, or replay `inputs` and compare the answers row by row.

    `inputs` are one request, a folder of them or a table. They are compared with the replies in `expected`, or with
    those of the live server at `against`. `max_differing` is the share of rows that may exceed the tolerance.
    `data` also scores labelled Parquet data. The `name` of an NVTabular ensemble takes raw columns.
    A mismatch raises nothing: read the result's `passed`.
    """
    check_local(inputs, expected)
    named = [expected_columns] if isinstance(expected_columns, str) else expected_columns
    plan = ReplayPlan(expected, named, against, against_name, max_differing, decimal_mark)
    plan.check(inputs)
    version, ensemble = open_model(repository, name, model_version)
    requests, columns = None, (dense_columns, key_columns)
    if inputs is not None:
        opened = open_requests(inputs, "--input", decimal_mark)
        # The column options serve --data and a table of requests alike.
        takes_columns = opened.tables and not (ensemble and data)
        requests = ReplayInput(opened, *(columns if takes_columns else (None, None)))
        columns = (None, None) if takes_columns and data is None else columns
    checks = run_checks(
        version,
        ensemble,
        device=device,
        url=url,
        data_set=DataSet.of(data, min_auc, label_columns, *columns),
        requests=requests,
        plan=plan,
        tolerance=tolerance,
        allow_dynamic_dump=allow_dynamic_dump,
    )
    return Verification(
        name=ensemble.name if ensemble else version.name, version=version.number, passed=checks.passed, **vars(checks)
    )
