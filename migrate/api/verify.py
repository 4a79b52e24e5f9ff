"""`verify`: whether a converted model gives the right answers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from migrate.api.predict import as_arrays
from migrate.common.arrays import Arrays
from migrate.common.files import StrPath
from migrate.common.paths import check_local
from migrate.common.reports import Block, Report, noted
from migrate.common.text import listing
from migrate.errors import CheckError, InputError
from migrate.repository.followers import changed_workflow_files
from migrate.runners.base import conforming
from migrate.runners.devices import Device, open_runner
from migrate.sources.old_repository.ensembles import open_model
from migrate.sources.old_repository.raw_request import RawRequest, Workflow
from migrate.tables.store import changed_files, store_to_read
from migrate.verification.comparison import Comparison, compare_with_recorded, compare_with_source
from migrate.verification.data_score import DataScore, DataSet, score
from migrate.verification.ensemble_check import as_clients_ask, compare_chain, problems_of, through, translated
from migrate.verification.probe import recorded_batch


class Verification(Report):
    name: str
    version: int
    passed: bool
    comparison: Comparison | None
    """None where files have changed so much that the model no longer runs."""
    changed_files: tuple[Path, ...]
    data: DataScore | None
    notes: tuple[str, ...]
    workflow_comparison: Comparison | None = None
    """Of sampled raw columns, through the model's NVTabular workflow."""
    problems: tuple[str, ...] = ()
    """Those that `convert` recorded, and any ensemble of the model that can't load."""

    def blocks(self) -> Iterator[Block]:
        for part in filter(None, (self.comparison, self.workflow_comparison, self.data)):
            yield from part.blocks()
        if self.changed_files:
            yield f"Missing or changed since the conversion: {listing(self.changed_files)}."
        yield from noted(self.notes)
        yield from (f"Problem: {problem}" for problem in self.problems)
        verdict = "FAILED" if not self.passed else self.data.conclusion() if self.data else "passed"
        yield f"{self.name} version {self.version} {verdict}."


def verify(
    repository: StrPath,
    *,
    name: str | None = None,
    model_version: int | None = None,
    device: Device = "cpu",
    url: str | None = None,
    inputs: Arrays | None = None,
    expected: Arrays | None = None,
    tolerance: float | None = None,
    allow_dynamic_dump: bool = False,
    data: StrPath | None = None,
    min_auc: float | None = None,
    label_columns: Sequence[str] | None = None,
    dense_columns: Sequence[str] | None = None,
    key_columns: Sequence[str] | None = None,
) -> Verification:
    """Check a model against its checkpoint's forward pass, or against `inputs` and `expected` from HugeCTR.

    `data` also scores labelled Parquet data. The `name` of an NVTabular ensemble takes raw columns.
    A mismatch raises nothing: read the result's `passed`.
    """
    check_local(inputs, expected)
    version, ensemble = open_model(repository, name, model_version)
    data_set = DataSet.of(data, min_auc, label_columns, dense_columns, key_columns)
    if expected is not None and inputs is None:
        raise InputError("--expected needs the --input that it was recorded from.")
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise InputError(f"--tolerance should be a number from 0 up, not {tolerance}.")
    problems = problems_of(version)
    changed, notes = [*changed_files(version), *changed_workflow_files(version)], list[str]()
    can_transform = not problems and not changed
    arrays = None if inputs is None or (ensemble and not can_transform) else as_arrays(inputs)
    request = None if arrays is None else translated(arrays, version, ensemble, url)
    given = request.inputs if request else None if arrays is None else conforming(arrays, version.manifest)
    recorded = None
    if given is not None and expected is not None:
        answers = as_arrays(expected)
        recorded = recorded_batch(version, given, request.outputs_of(answers) if request else answers)

    comparison = chain = scored = None
    try:
        if (store := store_to_read(version)).addresses:
            notes.append(f"Its tables are in the Redis Cluster at {listing(store.addresses)}.")
        store.allows_changes = bool(changed)
        with open_runner(version, device, url, allow_changes=bool(changed)) as runner:
            asked = as_clients_ask(request, runner, url)
            if recorded:
                comparison = compare_with_recorded(store, asked, recorded, tolerance)
            else:
                comparison = compare_with_source(
                    store, asked, given, tolerance, notes, allow_dynamic_dump=allow_dynamic_dump
                )
            if isinstance(request, RawRequest) and not url:
                comparison = through(request.workflow, comparison)
            if can_transform and given is None:
                chain = compare_chain(version, ensemble, runner, url, tolerance, notes)
            workflow = Workflow.of(version, ensemble.step if ensemble else None) if can_transform and data_set else None
            scored = score(store, runner, data_set, workflow) if data_set else None
    except (InputError, CheckError) as error:
        if not changed:
            raise
        notes.append(str(error))
    return Verification(
        name=ensemble.name if ensemble else version.name,
        version=version.number,
        passed=not (changed or problems) and all(part.passed for part in (comparison, chain, scored) if part),
        comparison=comparison,
        changed_files=tuple(changed),
        data=scored,
        notes=tuple(notes),
        workflow_comparison=chain,
        problems=problems,
    )
