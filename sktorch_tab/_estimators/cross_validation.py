"""Score a path of penalties on every fold, and keep the best."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from .._data.device import own_torch_modes
from .._data.matrix import Matrix, to_numpy
from .._data.moments import column_moments
from .._data.targets import Targets
from .._problem.penalty import ElasticNet
from . import exact
from .linear import LinearState
from .parameters import given
from .per_column import read_column_terms
from .scoring import fold_scorer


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
    folds: Iterable[tuple[Any, Any]],
    to_scorer: dict[str, Any],
    by_alpha: bool,
) -> PathState:
    terms = read_column_terms(model, state)
    results = Parallel(n_jobs=model.n_jobs, prefer="threads", verbose=model.verbose)(
        delayed(_score_fold)(model, state, terms, X, targets, *fold, to_scorer) for fold in folds
    )
    shape = (len(results), len(state.l1_ratios_), len(state.Cs_))
    paths, scores, n_iter = (np.array(part) for part in zip(*results))
    paths, scores = paths.reshape(*shape, *paths.shape[2:]), scores.reshape(shape)
    state, mean = _choose(state, paths, scores, model.refit, by_alpha)
    rows = exact.local_rows(X, targets, model.device)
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


def _score_fold(
    model: Any,
    state: PathState,
    terms: ElasticNet,
    X: Matrix,
    targets: Targets,
    train: Any,
    test: Any,
    to_scorer: dict[str, Any],
) -> tuple[list[np.ndarray], list[float], list[int]]:
    """Folds share no coefficients: a start from another fold has seen this one's test rows."""
    metadata = {
        name: to_numpy(v)[test] if np.shape(v)[:1] == targets.codes.shape else v
        for name, v in to_scorer.items()
    }
    if targets.weights is not None and not targets.weights[train].any():
        raise ValueError("All training rows of a fold have zero weight. Drop such rows first.")
    if not np.any(metadata.get("sample_weight", 1)):
        raise ValueError("All test rows of a fold have zero weight. Drop such rows first.")
    rows = exact.local_rows(X[train], targets.take(train), model.device)
    strengths = state.alphas_ / rows.totals.sum()
    penalties = [
        terms._replace(strength=each, l1_ratio=ratio)
        for ratio in state.l1_ratios_
        for each in strengths
    ]
    with own_torch_modes():
        states = exact.solve(model, state, rows, penalties)

    held_out, labels = X[test], targets.classes[targets.codes[test]]
    scorer = fold_scorer(given(model.scoring, None), targets.classes)
    unnamed = (replace(each, feature_names_in_=None, _column_labels_=None) for each in states)
    scores = [scorer(model._with(each), held_out, labels, **metadata) for each in unnamed]
    paths = [np.column_stack([each.coef_, each.intercept_]) for each in states]
    return paths, scores, [each.n_iter_[0] for each in states]


def _choose(
    state: PathState, paths: np.ndarray, scores: np.ndarray, refit: bool, by_alpha: bool
) -> tuple[PathState, np.ndarray]:
    """The best setting, or the mean of each fold's best, and the folds' mean parameters there.

    Of equal settings, the first strength wins.
    """
    n_folds, n_ratios, _ = scores.shape
    by_strength = scores.transpose(0, 2, 1).reshape(n_folds, -1)
    best = by_strength.sum(0).argmax(keepdims=True) if refit else by_strength.argmax(1)
    strength, ratio = np.divmod(best, n_ratios)
    chosen = float((state.alphas_ if by_alpha else state.Cs_)[strength].mean())
    C, alpha = (
        (float(reciprocal(chosen)), chosen) if by_alpha else (chosen, float(reciprocal(chosen)))
    )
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
