"""The checks that `verify` makes of a published version, in their order."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from migrate.common.text import listing
from migrate.errors import CheckError, InputError
from migrate.repository.followers import changed_workflow_files
from migrate.repository.versions import Version
from migrate.runners.base import conforming
from migrate.runners.devices import Device, open_runner
from migrate.sources.old_repository.ensembles import Ensemble
from migrate.sources.old_repository.raw_request import RawRequest, Workflow
from migrate.tables.store import changed_files, store_to_read
from migrate.verification.comparison import Comparison, compare_with_recorded, compare_with_source
from migrate.verification.data_score import DataScore, DataSet, score
from migrate.verification.ensemble_check import as_clients_ask, compare_chain, problems_of, through, translated
from migrate.verification.probe import recorded_batch


@dataclass(frozen=True)
class Checks:
    comparison: Comparison | None
    workflow_comparison: Comparison | None
    data: DataScore | None
    changed_files: tuple[Path, ...]
    problems: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        parts = self.comparison, self.workflow_comparison, self.data
        return not (self.changed_files or self.problems) and all(part.passed for part in parts if part)


def run_checks(
    version: Version,
    ensemble: Ensemble | None,
    *,
    device: Device,
    url: str | None,
    inputs: Mapping[str, ArrayLike] | None,
    expected: Mapping[str, ArrayLike] | None,
    tolerance: float | None,
    allow_dynamic_dump: bool,
    data_set: DataSet | None,
) -> Checks:
    """Where files have changed, whatever then goes wrong is a note, since the change is the finding."""
    if expected is not None and inputs is None:
        raise InputError("--expected needs the --input that it was recorded from.")
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise InputError(f"--tolerance should be a number from 0 up, not {tolerance}.")
    problems = problems_of(version)
    changed, notes = [*changed_files(version), *changed_workflow_files(version)], list[str]()
    can_transform = not problems and not changed
    arrays = None if ensemble and not can_transform else inputs
    request = None if arrays is None else translated(arrays, version, ensemble, url)
    given = request.inputs if request else None if arrays is None else conforming(arrays, version.manifest)
    recorded = None
    if given is not None and expected is not None:
        recorded = recorded_batch(version, given, request.outputs_of(expected) if request else expected)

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
    return Checks(comparison, chain, scored, tuple(changed), problems, tuple(notes))
