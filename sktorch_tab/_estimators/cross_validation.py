"""Score a path of penalties on every fold, and keep the best."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from .._data.matrix import Matrix
from .._data.modes import own_torch_modes
from .._data.moments import column_moments
from .._data.targets import Targets
from . import exact
from .fold_fits import FoldRows, check_fold, fit_rest, fit_together
from .linear import LinearState
from .per_column import read_column_terms
from .scoring import score_path


@dataclass(frozen=True)
class PathState(LinearState):
    Cs_: Any = None
    alphas_: Any = None
    l1_ratios_: Any = None
    C_: Any = None
    alpha_: Any = None
    l1_ratio_: Any = None
    scores_: Any = None
    coefs_paths_: Any = None


def reciprocal(values: Any) -> Any:
    """From C to alpha or back, where no penalty is infinity for one and zero for the other."""
    with np.errstate(divide="ignore"):
        return np.divide(1.0, values)


def cross_validate(
    model: Any,
    state: PathState,
    X: Matrix,
    targets: Targets,
    splits: Iterable[tuple[Any, Any]],
    to_scorer: dict[str, Any],
    by_alpha: bool,
) -> PathState:
    terms = read_column_terms(model, state)
    folds = [check_fold(targets, train, test, to_scorer) for train, test in splits]
    if not folds:
        raise ValueError("cv gave no folds. A generator of splits can be used only once.")
    penalties = [
        terms._replace(strength=alpha, l1_ratio=ratio)
        for ratio in state.l1_ratios_
        for alpha in state.alphas_
    ]
    rows = exact.local_rows(X, targets, model.device)
    paths, n_iter = fit_together(model, state, rows.copy(), penalties, folds)

    def finish(fold: FoldRows, path: np.ndarray, n_iter: np.ndarray) -> Sequence[float]:
        with own_torch_modes():
            fit_rest(model, state, X, targets, fold, penalties, path, n_iter)
            return score_path(
                model, state, X[fold.test], targets.take(fold.test), fold.metadata, path
            )

    parallel = Parallel(n_jobs=model.n_jobs, require="sharedmem", verbose=model.verbose)
    scores = parallel(delayed(finish)(*each) for each in zip(folds, paths, n_iter))
    shape = (len(folds), len(state.l1_ratios_), len(state.Cs_))
    paths, scores = paths.reshape(*shape, *paths.shape[2:]), np.reshape(scores, shape)
    state, mean = _choose(state, paths, scores, model.refit, by_alpha)
    # The rounding of a mean can cross a bound.
    coef, intercept = mean[:, :-1].clip(terms.low, terms.high), mean[:, -1]
    if model.refit:
        penalty = terms._replace(
            strength=state.alpha_ / rows.totals.sum(), l1_ratio=state.l1_ratio_
        )
        [state] = exact.solve(model, state, rows, [penalty], (coef, intercept))
    else:
        state = state.with_moments(column_moments(rows, state.names), rows)
        state = replace(state, coef_=coef.copy(), intercept_=intercept.copy())
        state = replace(state, device_=str(rows.device), solver_=exact.solver_name(model))
    return replace(
        state,
        scores_=scores,
        n_iter_=n_iter.reshape(shape).astype(np.int32),
        coefs_paths_=paths if model.fit_intercept else paths[..., :-1],
    )


def _choose(
    state: PathState, paths: np.ndarray, scores: np.ndarray, refit: bool, by_alpha: bool
) -> tuple[PathState, np.ndarray]:
    """The best setting, or the mean of each fold's best, and the folds' mean parameters there.

    Of equal settings, the first strength wins.
    """
    # A fold may have no score at all, as under ROC AUC if it has one class.
    if (is_scored := ~np.isnan(scores).all((1, 2))).any():
        paths, scores = paths[is_scored], np.nan_to_num(scores[is_scored], nan=-np.inf)
    n_folds, n_ratios, _ = scores.shape
    by_strength = scores.transpose(0, 2, 1).reshape(n_folds, -1)
    best = by_strength.sum(0).argmax(keepdims=True) if refit else by_strength.argmax(1)
    strength, ratio = np.divmod(best, n_ratios)
    chosen = float((state.alphas_ if by_alpha else state.Cs_)[strength].mean())
    inverse = float(reciprocal(chosen))
    C, alpha = (inverse, chosen) if by_alpha else (chosen, inverse)
    state = replace(state, C_=C, alpha_=alpha, l1_ratio_=float(state.l1_ratios_[ratio].mean()))
    return state, paths[np.arange(n_folds), ratio, strength].mean(0)


def by_class(state: PathState, has_ratio_axis: bool) -> PathState:
    """The layout of `use_legacy_attributes=True`."""
    labels = state.classes_[-len(state.coef_) :]

    def by_strength(values: np.ndarray) -> np.ndarray:
        return values.swapaxes(1, 2) if has_ratio_axis else values[:, 0]

    paths = np.moveaxis(state.coefs_paths_, 3, 0)
    return replace(
        state,
        coefs_paths_={label: by_strength(path) for label, path in zip(labels, paths)},
        scores_={label: by_strength(state.scores_).copy() for label in labels},
        n_iter_=by_strength(state.n_iter_)[None],
        C_=np.full(len(labels), state.C_),
        alpha_=np.full(len(labels), state.alpha_),
        l1_ratio_=np.full(len(labels), state.l1_ratio_),
    )
