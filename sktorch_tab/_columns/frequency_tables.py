"""Tables with one weighted row for each distinct X and label, as `value_counts` gives.

Holding out a row of such a table leaves only the other labels of its X to learn from, which teaches
the opposite of the truth. So the observations behind each row are dealt at random into parts, and
holdouts and folds take whole parts.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._data.matrix import Matrix
from .._data.targets import Targets
from .hashing import hash_rows

N_PARTS = 20
# The next two limits are empirical. Data in which no X has the same label twice is a table if at
# most this share of its rows have a distinct X.
MAX_DISTINCT_SHARE = 0.9
# Other data is a table only if a repeated X has more than this many labels on average.
MIN_LABELS_PER_GROUP = 1.5
# Weights that are not multiples of a common unit stand for counts of about this size.
LARGE_COUNT = 100
MAX_COUNT = 2**40  # well within the whole numbers that float64 holds exactly


def split_frequencies(X: Matrix, targets: Targets) -> tuple[Matrix, Targets, np.ndarray | None]:
    """Split each row of a frequency table into one row per part, and say which part each is in.

    Other data comes back as it is, with None for the parts.
    """
    if targets.weights is None or not _is_frequency_table(X, targets):
        return X, targets, None
    counts = np.zeros(len(targets.codes), np.int64)
    for code in np.unique(targets.codes[targets.weighted_rows]):
        # Class by class, so that a class weight does not pass for more observations.
        own = (targets.codes == code) & (targets.weights > 0)
        counts[own] = _as_counts(targets.weights[own])
    dealt = np.random.default_rng(0).multinomial(counts, np.full(N_PARTS, 1 / N_PARTS))
    rows, parts = dealt.nonzero()
    weights = targets.weights[rows] * (dealt[rows, parts] / counts[rows])
    return X[rows], replace(targets.take(rows), weights=weights), parts


def _as_counts(weights: np.ndarray) -> np.ndarray:
    """The smallest whole numbers in the proportions of `weights`."""
    multiples = weights / weights.min()
    for smallest in range(1, N_PARTS + 1):
        counts = smallest * multiples
        if counts.max() < MAX_COUNT and np.allclose(counts, counts.round(), rtol=1e-6):
            return counts.round()
    return np.ceil(LARGE_COUNT * weights / weights.mean())


def _is_frequency_table(X: Matrix, targets: Targets) -> bool:
    """Whether equal rows of X share their labels out more evenly than chance would."""
    rows = targets.weighted_rows
    groups = pd.factorize(hash_rows(X)[rows])[0]
    is_repeated = np.bincount(groups)[groups] > 1
    if not is_repeated.any():
        return False
    labels = targets.labels[rows[is_repeated]]
    labels = hash_rows(labels.astype(np.float32)) if targets.is_multilabel else labels
    distinct_share = groups.max() / len(rows)
    groups, labels = pd.factorize(groups[is_repeated])[0], pd.factorize(labels)[0]
    cells = pd.factorize(groups * (labels.max() + 1) + labels)[0]
    n_groups, n_cells = groups.max() + 1, cells.max() + 1
    if n_cells == len(cells) and distinct_share < MAX_DISTINCT_SHARE:
        return True
    # A table lists each label of an X about equally often, whatever its count. So Pearson's
    # statistic is below half of its mean under independence, and three standard deviations below.
    in_cell, in_group, in_label = (np.bincount(each)[each] for each in (cells, groups, labels))
    chi_squared = len(cells) * (np.sum(in_cell / in_group / in_label) - 1)
    freedom = (n_groups - 1) * labels.max()
    is_even = chi_squared < min(freedom / 2, freedom - 3 * np.sqrt(2 * freedom))
    return bool(is_even and n_cells > MIN_LABELS_PER_GROUP * n_groups)
