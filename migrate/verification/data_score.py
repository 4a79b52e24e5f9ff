"""Scores a model on labelled data, which exposes mistakes that the checkpoint's own pass shares."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import computed_field

from migrate.common.arrays import Array, Tensors
from migrate.common.files import StrPath, absolute
from migrate.common.notes import Notes
from migrate.common.progress import progress
from migrate.common.reports import Block, Grid, Report, noted
from migrate.common.text import counted, listing
from migrate.errors import CheckError, InputError
from migrate.repository.versions import Version
from migrate.runners.base import Runner, conforming, predict_in_batches
from migrate.sources.old_repository.raw_request import Workflow
from migrate.tables.store import TableStore
from migrate.verification.baseline import Baseline, blamed_on
from migrate.verification.data_files import DataFiles, find_files
from migrate.verification.gates import FailedGate, Figures, LabelScore, failed_gates
from migrate.verification.metrics import auc, is_miscalibrated, log_loss, mean_score
from migrate.verification.slot_audit import SlotAudit, SlotScore, slot_blocks
from migrate.verification.source_graph import source_graph, unrounded_source


@dataclass(frozen=True)
class DataSet:
    path: Path
    files: DataFiles
    min_auc: float | None
    labels: Sequence[str] | None
    dense: Sequence[str] | None
    keys: Sequence[str] | None
    max_regression: float | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls,
        data: StrPath | None,
        min_auc: float | None,
        *columns: Sequence[str] | None,
        max_regression: float | None = None,
    ) -> "DataSet | None":
        if max_regression is not None and not 0 <= max_regression < 1:
            raise InputError(f"--max-regression is a share below 1, such as 0.02 for 2%, not {max_regression:g}.")
        if data is None:
            if max_regression is not None:
                raise InputError("--max-regression needs --data, on which it compares the two versions.")
            if min_auc is not None or any(columns):
                raise InputError("--min-auc and the column options need --data.")
            return None
        if min_auc is not None and not 0 <= min_auc <= 1:
            raise InputError(f"--min-auc should be from 0 to 1, not {min_auc}.")
        path = absolute(data)
        named = ([names] if isinstance(names, str) else names for names in columns)
        return cls(path, find_files(path), min_auc, *named, max_regression=max_regression)


class DataScore(Report):
    rows: int
    labels: tuple[LabelScore, ...]
    slots: tuple[SlotScore, ...]
    min_auc: float | None
    passed: bool
    """False only where a gate failed. See `gated`."""
    files: int = 1
    notes: Notes = ()
    through_workflow: bool | None = None
    """Whether the data had raw columns, and so checked the model's NVTabular workflow too. None if it has none."""
    max_regression: float | None = None
    served_version: int | None = None
    """The one that it was compared with."""
    failed_gates: tuple[FailedGate, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gated(self) -> bool:
        """Whether the score was held to a limit. If not, `passed` says nothing about the data."""
        return self.min_auc is not None or self.max_regression is not None

    @property
    def suspects(self) -> list[int]:
        return [slot.slot for slot in self.slots if slot.suspicion]

    def blocks(self) -> Iterator[Block]:
        yield f"Scored {counted(self.rows, 'row')} of labelled data, from {counted(self.files, 'file')}."
        yield from noted(self.notes)
        header = "output", "positives", "AUC", "log loss", "positive rate", "mean score", "calibration"
        yield Grid(header, [row for label in self.labels for row in self._rows(label)])
        for label in self.labels:
            if label.calibration is not None and is_miscalibrated(label.mean_score, label.positive_rate, self.rows):
                yield (
                    f"The mean score of {label.output} is {label.calibration:.2f} times its positive rate. Unless "
                    "training or this data sampled the classes, its scores are wrong as probabilities."
                )
            yield from _rounding_cost(label)
        yield from slot_blocks(self.slots)
        if unscored := [label.output for label in self.labels if label.auc is None]:
            yield f"There is no AUC for {listing(unscored)}, since the data has only one class."
        yield from self._verdicts()

    def _rows(self, label: LabelScore) -> Iterator[tuple[str, ...]]:
        yield _row(label.output, label, label)
        if label.served:
            yield _row(f"{label.output}, served version {self.served_version}", label, label.served)

    def _verdicts(self) -> Iterator[str]:
        regressions = [each for each in self.failed_gates if each.gate == "max_regression"]
        if self.min_auc is not None:
            reaches = len(regressions) == len(self.failed_gates)
            yield f"The AUC {'reaches' if reaches else 'DOES NOT REACH'} --min-auc {self.min_auc:g}."
        yield from map(str, regressions)
        if self.max_regression is not None and not regressions:
            yield (
                f"No AUC or log loss is worse than version {self.served_version}'s by more than "
                f"--max-regression, {self.max_regression:.2%}."
            )
        if not self.gated:
            yield "These figures were not held to any limit. Give --min-auc to make them a check."

    def conclusion(self) -> str:
        """What can be said of a version that no check has failed."""
        doubt = f"{len(self.suspects)} of its {counted(len(self.slots), 'slot')}"
        if self.gated:
            return f"passed, but the keys look wrong in {doubt}" if self.suspects else "passed"
        unjudged = "gives the expected numbers, but its score on the data was not judged"
        return f"{unjudged}, and the keys look WRONG in {doubt}" if self.suspects else unjudged


def score(
    store: TableStore, runner: Runner, data: DataSet, workflow: Workflow | None = None, served: Baseline | None = None
) -> DataScore:
    """`served` is scored too, on each batch as it is read."""
    from migrate.verification import parquet
    from migrate.verification.labelled_data import read_labelled

    version = store.version
    if version.manifest.source.onnx:
        raise InputError(
            f"--data reads HugeCTR's dense columns and slots, so it can't apply to {version}, which was made from an "
            "ONNX model. Check it on real requests with verify --input IN.npz."
        )
    files = parquet.open_files(data.files)
    if not (rows := sum(file.rows for file in files)):
        raise InputError(f"{data.path} has no rows.")
    reading = read_labelled(files, data, version, workflow, served)
    audit, source = SlotAudit(store), unrounded_source(version)
    own, unrounded, earlier = _Scores(version), _Scores(version), _Scores(served.version if served else version)
    with (
        source_graph(version, source) if source else nullcontext() as graph,
        progress("Scoring the data", rows) as advance,
    ):
        for given, labels in reading.batches:
            inputs = conforming(given[0], version.manifest)
            audit.add(inputs)
            own.add(runner, inputs, labels)
            if graph:
                unrounded.add(graph, inputs, labels)
            if served:
                with blamed_on(served.version):
                    earlier.add(served.runner, conforming(given[-1], served.version.manifest), labels)
            advance(len(labels))

    scored = own.labels(rows, unrounded, earlier)
    failed = failed_gates(scored, data.min_auc, data.max_regression)
    return DataScore(
        rows=rows,
        labels=tuple(scored),
        slots=audit.scores(reading.keys),
        min_auc=data.min_auc,
        max_regression=data.max_regression,
        served_version=served.version.number if served else None,
        failed_gates=tuple(failed),
        passed=not failed,
        files=len(data.files.paths),
        notes=(*data.files.notes(), *reading.notes),
        through_workflow=reading.is_raw if workflow else None,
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

    def labels(self, rows: int, unrounded: "_Scores", served: "_Scores") -> list[LabelScore]:
        scored = []
        for name, (positives, _) in self._by_class.items():
            count, exact = sum(map(len, positives)), unrounded._figures(name)
            scored.append(
                LabelScore(
                    output=name,
                    positives=count,
                    positive_rate=count / rows,
                    unrounded_auc=exact.auc if exact else None,
                    unrounded_log_loss=exact.log_loss if exact else None,
                    served=served._figures(name),
                    **dict(self._figures(name) or ()),
                )
            )
        return scored

    def _figures(self, name: str) -> Figures | None:
        if name not in self._by_class:
            return None
        ones, zeros = map(np.concatenate, self._by_class[name])
        loss, mean, rate = log_loss(ones, zeros), mean_score(ones, zeros), len(ones) / (len(ones) + len(zeros))
        calibration = mean / rate if rate and loss is not None else None
        return Figures(auc=auc(ones, zeros), log_loss=loss, mean_score=mean, calibration=calibration)


def _row(title: str, label: LabelScore, figures: Figures) -> tuple[str, ...]:
    shares = figures.auc, figures.log_loss, label.positive_rate, figures.mean_score
    return title, f"{label.positives:,}", *(_shown(each, ".4f") for each in shares), _shown(figures.calibration, ".2f")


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
