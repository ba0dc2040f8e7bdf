"""Which rows are copies of one another, as after a join, a bootstrap or oversampling.

A copy leaks its original's label into a holdout, or into a level's target rate. But equal rows
are not always copies. In a table of one category, or of a few coarse columns, they are separate
observations. New rows will equal them too, so holding them out together would hide the signal.
"""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from .._data.matrix import Matrix, codes_in, to_numpy
from .._data.targets import Targets
from .hashing import hash_rows, scramble

N_PAIRS = 2000  # of random rows, to measure how often a column agrees by chance
# A case is a distinct pair of row and label. With fewer cases, or fewer different counts of them,
# a common factor in the counts could be chance or design.
MIN_CASES, MIN_DISTINCT_COUNTS = 100, 3
# Rows are too coarse to be copies if chance alone would give each this many equals.
MAX_EQUAL_BY_CHANCE = 3.0
# Where equal rows are just the rows of one level, they count as copies only if the other columns
# hardly ever agree by chance, and if they differ in label far less often than random rows do.
MAX_CHANCE_WITHIN_LEVEL, MAX_DISAGREEMENT = 0.01, 0.1
MAX_GROUP_SHARE = 0.05  # a larger group could not be held out


def row_keys(
    X: Matrix, targets: Targets, coded: np.ndarray, parts: np.ndarray | None
) -> np.ndarray:
    """A random integer for each row, which copies share. `coded` are the columns of categories.

    Equal rows that are not copies are told apart by their position, or in a frequency table by
    their `parts`. So a chunk that comes again has the same keys.
    """
    hashes, rows = hash_rows(X), targets.weighted_rows
    groups = pd.factorize(hashes[rows])[0]
    sizes = np.bincount(groups)
    are_separate = (sizes > max(MAX_GROUP_SHARE * len(rows), 1))[groups]
    if not _are_copies(X, rows, groups, targets.codes[rows], coded):
        are_separate[:] = True
    if are_separate.any():
        cases = groups * targets.n_codes + targets.codes[rows]
        numbers = _observations(pd.factorize(cases)[0]) if parts is None else parts[rows]
        hashes[rows[are_separate]] += scramble(torch.from_numpy(numbers[are_separate] + 1)).numpy()
    return hashes


def vary_within_levels(X: Matrix, hashes: np.ndarray, coded: np.ndarray) -> bool:
    """Whether most pairs of rows that share a level of the finest category differ elsewhere."""
    n_rows = len(hashes)
    n_same_level = min(_n_pairs(codes_in(X, column)) for column in coded) - n_rows
    n_equal = _n_pairs(pd.factorize(hashes)[0]) - n_rows
    return X.shape[1] > 1 and n_equal <= n_same_level / 2


def _observations(cases: np.ndarray) -> np.ndarray:
    """A number for each row, which only the copies in a table that was repeated whole share.

    A table that was repeated k times shows as a common factor k in the counts of all `cases`.
    """
    counts = np.bincount(cases)
    factor = np.gcd.reduce(counts)
    if factor == 1 or len(counts) < MIN_CASES or len(np.unique(counts)) < MIN_DISTINCT_COUNTS:
        return np.arange(len(cases))
    return np.argsort(np.argsort(cases, kind="stable")) // factor


def _are_copies(
    X: Matrix, rows: np.ndarray, groups: np.ndarray, labels: np.ndarray, coded: np.ndarray
) -> bool:
    """Whether the `groups` of equal rows are copies, rather than separate observations."""
    log_chances = np.log(np.maximum(_agreement(X, rows), 1 / len(rows)))
    if log_chances.sum() > np.log(MAX_EQUAL_BY_CHANCE / len(rows)):
        return False
    pairs = [_n_pairs(codes_in(X, column)[rows]) for column in coded]
    # Equal rows are copies if they are a minority of the pairs within the finest category's levels.
    if not pairs or min(pairs) > 2 * _n_pairs(groups):
        return True
    log_chance_within = log_chances.sum() - log_chances[coded[np.argmin(pairs)]]
    first = np.unique(groups, return_index=True)[1]
    n_different = np.count_nonzero(labels != labels[first][groups])
    n_expected = (len(rows) - len(first)) * (1 - _n_pairs(labels) / len(rows) ** 2)
    is_specific = log_chance_within < np.log(MAX_CHANCE_WITHIN_LEVEL)
    return bool(is_specific and n_different <= MAX_DISAGREEMENT * n_expected)


def _n_pairs(codes: np.ndarray) -> float:
    """The number of ordered pairs of rows with the same code, counting each row with itself."""
    return float(np.square(np.bincount(codes), dtype=np.float64).sum())


def _agreement(X: Matrix, rows: np.ndarray) -> np.ndarray:
    """For each column, the share of random pairs of rows that have the same value in it."""
    sample = X[np.sort(np.random.default_rng(0).choice(rows, N_PAIRS))]
    values: Any = sample.copy() if sp.issparse(sample) else to_numpy(sample).astype(np.float64)
    np.nan_to_num(values.data if sp.issparse(values) else values, copy=False, nan=np.inf)
    order = np.random.default_rng(1).permutation(N_PAIRS)
    return 1 - (values[order] != values[np.roll(order, 1)]).mean(axis=0)
