"""One pass over labelled data, which gives the inputs of a version and of the one that it is compared with."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from migrate.common.arrays import Array, Tensors
from migrate.errors import InputError
from migrate.repository.versions import Version
from migrate.sources.old_repository.raw_request import Workflow
from migrate.verification import parquet, raw_data
from migrate.verification.baseline import Baseline
from migrate.verification.column_file import batch_rows
from migrate.verification.parquet_file import ParquetFile

if TYPE_CHECKING:
    from migrate.verification.data_score import DataSet


class Reading(NamedTuple):
    keys: Sequence[str]
    batches: Iterator[tuple[list[Tensors], Array]]
    """Inputs and labels. The version's inputs come first, and then the served one's, if those are other."""
    is_raw: bool
    notes: list[str]


def read_labelled(
    files: list[ParquetFile], data: "DataSet", version: Version, workflow: Workflow | None, served: Baseline | None
) -> Reading:
    manifest, root, notes = version.manifest, data.files.root, []
    workflows = [each for each in (workflow, served.own_workflow if served else None) if each]
    is_raw = all(each.compiled and raw_data.is_raw(each.compiled, files, root, data.keys) for each in workflows)
    if workflow and workflow.compiled and is_raw:
        labels = raw_data.label_columns(files, root, manifest, data.labels)
        notes.append(f"The data has raw columns, so it went through the workflow, {workflow}, on this machine.")
        notes += [f"For {each.version}, it went through that version's own, {each}." for each in workflows[1:]]
        return Reading(workflow.compiled.settings["cats"], _through(files, labels, workflows), True, notes)
    if len(workflows) > 1:
        remedy = "Give raw columns" if workflows[0].compiled else "The new one needs NVTabular, so use --min-auc"
        raise InputError(
            f"--max-regression must put each version behind its own workflow, and {data.path} can't go through both "
            f"{workflows[1]} and {workflows[0]}. Transformed ids suit only one of them. {remedy}."
        )
    if workflow:
        remedy = "Give raw columns to check it." if workflow.compiled else "It needs NVTabular to run."
        notes.append(f"The data was taken as transformed, so the workflow, {workflow}, wasn't checked. {remedy}")
    columns = parquet.find_columns(files, root, manifest, data.labels, data.dense, data.keys)
    batches = (([inputs], labels) for inputs, labels in parquet.read_batches(files, columns, manifest))
    return Reading(columns.keys, batches, False, notes)


def _through(
    files: list[ParquetFile], labels: list[str], workflows: list[Workflow]
) -> Iterator[tuple[list[Tensors], Array]]:
    wanted = [raw_data.cells_of(each.compiled.inputs) for each in workflows if each.compiled]
    names = list(dict.fromkeys([*labels, *(name for cells in wanted for name in cells)]))
    for file in files:
        file.require(names)
        for batch in file.batches(names, batch_rows(workflows[0].version.manifest)):
            inputs = []
            for workflow, cells in zip(workflows, wanted, strict=True):
                try:
                    inputs.append(raw_data.transformed(file.typed(batch, cells, 0), workflow))
                except InputError as error:
                    raise InputError(f"{file} can't go through {workflow}. {error}") from None
            yield inputs, parquet.labels_in(batch, labels, file)
