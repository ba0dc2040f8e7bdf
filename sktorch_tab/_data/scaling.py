"""The centre and scale of each column, for a network's input."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .matrix import Matrix, row_slices, shift_sparse, to_numpy
from .targets import Targets

SAMPLE_CELLS = 2**22
SAMPLE_ROWS = (2_000, 50_000)


class ColumnSummary(NamedTuple):
    center: np.ndarray
    scale: np.ndarray  # 0 for a constant column
    has_missing: np.ndarray  # in some rows, but not in all
    continuous: np.ndarray  # more than two distinct values


def sample_rows(targets: Targets, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Enough of the weighted rows for statistics, and their weights relative to the largest."""
    rows = targets.weighted_rows
    if len(rows) > (limit := int(np.clip(SAMPLE_CELLS // n_columns, *SAMPLE_ROWS))):
        rows = np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    weights = np.ones(len(rows)) if targets.weights is None else targets.weights[rows]
    return rows, weights / weights.max()


def summarize_columns(X: Matrix, targets: Targets, robust: bool) -> ColumnSummary:
    """Summarise a sample of the weighted rows, by quartiles if `robust`, else by moments.

    A column that is mostly zero keeps its zeros and is scaled by the size of its other values,
    so sparse input stays sparse and gives the same result as dense input.
    """
    rows, weights = sample_rows(targets, X.shape[1])
    summary = _summarize(X, rows, weights, robust)
    # A sample can miss all of a rare column's values. Those columns get a look at every row.
    if len(rows) < len(targets.weighted_rows) and len(flat := np.flatnonzero(summary.scale == 0)):
        every = np.ones(X.shape[0]) if targets.weights is None else targets.weights
        parts = ((X[part][:, flat], every[part]) for part in row_slices(X))
        summary.scale[flat] = _spread_about(summary.center[flat], parts)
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
    nonzero_weight = _column_sums(known != 0, weights)
    center = np.zeros(X.shape[1])
    scale = _spread_about(center, [(known, weights)])
    filled = np.flatnonzero(nonzero_weight > known_weight * (0.5 + 1e-9))
    center[filled], scale[filled] = _locate(to_numpy(sample[:, filled]).T, weights, robust)

    low, high = (to_numpy(extreme(axis=0)) for extreme in (known.min, known.max))
    inner = _count_between(known, low, high)
    n_missing = missing.sum(axis=0)
    return ColumnSummary(
        center, scale, (n_missing > 0) & (n_missing < len(rows)), (inner > 0) & (scale > 0)
    )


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


def _locate(
    columns: np.ndarray, weights: np.ndarray, robust: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Centres and scales of (columns, rows), leaving out missing values."""
    shares = ~np.isnan(columns) * weights
    shares /= shares.sum(1, keepdims=True)
    # From the smallest value, so that a constant column's mean is exact.
    lowest = np.nanmin(columns, axis=1, keepdims=True)
    center = lowest[:, 0] + np.nansum(shares * (columns - lowest), axis=1)
    quartile_range = np.zeros(len(columns))
    if robust:
        order = np.argsort(columns, axis=1)
        running = np.take_along_axis(shares, order, 1).cumsum(1)
        ranks = np.column_stack([(running < level - 1e-12).sum(1) for level in (0.25, 0.5, 0.75)])
        low, center, high = np.take_along_axis(columns, np.take_along_axis(order, ranks, 1), 1).T
        quartile_range = high - low
        # Where the quartiles are equal, the values that differ set the scale.
        shares *= columns != center[:, None]
        shares /= np.maximum(shares.sum(1, keepdims=True), 1e-300)
    spread = np.sqrt(np.nansum(shares * (columns - center[:, None]) ** 2, axis=1))
    return center, np.where(quartile_range > 0, quartile_range, spread)
