"""Predictions and accuracy where Dask's partitions are."""

import copy
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from .dask_lineage import has_repeatable_order
from .dask_partitions import Partitions, partitions_of, require_matching
from .targets import read_weights

CheckColumns = Callable[[Any, int], None]


def _prepare(model: Any, X: Any, check_columns: CheckColumns) -> tuple[Any, Partitions]:
    """X's partitions, and one copy of the model for all of them, which a refit cannot change."""
    parts = partitions_of(X)
    check_columns(parts.header, X.shape[1])
    return dask.delayed(copy.deepcopy(model), traverse=False), parts


def map_lazily(
    model: Any, method: str, X: Any, empty: np.ndarray, check_columns: CheckColumns
) -> da.Array:
    """A prediction method's result as a Dask array, partitioned like X.

    `empty` is the result for no rows, which gives the type and the number of columns.
    """
    shared, (X, pieces, header) = _prepare(model, X, check_columns)
    if not has_repeatable_order(pieces[0]):
        raise ValueError(
            "X has been through a shuffle (set_index, sort_values, merge), so its rows can come "
            "in another order each time, and predictions could not be matched to them. Call "
            "persist() on the frame first, or predict inside its map_partitions."
        )
    lengths = X.chunks[0] if header is None else [np.nan] * len(pieces)
    results = (dask.delayed(_predict)(shared, method, piece, empty) for piece in pieces)
    return da.concatenate(
        [da.from_delayed(r, (n, *empty.shape[1:]), meta=empty) for r, n in zip(results, lengths)]
    )


def _predict(model: Any, method: str, X: Any, empty: np.ndarray) -> np.ndarray:
    return getattr(model, method)(X).astype(empty.dtype, copy=False) if X.shape[0] else empty


def accuracy(model: Any, X: Any, y: Any, sample_weight: Any, check_columns: CheckColumns) -> float:
    """In one computation, so that X and y come out of any shuffle in one order."""
    shared, parts = _prepare(model, X, check_columns)
    rows = zip(parts.pieces, parts.matching(y, "y"), parts.matching(sample_weight, "sample_weight"))
    sums = dask.compute(
        *(dask.delayed(_weigh_correct)(shared, *each) for each in rows), optimize_graph=False
    )
    correct, total = np.sum(sums, axis=0)
    if not total:
        raise ValueError("There is no row to score, or every sample_weight is zero.")
    return float(correct / total)


def _weigh_correct(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[float, float]:
    """The weight of a partition's correct predictions, and that of all its rows."""
    require_matching(X, y, "y")
    require_matching(X, sample_weight, "sample_weight")
    weights = read_weights(sample_weight, len(y))
    total = len(y) if weights is None else weights.sum()
    return (total * model.score(X, y, weights) if total else 0, total)
