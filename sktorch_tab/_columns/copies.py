"""Which rows are copies of one another, as after a join, a bootstrap or oversampling.

A copy leaks its original's label into a holdout, or into a level's target rate. But equal rows
are not always copies. In a table of one category, or of a few coarse columns, they are separate
observations. New rows will equal them too, so holding them out together would hide the signal.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from .._data.device import at_once, device_of, float64_device, to_tensor
from .._data.matrix import Matrix, codes_in, row_slices, to_numpy
from .._data.targets import Targets

N_PAIRS = 2000  # of random rows, to measure how often a column agrees by chance
MIN_CASES = 100  # distinct pairs of row and label, for a common factor in their counts to be real
MAX_PARTS = 20  # into which one row of a frequency table is split
MAX_DISTINCT_SHARE = 0.9  # a frequency table repeats its rows, once for each label
GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64  # the usual multiplier, as a signed integer
# Rows are too coarse to be copies if chance alone would give each this many equals.
MAX_EQUAL_BY_CHANCE = 3.0
# Where equal rows are just the rows of one level, they count as copies only if the other columns
# hardly ever agree by chance, and if they differ in label far less often than random rows do.
MAX_CHANCE_WITHIN_LEVEL, MAX_DISAGREEMENT = 0.01, 0.1
MAX_GROUP_SHARE = 0.05  # a larger group could not be held out


def row_keys(X: Matrix, targets: Targets, coded: np.ndarray) -> np.ndarray:
    """A random integer for each row, which copies share. `coded` are the columns of categories.

    It depends only on the row's values and position, so a chunk that comes again has the same keys.
    """
    hashes, rows = _hash_rows(X), targets.weighted_rows
    groups = pd.factorize(hashes[rows])[0]
    sizes = np.bincount(groups)
    are_apart = (sizes > max(MAX_GROUP_SHARE * len(rows), 1))[groups]
    if not _are_copies(X, rows, groups, targets.codes[rows], coded):
        are_apart[:] = True
    if are_apart.any():
        cases = groups * targets.n_codes + targets.codes[rows]
        observations = _observations(pd.factorize(cases)[0])[are_apart]
        hashes[rows[are_apart]] += _scramble(torch.from_numpy(observations + 1)).numpy()
    return hashes


def _observations(cases: np.ndarray) -> np.ndarray:
    """Number rows that are separate observations, unless the whole table has been repeated.

    That shows as a common factor in the counts of all `cases`, where those are many and uneven.
    """
    counts = np.bincount(cases)
    factor = np.gcd.reduce(counts)
    if factor == 1 or len(counts) < MIN_CASES or len(np.unique(counts)) < 3:
        return np.arange(len(cases))
    return np.argsort(np.argsort(cases, kind="stable")) // factor


def split_frequencies(X: Matrix, targets: Targets) -> tuple[Matrix, Targets]:
    """Split the rows of a frequency table, which has one weighted row for each case and label.

    Otherwise a held-out row would leave only the other labels of its case to be learned.
    """
    if targets.weights is None:
        return X, targets
    kept = targets.weighted_rows
    groups = pd.factorize(_hash_rows(X)[kept])[0]
    cases = groups * targets.n_codes + targets.codes[kept]
    if groups.max() >= MAX_DISTINCT_SHARE * len(kept) or len(pd.unique(cases)) < len(kept):
        return X, targets
    n_parts = np.minimum(np.ceil(targets.frequencies), MAX_PARTS).astype(int)
    rows = np.repeat(np.arange(len(n_parts)), n_parts)
    weights = targets.weights[rows] / n_parts[rows]
    return X[rows], replace(targets.take(rows), weights=weights)


def _scramble(bits: Tensor, odd: Tensor | int = GOLDEN_RATIO) -> Tensor:
    """A multiply-and-shift hash of int64 that leaves zero as it is."""
    bits = (bits ^ (bits >> 32)).mul_(odd).bitwise_xor_(bits >> 47).mul_(odd)
    return bits.bitwise_xor_(bits >> 29)


def _hash_rows(X: Matrix) -> np.ndarray:
    """Sums of the cells' hashes, which are the same for sparse rows as for dense ones."""
    factors = _scramble(torch.arange(1, X.shape[1] + 1, device="cpu")) | 1
    # Small results that outlive their block would fragment the heap, by twice the size of X.
    hashes = np.empty(X.shape[0], np.int64)
    for rows in row_slices(X, cells=at_once(2**17, device_of(X))):
        hashes[rows] = _hash_block(X[rows], factors)
    return hashes


def _hash_block(X: Matrix, factors: Tensor) -> np.ndarray:
    values = to_tensor(X.data) if sp.issparse(X) else to_tensor(X, float64_device(device_of(X)))
    # Adding zero gives -0.0 the bits of 0.0, and no input holds an infinity.
    bits = values.double().nan_to_num(np.inf).add_(0.0).view(torch.int64)
    if not sp.issparse(X):
        return to_numpy(_scramble(bits, factors.to(bits.device)).sum(1))
    hashes = _scramble(bits, factors[to_tensor(X.indices)]).numpy()
    return np.diff(np.append(0, hashes.cumsum())[X.indptr])


def _are_copies(
    X: Matrix, rows: np.ndarray, groups: np.ndarray, labels: np.ndarray, coded: np.ndarray
) -> bool:
    """Whether the `groups` of equal rows are copies, rather than separate observations."""
    log_chances = np.log(np.maximum(_agreement(X, rows), 1 / len(rows)))
    if log_chances.sum() > np.log(MAX_EQUAL_BY_CHANCE / len(rows)):
        return False
    pairs = [_n_pairs(codes_in(X, column)[rows]) for column in coded]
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
