"""LogisticRegressionCV's folds, fitted together, against each fold fitted alone."""

from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score
from sklearn.model_selection import StratifiedKFold

from benchmarks.hard_problems import draw
from benchmarks.reference import Reference
from sktorch_tab import LogisticRegression, LogisticRegressionCV
from sktorch_tab._estimators import cross_validation

from .helpers import linear_data


def fit_cv(*data, **parameters):
    """The model, and the share of its fits that were proven together."""
    shares, fit_rest = [], cross_validation.fit_rest

    def count(*args):
        shares.append(np.mean(args[-1] > 0))
        fit_rest(*args)

    with patch.object(cross_validation, "fit_rest", count):
        model = LogisticRegressionCV(use_legacy_attributes=False, **parameters).fit(*data)
    return model, np.mean(shares)


def largest_gap(model, X, y, weights, folds):
    """Of the fits on the paths, above what the independent solver reaches from them."""
    gaps, weights = [], np.ones(len(y)) if weights is None else weights
    factor = 1 if model.penalty_factor is None else model.penalty_factor
    for (train, _), path in zip(folds, model.coefs_paths_[:, 0]):
        for C, theta in zip(model.Cs_, path):
            reference = Reference(
                X[train], y[train], weights[train], C, 0, model.fit_intercept, factor
            )
            gaps.append(
                1 - reference.lowest_value(theta) / reference.value(theta, rounded_up=False)
            )
    return max(gaps)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("n_rows", [150, 6000])
@pytest.mark.parametrize(
    "case", ["plain", "weights", "no intercept", "factors", "sparse", "offset"]
)
def test_each_fit_is_at_its_folds_optimum(n_classes, n_rows, case, rng):
    X, y = linear_data(n_rows, 4, n_classes, signal=0.7)
    X = np.c_[X * [1, 30, 0.1, 1] + [0, 50, 0, 1e7 * (case == "offset")], np.ones(n_rows)]
    X = sp.csr_array(X) if case == "sparse" else X
    weights = rng.choice([0, 1, 5], n_rows) if case == "weights" else None
    folds = list(StratifiedKFold(3).split(X, y))
    model, share = fit_cv(
        X,
        y,
        weights,
        Cs=[10, 0.01, 1000],
        cv=folds,
        fit_intercept=case != "no intercept",
        penalty_factor=rng.uniform(0.1, 9, 5) if case == "factors" else None,
    )
    assert share == 1
    assert largest_gap(model, X, y, weights, folds) <= 1e-7


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_hard_problems_are_proven_or_passed_on(seed):
    problem = draw(seed)
    # A few hundred rows, of the classes that every fold can have.
    kept = np.arange(len(problem.y))[:: len(problem.y) // 400 + 1]
    kept = kept[np.bincount(problem.y[kept])[problem.y[kept]] >= 2]
    X, y = problem.X[kept], np.unique(problem.y[kept], return_inverse=True)[1]
    weights = None if problem.weights is None else problem.weights[kept]
    folds = list(StratifiedKFold(2).split(X, y))
    model = fit_cv(X, y, weights, Cs=[0.01, 100], cv=folds)[0]
    assert largest_gap(model, X, y, weights, folds) <= 1e-7


def test_a_fold_learns_nothing_from_its_test_rows():
    X, y = linear_data(400, 3)
    X = np.c_[X, (np.arange(400) < 6) & (y == 1)]
    folds = [(np.arange(200, 400), np.arange(200)), (np.arange(200), np.arange(200, 400))]
    model, share = fit_cv(X, y, cv=folds)
    assert share == 1
    assert not model.coefs_paths_[0, ..., 3].any()
    assert model.coefs_paths_[1, 0, -1, 0, 3] > 3


def test_folds_may_be_masks_or_repeat_rows_or_be_many(rng):
    X, y = linear_data(120, 3)
    trains = [rng.integers(120, size=120) for _ in range(11)] + [rng.random(120) < 0.7]
    model, share = fit_cv(X, y, cv=[(each, np.arange(120)) for each in trains], Cs=[1], tol=1e-7)
    assert share == 1
    for train, found in zip(trains, model.coefs_paths_[:, 0, 0, 0]):
        alone = LogisticRegression(tol=1e-7).fit(X[train], y[train])
        assert_allclose(found, np.append(alone.coef_, alone.intercept_), atol=1e-6)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([], "no folds"),
        ([(range(50), [])], "no test rows"),
        ([([], range(50))], "no training rows"),
    ],
)
def test_empty_folds_are_named(cv, message):
    with pytest.raises(ValueError, match=message):
        fit_cv(*linear_data(50), cv=cv)


def test_a_path_may_begin_with_no_free_parameter():
    X, y = linear_data(200, 3)
    model = fit_cv(X, y, Cs=[1e-4, 1], l1_ratios=[1], fit_intercept=False, cv=2)[0]
    assert model.coefs_paths_.any(axis=(0, 1, 3, 4)).tolist() == [False, True]


def test_what_cannot_go_together_goes_alone():
    X, y = linear_data(200, 3)
    model, share = fit_cv(X, y, Cs=[1, np.inf], l1_ratios=[0, 1], cv=2)
    assert share == 0.25
    assert model.n_iter_.all()
    assert_allclose(model.coefs_paths_[:, 0, 1], model.coefs_paths_[:, 1, 1], atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3, 20])
def test_accuracy_of_a_whole_path_is_the_scorers(n_classes, rng):
    X, y = linear_data(600, 5, n_classes, signal=0.4)
    weights = rng.choice([0, 1, 2.5], 600)

    def scorer(model, X, y, sample_weight):
        return accuracy_score(y, model.predict(X), sample_weight=sample_weight)

    settings = {"cv": 2, "Cs": 20, "class_weight": "balanced"}
    scores = [fit_cv(X, y, weights, scoring=each, **settings)[0].scores_ for each in (None, scorer)]
    assert_allclose(*scores, rtol=1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("refit", [True, False])
def test_a_fold_without_a_score_does_not_choose_the_penalty(refit, rng):
    X = rng.normal(size=(300, 4)) @ np.triu(np.ones((4, 4)))
    y = (X[:, 3] - X[:, 2] > 0).astype(int)
    folds = [(np.arange(200), np.arange(200, 300)), (np.arange(200), 200 + np.flatnonzero(y[200:]))]
    settings = {"Cs": [1e-4, 10], "scoring": "roc_auc", "use_legacy_attributes": False}
    model = LogisticRegressionCV(cv=folds, refit=refit, **settings).fit(X, y)
    assert np.isnan(model.scores_[1]).all()
    assert model.C_ == 10
