"""The next version of a model: its weights and, for a migrated model, the workflow that they belong with."""

from dataclasses import dataclass

from migrate.errors import InputError
from migrate.options import WorkflowHash, make_options
from migrate.repository.followers import adapter_folder
from migrate.repository.history import unfinished_update
from migrate.repository.staging import check_output
from migrate.repository.versions import GRAPH_FILE, Version, versions_of
from migrate.sources.base import Source, SourceModel
from migrate.sources.hugectr.slot_sizes import SlotSizes, read_slot_sizes
from migrate.sources.kinds import load_successor
from migrate.sources.old_repository.exports import Retraining, read_retraining
from migrate.sources.old_repository.next_step import add_step
from migrate.sources.old_repository.workflow.step_config import step_options


@dataclass(frozen=True)
class Successor:
    served: Version
    model: SourceModel
    notes: list[str]
    retraining: Retraining | None = None
    workflow_hash: WorkflowHash | None = None

    @classmethod
    def read(
        cls, served: Version, files: Source, slot_sizes: SlotSizes | None, workflow_hash: WorkflowHash | None
    ) -> "Successor":
        check_output(served.repository, files.folder)
        last = _version_to_repeat(served)
        slot_sizes, files = read_slot_sizes(slot_sizes, files, last.folder / GRAPH_FILE)
        sizes, hashing = make_options(slot_sizes=slot_sizes).slot_sizes, step_options(workflow_hash, None).workflow_hash
        if adapter_folder(served) and not files.is_onnx:
            new = read_retraining(served, last, files, sizes, hashing)
            return cls(served, new.model, new.notes, new, hashing)
        if hashing or sizes not in (None, last.manifest.options.slot_sizes):
            raise InputError(
                f"--slot-sizes and --workflow-hash change only with a workflow, and {served.name} has none. "
                "Convert the checkpoint under another --name."
            )
        return cls(served, *load_successor(last, files))

    @property
    def has_new_workflow(self) -> bool:
        return bool(self.retraining and self.retraining.step)

    def add_workflow(self, staged: Version) -> None:
        """The new one, or else the one being served, with whatever is wrong with it."""
        if self.retraining and self.has_new_workflow:
            self.notes.extend(add_step(staged, self.served, self.retraining, self.workflow_hash))
        elif (manifest := self.served.manifest).workflow or manifest.problems:
            staged.amend(workflow=manifest.workflow, problems=manifest.problems)


def _version_to_repeat(served: Version) -> Version:
    """The newest, unless its slot sizes may belong to a workflow that isn't being served."""
    if not served.manifest.workflow:
        return versions_of(served.repository, served.name)[-1]
    waiting = unfinished_update(served.repository, served.name)
    return waiting if waiting and waiting.manifest.workflow == served.manifest.workflow else served
