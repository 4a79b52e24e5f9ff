"""AUC, log loss and calibration."""

import math

import numpy as np

from migrate.common.arrays import Array

_EPSILON = 1e-7
_OVERSHOOT = 1e-6
"""ONNX Runtime's sigmoid gives 1.0000001 for a few large logits."""
_CALIBRATION_SLACK = 0.2
_STANDARD_ERRORS = 4


def auc(positives: Array, negatives: Array) -> float | None:
    """From the scores of each class. Ties count half. None unless both classes are present."""
    if not len(positives) or not len(negatives):
        return None
    ordered, wanted = np.sort(negatives), np.sort(positives)
    beaten, beaten_or_tied = np.searchsorted(ordered, wanted, "left"), np.searchsorted(ordered, wanted, "right")
    return (int(beaten.sum()) + int(beaten_or_tied.sum())) / (2 * len(positives) * len(negatives))


def log_loss(positives: Array, negatives: Array) -> float | None:
    """None where the scores aren't probabilities."""
    likelihoods = np.concatenate([positives.astype(np.float64), 1 - negatives.astype(np.float64)])
    if not -_OVERSHOOT <= likelihoods.min() <= likelihoods.max() <= 1 + _OVERSHOOT:
        return None
    return float(-np.log(np.clip(likelihoods, _EPSILON, 1)).mean())


def mean_score(positives: Array, negatives: Array) -> float:
    return float(positives.sum(dtype=np.float64) + negatives.sum(dtype=np.float64)) / (len(positives) + len(negatives))


def is_miscalibrated(mean: float, positive_rate: float, rows: int) -> bool:
    """Whether the two differ by more than matters, and by more than chance explains in so many rows."""
    noise = math.sqrt(max(mean * (1 - mean), positive_rate * (1 - positive_rate)) / rows)
    return abs(mean - positive_rate) > max(_CALIBRATION_SLACK * positive_rate, _STANDARD_ERRORS * noise)
