"""Scores a model on labelled data, which exposes mistakes that the checkpoint's own pass shares."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import computed_field

from migrate.common.arrays import Array, Tensors
from migrate.common.files import StrPath, absolute
from migrate.common.progress import progress
from migrate.common.reports import Block, Grid, Report, noted
from migrate.common.schema import Schema
from migrate.common.text import counted, listing
from migrate.errors import CheckError, InputError
from migrate.repository.versions import Version
from migrate.runners.base import Runner, conforming, predict_in_batches
from migrate.sources.old_repository.raw_request import Workflow
from migrate.tables.store import TableStore
from migrate.verification.data_files import DataFiles, find_files
from migrate.verification.metrics import auc, log_loss
from migrate.verification.slot_audit import SlotAudit, SlotScore
from migrate.verification.source_graph import source_graph, unrounded_source


@dataclass(frozen=True)
class DataSet:
    path: Path
    files: DataFiles
    min_auc: float | None
    labels: Sequence[str] | None
    dense: Sequence[str] | None
    keys: Sequence[str] | None

    @classmethod
    def of(cls, data: StrPath | None, min_auc: float | None, *columns: Sequence[str] | None) -> "DataSet | None":
        if data is None:
            if min_auc is not None or any(columns):
                raise InputError("--min-auc and the column options need --data.")
            return None
        if min_auc is not None and not 0 <= min_auc <= 1:
            raise InputError(f"--min-auc should be from 0 to 1, not {min_auc}.")
        path = absolute(data)
        return cls(
            path, find_files(path), min_auc, *([names] if isinstance(names, str) else names for names in columns)
        )


class LabelScore(Schema):
    output: str
    positives: int
    auc: float | None
    """None where the data has only one class."""
    log_loss: float | None
    unrounded_auc: float | None = None
    unrounded_log_loss: float | None = None
    """With the source's float32 rows, where the model's are fp16 or int8. No gate judges these."""


class DataScore(Report):
    rows: int
    labels: tuple[LabelScore, ...]
    slots: tuple[SlotScore, ...]
    min_auc: float | None
    passed: bool
    """False only where a gate failed. See `gated`."""
    files: int = 1
    notes: tuple[str, ...] = ()
    through_workflow: bool | None = None
    """Whether the data had raw columns, and so checked the model's NVTabular workflow too. None if it has none."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gated(self) -> bool:
        """Whether the score was held to a limit. If not, `passed` says nothing about the data."""
        return self.min_auc is not None

    @property
    def suspects(self) -> list[int]:
        return [slot.slot for slot in self.slots if slot.suspicion]

    def blocks(self) -> Iterator[Block]:
        yield f"Scored {counted(self.rows, 'row')} of labelled data, from {counted(self.files, 'file')}."
        yield from noted(self.notes)
        yield Grid(
            ("output", "positives", "AUC", "log loss"),
            [(s.output, f"{s.positives:,}", _shown(s.auc, ".4f"), _shown(s.log_loss, ".4f")) for s in self.labels],
        )
        for label in self.labels:
            yield from _rounding_cost(label)
        if all(slot.found == 1 and not slot.suspicion for slot in self.slots):
            yield f"The table has every key of all {counted(len(self.slots), 'slot')}."
        else:
            yield Grid(
                ("slot", "column", "keys found", ""),
                [(s.slot, s.column, _shown(s.found, ".1%"), s.suspicion or "") for s in self.slots],
            )
        if self.suspects:
            yield (
                f"Look at slot {listing(self.suspects)}. If training's reader had a slot_size_array, convert with "
                "exactly that as --slot-sizes: sizes, not offsets, in the order of the Parquet columns."
            )
        if unscored := [label.output for label in self.labels if label.auc is None]:
            yield f"There is no AUC for {listing(unscored)}, since the data has only one class."
        if self.min_auc is not None:
            yield f"The AUC {'reaches' if self.passed else 'DOES NOT REACH'} --min-auc {self.min_auc:g}."
        if not self.gated:
            yield "These figures were not held to any limit. Give --min-auc to make them a check."

    def conclusion(self) -> str:
        """What can be said of a version that no check has failed."""
        doubt = f"{len(self.suspects)} of its {counted(len(self.slots), 'slot')}"
        if self.gated:
            return f"passed, but the keys look wrong in {doubt}" if self.suspects else "passed"
        unjudged = "gives the expected numbers, but its score on the data was not judged"
        return f"{unjudged}, and the keys look WRONG in {doubt}" if self.suspects else unjudged


