"""AUC and log loss."""

import numpy as np

from migrate.common.arrays import Array

_EPSILON = 1e-7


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
    if not 0 <= likelihoods.min() <= likelihoods.max() <= 1:
        return None
    return float(-np.log(np.maximum(likelihoods, _EPSILON)).mean())
