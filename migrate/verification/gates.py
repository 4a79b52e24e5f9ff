"""A model's figures on labelled data, and the limits that they are held to."""

from collections.abc import Iterator, Sequence
from typing import Literal

from migrate.common.schema import Schema
from migrate.errors import InputError

Metric = Literal["auc", "log_loss"]
_METRIC_NAMES: dict[Metric, str] = {"auc": "AUC", "log_loss": "log loss"}


class Figures(Schema):
    auc: float | None
    """None where the data has only one class."""
    log_loss: float | None
    """None where the scores aren't probabilities."""
    mean_score: float
    calibration: float | None
    """The mean score over the positive rate, so 1 at best. None without probabilities, or without positives."""


class LabelScore(Figures):
    output: str
    positives: int
    positive_rate: float
    unrounded_auc: float | None = None
    unrounded_log_loss: float | None = None
    """With the source's float32 rows, where the model's are fp16 or int8. No gate judges these."""
    served: Figures | None = None
    """Those of the version being served on the same rows, for --max-regression."""


class FailedGate(Schema):
    gate: Literal["min_auc", "max_regression"]
    output: str
    metric: Metric
    limit: float
    value: float | None
    served_value: float | None = None
    regression: float | None = None
    """How much worse `value` is, as a share of `served_value`. None where there is no such share."""

    def __str__(self) -> str:
        subject = f"The {_METRIC_NAMES[self.metric]} of {self.output}"
        if self.value is None:
            return f"{subject} is gone: the served version's scores are probabilities, and these are not."
        share = "" if self.regression is None else f"{self.regression:.2%} "
        return (
            f"{subject} went from {self.served_value:.4f} to {self.value:.4f}, which is {share}WORSE. "
            f"--max-regression allows {self.limit:.2%}."
        )


def failed_gates(labels: Sequence[LabelScore], min_auc: float | None, max_regression: float | None) -> list[FailedGate]:
    failed = []
    for label in labels:
        if min_auc is not None and (label.auc is None or label.auc < min_auc):
            failed.append(FailedGate(gate="min_auc", output=label.output, metric="auc", limit=min_auc, value=label.auc))
        if max_regression is not None:
            failed += _regressions(label, max_regression)
    return failed


def _regressions(label: LabelScore, limit: float) -> Iterator[FailedGate]:
    if label.auc is None:
        raise InputError(
            f"The data has only one class for {label.output}, so there is no AUC for --max-regression to compare. "
            "Give data that has both."
        )
    for metric in _METRIC_NAMES:
        value, served = getattr(label, metric), getattr(label.served, metric)
        if served is None:
            continue
        worse_by = None if value is None else served - value if metric == "auc" else value - served
        if worse_by is None or worse_by > limit * served:
            yield FailedGate(
                gate="max_regression",
                output=label.output,
                metric=metric,
                limit=limit,
                value=value,
                served_value=served,
                regression=worse_by / served if worse_by and served else None,
            )
