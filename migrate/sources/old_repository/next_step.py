"""Writes the step of an export into a staged version, if it can stand in for the step being served."""

from pathlib import Path

from migrate.common.text import commas, listing
from migrate.errors import CheckError, InputError
from migrate.options import WorkflowHash
from migrate.repository.followers import CARRIED_STEP, adapter_folder
from migrate.repository.versions import Version
from migrate.sources.old_repository.exports import Retraining
from migrate.sources.old_repository.pairing import step_settings, workflow_record
from migrate.sources.old_repository.raw_request import Workflow
from migrate.sources.old_repository.standalone.nvtabular_step import WORKFLOW_FOLDER
from migrate.sources.old_repository.standalone.old_protocol import INPUTS
from migrate.sources.old_repository.workflow.consumer import Consumer
from migrate.triton.config import ModelConfig
from migrate.triton.models import TritonModel, type_name, version_folders

_ELSEWHERE = "Convert the export into a new repository."


def add_step(staged: Version, served: Version, new: Retraining, workflow_hash: WorkflowHash | None) -> list[str]:
    """Returns notes."""
    from migrate.sources.old_repository.workflow.step import write_step  # It imports pyarrow.

    present, adapter = Workflow.of(served), adapter_folder(served)
    assert present
    assert adapter
    assert new.step
    step, before = TritonModel.read(served.repository / present.step), step_settings(present.folder)
    taken = [number for number in step.versions if number != max(version_folders(adapter))]
    number = max(staged.number, max(taken, default=0) + 1)

    folder = staged.repository.with_name("steps") / step.name / str(number)
    consumer = Consumer(present.adapter.layout, new.checkpoint, new.slot_sizes)
    saved, hashing = new.step.folder / WORKFLOW_FOLDER, workflow_hash or before.get("workflow_hash")
    written = write_step(folder, saved, new.step.model.config, consumer, hashing)
    if written.problems:
        raise CheckError(f"The export was not taken. {' '.join(written.problems)}")
    _check_tensors(step, new.step.model.config, written.length_inputs)
    _check_environment(present, folder)
    _check_sizes_still_hold(present, folder, new)

    sizes = None if new.options.slot_sizes else new.slot_sizes
    staged.amend(workflow=workflow_record(step.name, number, folder, sizes))
    folder.rename(staged.folder / CARRIED_STEP)
    return [f"The workflow changes with the weights: {step.name} version {number} goes with {staged}.", *written.notes]


def _check_tensors(step: TritonModel, exported: ModelConfig, length_inputs: list[str]) -> None:
    def described(config: ModelConfig) -> set[str]:
        tensors = [
            *(each for each in config.input if not each.optional),
            *(t for t in config.output if t.name in INPUTS),
        ]
        return {f"{tensor.name} {type_name(tensor.data_type)}" for tensor in tensors}

    was, now = described(step.config), described(exported)
    now |= set(length_inputs) - {tensor.name for tensor in step.config.input}
    if was != now:
        raise InputError(
            f"The export can't replace {step.name}, because its clients would have to change. It adds "
            f"{listing(sorted(now - was)) or 'nothing'}, and drops {listing(sorted(was - now)) or 'nothing'}. "
            + _ELSEWHERE
        )


def _check_environment(present: Workflow, folder: Path) -> None:
    """All versions of a step run in one Python environment."""
    before, needs = step_settings(present.folder), step_settings(folder).get("needs")
    if needs and (before.get("kind") == "compiled" or before.get("needs", needs) != needs):
        raise InputError(
            f"The export's workflow can't be compiled, and needs {needs['description']} on the server, which {present} "
            f"doesn't. {_ELSEWHERE}"
        )


def _check_sizes_still_hold(present: Workflow, folder: Path, new: Retraining) -> None:
    """Sizes that were the last workflow's cardinalities were most likely taken from this one's too."""
    was, now = (step_settings(each).get("cardinalities") for each in (present.folder, folder))
    if new.slot_sizes and not new.sizes_were_given and list(new.slot_sizes) == was != now:
        raise InputError(
            f"The slot sizes, {commas(new.slot_sizes)}, were the cardinalities of {present}, and the export's workflow "
            "has others. Give update the slot_size_array of this training run as --slot-sizes."
        )
