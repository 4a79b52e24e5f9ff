"""Scores a staged version on labelled data, and keeps it from being published if it fails."""

from contextlib import closing, nullcontext

from migrate.errors import CheckError
from migrate.repository.history import unfinished_update
from migrate.repository.versions import Version
from migrate.runners.cpu import CpuRunner
from migrate.sources.old_repository.raw_request import Workflow
from migrate.tables.store import file_store
from migrate.verification.baseline import baseline_of
from migrate.verification.data_score import DataScore, DataSet, score


def gate(staged: Version, served: Version, data: DataSet, workflow: Workflow | None) -> DataScore:
    with (
        closing(CpuRunner(staged, store := file_store(staged))) as runner,
        nullcontext() if data.max_regression is None else baseline_of(served, workflow) as baseline,
    ):
        scored = score(store, runner, data, workflow, baseline)
    if not scored.passed:
        raise CheckError(
            f"{staged} failed on the data and was not published.{_left_waiting(served)}\n\n{scored}", data=scored
        )
    return scored


def _left_waiting(served: Version) -> str:
    """It may hold the very weights that have just failed."""
    waiting = unfinished_update(served.repository, served.name)
    if waiting is None:
        return ""
    return (
        f" Version {waiting.number}, from an earlier update, is still waiting, and was not scored now. If it has the "
        "same weights, don't run build or tables push, which would serve it. The next update that passes supersedes it."
    )
