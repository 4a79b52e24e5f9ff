"""Decides how a table's columns make a model's inputs: raw through the workflow, as HugeCTR's slots, or by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from migrate.common.arrays import Tensors
from migrate.common.text import listing
from migrate.errors import InputError
from migrate.repository.manifest import Manifest
from migrate.sources.old_repository.ensembles import Ensemble
from migrate.sources.old_repository.old_request import OldRequest
from migrate.sources.old_repository.raw_request import RawRequest, Workflow
from migrate.verification import parquet, raw_data
from migrate.verification.column_file import ArrowColumns, Cells, ColumnFile
from migrate.verification.ensemble_columns import EnsembleColumns
from migrate.verification.named_inputs import NamedInputs


@dataclass(frozen=True)
class TableLayout:
    cells: Mapping[str, Cells]
    request: Callable[[ArrowColumns, ColumnFile], Tensors | OldRequest]
    advice: str = ""
    """For a table that lacks a column."""
    notes: tuple[str, ...] = ()


def model_layout(
    tables: Sequence[ColumnFile],
    root: Path | None,
    manifest: Manifest,
    workflow: Workflow | None,
    dense: Sequence[str] | None,
    keys: Sequence[str] | None,
) -> TableLayout:
    """By the rules of `--data`. A table that nothing describes may name its columns after the model's inputs."""
    notes, raw_advice = [], ""
    if workflow and (step := workflow.compiled):
        if raw_data.is_raw(step, tables, root, keys):
            if keys:
                raise InputError(
                    f"--key-columns names transformed ids, but {tables[0]} looks raw: it lacks a column of the "
                    f"workflow's, or has a value that {workflow} can't have made. For raw data, leave out the option."
                )
            note = f"The data has raw columns, so it went through the workflow, {workflow}, on this machine."
            cells = raw_data.cells_of(step.inputs)
            return TableLayout(cells, lambda batch, _: raw_data.transformed(batch, workflow), notes=(note,))
        raw_advice = f" Raw data needs {listing((each.name for each in step.inputs), 50)}, with training's types."
    if workflow:
        notes.append(f"The data was taken as transformed, so it didn't go through the workflow, {workflow}.")
    if manifest.source.onnx:
        named = NamedInputs(manifest.inputs, dense, keys)
        advice = "Give a column for each input, or name those of a matrix with --dense-columns or --key-columns."
        return TableLayout(named.cells, named.inputs_in, advice)
    columns = parquet.input_columns(manifest, None, dense, keys) or parquet.input_columns(
        manifest, parquet.described_columns(tables, root), dense, keys
    )
    if columns:
        return TableLayout(
            columns.cells, lambda batch, file: parquet.inputs_in(batch, columns, manifest, file), notes=tuple(notes)
        )
    if dense is None and keys is None and tables[0].has([spec.name for spec in manifest.inputs]):
        named = NamedInputs(manifest.inputs, None, None)
        return TableLayout(named.cells, named.inputs_in, notes=tuple(notes))
    flags = "--key-columns" if all(spec.holds_keys for spec in manifest.inputs) else "--dense-columns and --key-columns"
    missing = f"{root / parquet.METADATA_FILE} is missing" if root else "Nothing says which column is which"
    raise InputError(f"{missing}, so name the columns, in the model's order: {flags}.{raw_advice}")


def ensemble_layout(
    tables: Sequence[ColumnFile], root: Path | None, workflow: Workflow, ensemble: Ensemble, url: str | None
) -> TableLayout:
    """Raw columns. With a `url` they are made into the request that a client would send."""
    columns, step = EnsembleColumns(workflow, ensemble), workflow.compiled
    if step is None and url is None:
        raise InputError(f"{workflow} needs NVTabular, so only a server can run it. Give --url.")
    if step and tables[0].has([each.name for each in step.inputs]) and not raw_data.is_raw(step, tables, root, None):
        raise InputError(
            f"{ensemble.name} takes raw columns, but {tables[0]} looks transformed: it has fractions where training "
            f"had integers, or {parquet.METADATA_FILE} describes it and its values could be the workflow's ids. "
            f"To score transformed data, give --name {workflow.version.name}."
        )

    def request(batch: ArrowColumns, _: ColumnFile) -> Tensors | OldRequest:
        if url is None:
            return raw_data.transformed(columns.for_step(batch), workflow)
        return RawRequest(columns.for_server(batch), workflow, ensemble, url)

    return TableLayout(columns.cells, request, f"{ensemble.name} takes raw columns.")