def score(store: TableStore, runner: Runner, data: DataSet, workflow: Workflow | None = None) -> DataScore:
    from migrate.verification import parquet, raw_data

    version = store.version
    if version.manifest.source.onnx:
        raise InputError(
            f"--data reads HugeCTR's dense columns and slots, so it can't apply to {version}, which was made from an "
            "ONNX model. Check it on real requests with verify --input IN.npz."
        )
    manifest, files = version.manifest, parquet.open_files(data.files)
    if not (rows := sum(file.rows for file in files)):
        raise InputError(f"{data.path} has no rows.")
    notes, root, is_raw = list(data.files.notes()), data.files.root, False
    if workflow and workflow.compiled:
        is_raw = raw_data.is_raw(workflow.compiled, files, root, data.keys)
    if workflow and workflow.compiled and is_raw:
        keys = workflow.compiled.settings["cats"]
        batches = raw_data.read_batches(files, raw_data.label_columns(files, root, manifest, data.labels), workflow)
        notes.append(f"The data has raw columns, so it went through the workflow, {workflow}, on this machine.")
    else:
        columns = parquet.find_columns(files, root, manifest, data.labels, data.dense, data.keys)
        keys, batches = columns.keys, parquet.read_batches(files, columns, manifest)
        if workflow:
            remedy = "Give raw columns to check it." if workflow.compiled else "It needs NVTabular to run."
            notes.append(f"The data was taken as transformed, so the workflow, {workflow}, wasn't checked. {remedy}")
    audit = SlotAudit(store)
    served, unrounded, source = _Scores(version), _Scores(version), unrounded_source(version)
    with (
        source_graph(version, source) if source else nullcontext() as graph,
        progress("Scoring the data", rows) as advance,
    ):
        for given, labels in batches:
            inputs = conforming(given, manifest)
            audit.add(inputs)
            served.add(runner, inputs, labels)
            if graph:
                unrounded.add(graph, inputs, labels)
            advance(len(labels))

    scored = served.labels(unrounded)
    passed = data.min_auc is None or all(label.auc is not None and label.auc >= data.min_auc for label in scored)
    return DataScore(
        rows=rows,
        labels=tuple(scored),
        slots=audit.scores(keys),
        min_auc=data.min_auc,
        passed=passed,
        files=len(data.files.paths),
        notes=tuple(notes),
        through_workflow=is_raw if workflow else None,
    )


class _Scores:
    """One runner's scores, by output and by class."""

    def __init__(self, version: Version) -> None:
        self._version = version
        self._by_class: dict[str, tuple[list[Array], list[Array]]] = {}

    def add(self, runner: Runner, inputs: Tensors, labels: Array) -> None:
        outputs = predict_in_batches(runner, inputs, self._version.manifest.options.max_batch_size)
        for (name, scores), label in zip(_by_label(outputs, labels.shape[1]).items(), labels.T, strict=True):
            if not np.isfinite(scores).all():
                raise CheckError(f"{self._version} answers NaN or infinity for {name!r} on this data.")
            positives, negatives = self._by_class.setdefault(name, ([], []))
            positives.append(scores[label == 1])
            negatives.append(scores[label == 0])

    def labels(self, unrounded: "_Scores") -> list[LabelScore]:
        scored = []
        for name, (positives, _) in self._by_class.items():
            figures = self._figures(name) | {
                f"unrounded_{key}": value for key, value in unrounded._figures(name).items()
            }
            scored.append(LabelScore(output=name, positives=sum(map(len, positives)), **figures))
        return scored

    def _figures(self, name: str) -> dict[str, float | None]:
        if name not in self._by_class:
            return {}
        ones, zeros = map(np.concatenate, self._by_class[name])
        return {"auc": auc(ones, zeros), "log_loss": log_loss(ones, zeros)}


def _rounding_cost(label: LabelScore) -> Iterator[str]:
    pairs = {"AUC": (label.unrounded_auc, label.auc), "log loss": (label.unrounded_log_loss, label.log_loss)}
    if changes := [f"the {what} from {a:.6f} to {b:.6f}" for what, (a, b) in pairs.items() if None not in (a, b)]:
        yield f"For {label.output}, rounding the rows took {' and '.join(changes)}."


def _by_label(outputs: Tensors, label_count: int) -> Tensors:
    """One score for each label column. HugeCTR hands the columns to its labels in the order of their names."""
    ordered = dict(sorted(outputs.items()))
    if sum(array.shape[1] for array in ordered.values()) != label_count:
        # CrossEntropyLoss has two columns for one label.
        ordered = {name: array[:, 1:] if array.shape[1] == 2 else array for name, array in ordered.items()}
    scores = {
        name if array.shape[1] == 1 else f"{name}[{column}]": array[:, column]
        for name, array in ordered.items()
        for column in range(array.shape[1])
    }
    if len(scores) != label_count:
        raise InputError(
            f"The data has {counted(label_count, 'label column')}, and the model predicts {listing(scores)}. "
            "Name one for each, in that order, with --label-columns."
        )
    return scores


def _shown(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
