"""Target rates (target encoding): each level of a category as its rows' mean label and its count.

The means are shrunk as in Micci-Barreca (2001), and cross-fitted: rows are tallied by fold, and in
training a row is described by the other folds alone. So its rate, like a test row's, does not
contain its own label, and the network learns how far to trust it.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from .._data.targets import Targets

N_FOLDS = 5
# A level's mean is shrunk towards the overall one, as if it had this many more average rows.
PRIOR_ROWS = 10.0
MAX_LABEL_WIDTH = 16  # limits the features of a column when there are many classes


def label_vectors(n_classes: int) -> np.ndarray:
    """Each class as a vector (classes, width). Many classes share a few random directions."""
    if n_classes > MAX_LABEL_WIDTH:
        return np.random.default_rng(0).choice([0.0, 1.0], (n_classes, MAX_LABEL_WIDTH))
    return np.eye(n_classes)[:, 1:] if n_classes == 2 else np.eye(n_classes)


def _label_parts(targets: Targets, rows: Any) -> Iterator[Any]:
    """The rows' label vectors, column by column. Many multilabel columns are averaged into few."""
    labels = targets.labels[rows]
    if not targets.is_multilabel:
        return (part[labels] for part in label_vectors(len(targets.classes)).T)
    width = min(labels.shape[1], MAX_LABEL_WIDTH)
    return (labels[:, first::width].mean(1) for first in range(width))


def tally(
    codes: np.ndarray, folds: np.ndarray, targets: Targets, n_codes: int, rows: Any = slice(None)
) -> np.ndarray:
    """(folds, codes, 1 + width): the count of some rows, and the sum of their label vectors."""
    cells = folds[rows] * n_codes + codes[rows]
    weights = targets.frequencies[rows]
    parts = chain([1], _label_parts(targets, rows))
    sums = [np.bincount(cells, part * weights, N_FOLDS * n_codes) for part in parts]
    return np.stack(sums, axis=1).reshape(N_FOLDS, n_codes, -1).astype(np.float32)


def rates(tallies: np.ndarray) -> np.ndarray:
    """Features (codes, 1 + width) from tallies of that shape. The unknown code, 0, gets zeros."""
    overall = tallies.sum(0, dtype=np.float64)
    mean = (overall[1:] + 0.5) / (overall[0] + 1)
    count, sums = tallies[:, :1], tallies[:, 1:]
    excess = (sums - count * mean) / (count + PRIOR_ROWS) / np.sqrt(mean * (1 - mean))
    # The factors are empirical, and bring both features to about the size of the scaled columns.
    features = np.hstack([np.log1p(count) / 4, np.arcsinh(4 * excess)]).astype(np.float32)
    features[0] = 0
    return features


def out_of_fold(tallies: np.ndarray, codes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each row's features, from the tallies of the folds that it is not in."""
    features = np.empty((len(codes), tallies.shape[2]), np.float32)
    for fold in range(N_FOLDS):
        rows = folds == fold
        features[rows] = rates(np.delete(tallies, fold, axis=0).sum(0))[codes[rows]]
    return features
