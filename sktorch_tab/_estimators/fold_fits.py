"""Fit a path of penalties on each fold: together where that works, and otherwise alone.

Strengths are on the sum of the losses, since each fold has its own weight.
"""

from typing import Any, NamedTuple

import numpy as np

from .._data.matrix import Matrix, to_numpy
from .._data.rows import LocalRows
from .._data.targets import Targets
from .._problem.loss import loss_of
from .._problem.penalty import ElasticNet
from .._solvers import fold_paths
from . import exact
from .linear import LinearState

MAX_FOLDS_TOGETHER = 10  # each has a weight for every row, so this bounds the memory


class FoldRows(NamedTuple):
    train: Any
    test: Any
    metadata: dict[str, Any]  # for the scorer


def check_fold(targets: Targets, train: Any, test: Any, to_scorer: dict[str, Any]) -> FoldRows:
    for rows, kind in ((train, "training"), (test, "test")):
        if not len(rows) or not len(targets.codes[rows]):
            raise ValueError(f"A fold has no {kind} rows: found 0 samples. Check the splits of cv.")
    metadata = {
        name: to_numpy(v)[test] if np.shape(v)[:1] == targets.codes.shape else v
        for name, v in to_scorer.items()
    }
    if targets.weights is not None and not targets.weights[train].any():
        raise ValueError("All training rows of a fold have zero weight. Drop such rows first.")
    if not np.any(metadata.get("sample_weight", 1)):
        raise ValueError("All test rows of a fold have zero weight. Drop such rows first.")
    return FoldRows(train, test, metadata)


def fit_together(
    model: Any,
    state: LinearState,
    rows: LocalRows,
    penalties: list[ElasticNet],
    folds: list[FoldRows],
) -> tuple[np.ndarray, np.ndarray]:
    """Parameters (folds, penalties, logits, columns + 1), and iterations, or 0 for no fit yet."""
    n_logits, positions = loss_of(rows.targets).n_logits, np.arange(len(rows.targets.codes))
    paths = np.zeros((len(folds), len(penalties), n_logits, rows.n_columns + 1))
    n_iter = np.zeros(paths.shape[:2], int)
    chosen = [i for i, each in enumerate(penalties) if fold_paths.suits(rows, n_logits, each)]
    if not chosen or model.max_iter < fold_paths.MAX_ITERATIONS:
        return paths, n_iter
    intercept, goal = exact.intercept_of(model), exact.goal_of(model)
    solver = fold_paths.FoldPaths(
        rows, state.names, intercept, [penalties[i] for i in chosen], goal
    )
    for start in range(0, len(folds), MAX_FOLDS_TOGETHER):
        some = slice(start, start + MAX_FOLDS_TOGETHER)
        counts = [np.bincount(positions[fold.train], None, len(positions)) for fold in folds[some]]
        found = solver.solve(np.array(counts, np.float32))
        paths[some, chosen], n_iter[some, chosen] = found.parameters.swapaxes(0, 1), found.n_iter.T
    return paths, n_iter


def fit_rest(
    model: Any,
    state: LinearState,
    X: Matrix,
    targets: Targets,
    fold: FoldRows,
    penalties: list[ElasticNet],
    path: np.ndarray,
    n_iter: np.ndarray,
) -> None:
    """Fill in the fits that one fold's `path` lacks, and their `n_iter`.

    A fit never starts from another fold's, which has seen this fold's test rows.
    """
    if n_iter.all():
        return
    rows = exact.local_rows(X[fold.train], targets.take(fold.train), model.device)
    rest = np.flatnonzero(n_iter == 0)
    on_mean = [
        penalties[i]._replace(strength=penalties[i].strength / rows.totals.sum()) for i in rest
    ]
    # A path that was cut short goes on from its last proven fit.
    proven = sorted(np.flatnonzero(n_iter), key=lambda index: penalties[index].strength)
    start = (path[proven[0], :, :-1], path[proven[0], :, -1]) if proven else None
    for index, each in zip(rest, exact.solve(model, state, rows, on_mean, start)):
        path[index], n_iter[index] = np.column_stack([each.coef_, each.intercept_]), each.n_iter_[0]
