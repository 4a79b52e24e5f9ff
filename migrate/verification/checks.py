"""The checks that `verify` makes of a published version, in their order."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from migrate.common.text import listing
from migrate.common.working_copies import fetch
from migrate.errors import CheckError, InputError
from migrate.repository.followers import changed_workflow_files
from migrate.repository.versions import Version
from migrate.runners.base import conforming
from migrate.runners.devices import Device, open_runner
from migrate.sources.old_repository.ensembles import Ensemble
from migrate.sources.old_repository.raw_request import Workflow
from migrate.tables.store import changed_files, store_to_read
from migrate.verification.comparison import Comparison, compare_with_source
from migrate.verification.data_score import DataScore, DataSet, score
from migrate.verification.ensemble_check import (
    as_clients_ask,
    compare_chain,
    problems_of,
    through,
    translated,
    workflow_of,
)
from migrate.verification.replay.report import Replay
from migrate.verification.replay.requests import ReplayInput
from migrate.verification.replay.run import ReplayPlan, replay


@dataclass(frozen=True)
class Checks:
    comparison: Comparison | None
    replay: Replay | None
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
    requests: ReplayInput | None,
    plan: ReplayPlan,
    tolerance: float | None,
    allow_dynamic_dump: bool,
    data_set: DataSet | None,
) -> Checks:
    """Where files have changed, whatever then goes wrong is a note, since the change is the finding."""
    if tolerance is not None and not 0 <= tolerance < np.inf:
        raise InputError(f"--tolerance should be a number from 0 up, not {tolerance}.")
    fetch(version.folder)
    problems = problems_of(version)
    changed, notes = [*changed_files(version), *changed_workflow_files(version)], list[str]()
    can_transform = not problems and not changed
    requests = None if ensemble and not can_transform else requests
    # One request alone is held to the source layer by layer.
    arrays = requests.only_one if requests and not plan.is_asked_for else None
    request = None if arrays is None else translated(arrays, version, ensemble, url)
    given = request.inputs if request else None if arrays is None else conforming(arrays, version.manifest)

    comparison = replayed = chain = scored = None
    try:
        if (store := store_to_read(version)).addresses:
            notes.append(f"Its tables are in the Redis Cluster at {listing(store.addresses)}.")
        store.allows_changes = bool(changed)
        with open_runner(version, device, url, allow_changes=bool(changed)) as runner:
            if requests and given is None:
                comparison, replayed = replay(
                    store,
                    runner,
                    ensemble,
                    url,
                    requests,
                    plan,
                    tolerance,
                    notes,
                    allow_dynamic_dump=allow_dynamic_dump,
                )
            else:
                asked = as_clients_ask(request, runner, url)
                comparison = compare_with_source(
                    store, asked, given, tolerance, notes, allow_dynamic_dump=allow_dynamic_dump
                )
            if ensemble and requests and not url:
                comparison = through(workflow_of(version, ensemble), comparison)
            if can_transform and requests is None:
                chain = compare_chain(version, ensemble, runner, url, tolerance, notes)
            workflow = Workflow.of(version, ensemble.step if ensemble else None) if can_transform and data_set else None
            scored = score(store, runner, data_set, workflow) if data_set else None
    except (InputError, CheckError) as error:
        if not changed:
            raise
        notes.append(str(error))
    return Checks(comparison, replayed, chain, scored, tuple(changed), problems, tuple(notes))
