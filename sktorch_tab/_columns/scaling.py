"""The centre and scale of each column, for a network's input."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._data.matrix import Matrix, row_slices, shift_sparse, to_numpy
from .._data.targets import Targets

# Statistics come from a sample of about SAMPLE_CELLS cells, whose rows stay within SAMPLE_ROWS.
SAMPLE_CELLS = 2**22
SAMPLE_ROWS = (2_000, 50_000)
# No value counts for more of the rows than this, so that a sentinel (a code such as -999 that
# stands for a missing value) cannot set the centre or the scale.
MAX_VALUE_SHARE = 0.02
# Medians need a dense column, so only this many mostly-zero columns get them, the fullest first.
MAX_ROBUST_SPARSE_COLUMNS = 1024


class ColumnSummary(NamedTuple):
    center: np.ndarray
    scale: np.ndarray  # 0 for a constant column
    has_missing: np.ndarray  # in some rows, but not in all
    continuous: np.ndarray  # more than two distinct values
    fill: np.ndarray  # the share of the known values that are not zero

    @property
    def mostly_zero(self) -> np.ndarray:
        return self.fill <= 0.5 + 1e-9


def sample_rows(targets: Targets, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Enough of the weighted rows for statistics, and their weights relative to the largest."""
    rows = targets.weighted_rows
    if len(rows) > (limit := int(np.clip(SAMPLE_CELLS // n_columns, *SAMPLE_ROWS))):
        rows = np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    weights = np.ones(len(rows)) if targets.weights is None else targets.weights[rows]
    return rows, weights / weights.max()


def summarize_columns(X: Matrix, targets: Targets, robust: bool) -> ColumnSummary:
    """Summarise a sample of the weighted rows, by medians if `robust`, else by moments.

    A mostly-zero column that gets no medians is not centred, and is scaled by the size of its
    non-zero values. That keeps sparse input sparse, with the same result as dense input.
    """
    rows, weights = sample_rows(targets, X.shape[1])
    summary = _summarize(X, rows, weights, robust)
    # A sample can miss all of a rare column's values. Those columns are measured on every row.
    constant = np.flatnonzero(summary.scale == 0)
    if len(constant) and len(rows) < len(targets.weighted_rows):
        all_weights = np.ones(X.shape[0]) if targets.weights is None else targets.weights
        parts = ((X[part][:, constant], all_weights[part]) for part in row_slices(X))
        summary.scale[constant] = _spread_about(summary.center[constant], parts)
    return summary


def _spread_about(usual: np.ndarray, parts: Iterable[tuple[Matrix, np.ndarray]]) -> np.ndarray:
    """The root mean square distance from `usual` of the known values that differ from it."""
    squares, totals = np.zeros((2, len(usual)))
    for values, weights in parts:
        values = shift_sparse(values, usual) if sp.issparse(values) else to_numpy(values) - usual
        values, weights = _map_values(values[weights > 0], np.nan_to_num), weights[weights > 0]
        squares += _column_sums(values**2, weights)
        totals += _column_sums(values != 0, weights)
    return np.sqrt(squares / np.maximum(totals, 1e-300))


def _summarize(X: Matrix, rows: np.ndarray, weights: np.ndarray, robust: bool) -> ColumnSummary:
    sample = (X[rows] if sp.issparse(X) else to_numpy(X[rows])).astype(np.float64)

    missing = _map_values(sample, np.isnan)
    known = _map_values(sample, np.nan_to_num) if missing.sum() else sample
    known_weight = weights.sum() - _column_sums(missing, weights)
    fill = _column_sums(known != 0, weights) / np.maximum(known_weight, 1e-300)
    low, high = (to_numpy(extreme(axis=0)) for extreme in (known.min, known.max))
    n_missing = missing.sum(axis=0)
    center, scale = np.zeros((2, X.shape[1]))
    has_missing = (n_missing > 0) & (n_missing < len(rows))
    has_inner_zeros = (low < 0) & (high > 0) & (fill < 1 - 1e-9)
    continuous = (_count_between(known, low, high) > 0) | has_inner_zeros
    summary = ColumnSummary(center, scale, has_missing, continuous, fill)

    centered = ~summary.mostly_zero
    if robust:
        centered[fullest(fill, continuous & ~centered, MAX_ROBUST_SPARSE_COLUMNS)] = True
    if len(rest := np.flatnonzero(~centered)):
        scale[rest] = _spread_about(center[rest], [(known[:, rest], weights)])
    columns = np.ascontiguousarray(to_numpy(sample[:, np.flatnonzero(centered)]).T)
    center[centered], scale[centered] = (_medians if robust else _moments)(columns, weights)
    return summary._replace(continuous=continuous & (scale > 0))


def fullest(fill: np.ndarray, among: np.ndarray, n_columns: int) -> np.ndarray:
    """The positions of the `n_columns` columns in the mask `among` that have the fewest zeros."""
    columns = np.flatnonzero(among)
    return columns[np.argsort(-fill[columns].round(9), kind="stable")[:n_columns]]


def _map_values(sample: Any, function: Any) -> Any:
    if not sp.issparse(sample):
        return function(sample)
    return sp.csr_array((function(sample.data), sample.indices, sample.indptr), sample.shape)


def _column_sums(values: Any, weights: np.ndarray) -> np.ndarray:
    # einsum stays off NumPy's BLAS, whose idle threads would spin against torch's.
    return weights @ values if sp.issparse(values) else np.einsum("i,ij->j", weights, values)


def _count_between(known: Any, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How many non-zero values of each column lie strictly inside its range."""
    if not sp.issparse(known):
        return ((known > low) & (known < high) & (known != 0)).sum(axis=0)
    values, columns = known.data, known.indices
    inside = (values > low[columns]) & (values < high[columns]) & (values != 0)
    return np.bincount(columns[inside], minlength=len(low))


def _moments(columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations of (columns, rows), leaving out missing values."""
    is_known = ~np.isnan(columns)
    totals = _column_sums(is_known.T, weights)
    # Values are measured from the smallest, so that a constant column's mean is exact.
    lowest = np.fmin.reduce(columns, axis=1)
    excess = np.where(is_known, columns - lowest[:, None], 0)
    mean = _column_sums(excess.T, weights) / totals
    excess -= mean[:, None]
    excess *= excess * is_known
    return lowest + mean, np.sqrt(_column_sums(excess.T, weights) / totals)


def _medians(columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and twice the median distance of its other values from that."""
    center, scale = np.zeros((2, len(columns)))
    for index, column in enumerate(columns):
        known = ~np.isnan(column)
        values, positions = np.unique(column[known], return_inverse=True)
        totals = np.bincount(positions, weights[known])
        if len(values) <= 2:
            center[index], scale[index] = _median(values, totals), np.ptp(values)
            continue
        totals = np.minimum(totals, MAX_VALUE_SHARE * totals.sum())
        center[index] = _median(values, totals)
        distances = np.abs(values - center[index])
        others = np.argsort(distances, kind="stable")[1:]
        # The plain median of the distinct values keeps even a rare flag apart from a sentinel.
        by_value = distances[others[(len(others) - 1) // 2]]
        scale[index] = 2 * min(_median(distances[others], totals[others]), by_value)
    return center, scale


def _median(ascending: np.ndarray, weights: np.ndarray) -> float:
    running = np.cumsum(weights)
    return ascending[np.searchsorted(running, running[-1] * (0.5 - 1e-12))]
