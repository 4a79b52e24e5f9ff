"""The version being served, as the one that --max-regression compares with."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from migrate.errors import CheckError, InputError
from migrate.repository.followers import check_workflow_files
from migrate.repository.versions import Version
from migrate.runners.base import Runner
from migrate.runners.cpu import CpuRunner
from migrate.sources.old_repository.raw_request import Workflow
from migrate.tables.store import file_store, store_to_read


@dataclass(frozen=True)
class Baseline:
    version: Version
    runner: Runner
    own_workflow: Workflow | None
    """None where it takes the same inputs as the new version."""


@contextmanager
def baseline_of(served: Version, new_workflow: Workflow | None) -> Iterator[Baseline]:
    with blamed_on(served):
        workflow = Workflow.of(served)
        if not (workflow and new_workflow) or workflow.folder == new_workflow.folder:
            workflow = None
        else:
            check_workflow_files(served)
            if workflow.compiled is None:
                raise InputError(f"Its workflow, {workflow}, needs NVTabular, so only a server can run it.")
        # Files spare a Redis Cluster that is in service, but may have been removed since they were pushed.
        has_files = all((served.folder / table.folder).is_dir() for table in served.manifest.tables)
        runner = CpuRunner(served, file_store(served) if has_files else store_to_read(served))
    with closing(runner):
        yield Baseline(served, runner, workflow)


@contextmanager
def blamed_on(served: Version) -> Iterator[None]:
    """What is wrong with it says nothing of the new version, so it must not look like a failed gate."""
    try:
        yield
    except (CheckError, InputError) as error:
        raise InputError(
            f"--max-regression can't score {served}, which is being served. {error}\n"
            "To update all the same, use --min-auc in its place."
        ) from error
