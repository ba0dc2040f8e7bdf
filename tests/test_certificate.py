"""`dual_gap_` against a solver that shares no code with ours."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from benchmarks.campaign import judge
from benchmarks.hard_problems import WIDE_EVERY
from benchmarks.reference import Reference
from sktorch_tab import LogisticRegression, LogisticRegressionCV

from .helpers import linear_data, objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
# Beyond the first seeds: sentinels beside float32, no free parameter, and singular L1 faces.
SEEDS = [seed for seed in range(150) if (seed + 1) % WIDE_EVERY]
SEEDS += [177, 279, 327, 351, 401, 959, 1351, 2701, 2808]
# No penalty, and complete one-hot columns: flat directions that rounding could drift along.
SEEDS += [343, 428]


def true_gap(model, X, y):
    reference = Reference(X, y, None, model.C, model.l1_ratio, model.fit_intercept)
    theta = reference.parameters_of(model)
    lowest = min(reference.lowest_value(), reference.lowest_value(theta))
    return 1 - lowest / reference.value(theta, rounded_up=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_slice_of_the_campaign(seed):
    verdict = judge(seed)
    assert not (verdict.warned or verdict.missed_silently or verdict.understated)
    assert verdict.dual_gap <= 1e-6 or verdict.separated


@pytest.mark.parametrize("shape", [(300, 6), (20_000, 40), (60, 200)])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_the_gap_holds_far_from_the_optimum_too(shape, n_classes, l1_ratio):
    X, y = linear_data(*shape, n_classes)
    best = LogisticRegression(l1_ratio=l1_ratio, tol=1e-7).fit(X, y)
    assert best.dual_gap_ <= 1e-13
    for early in [{"tol": 0.1}, {"tol": 0.01}, {"tol": 1e-3}, {"max_iter": 1}, {"max_iter": 3}]:
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegression(l1_ratio=l1_ratio, **early).fit(X, y)
        values = [objective(each, X, y, 1, l1_ratio) for each in (best, model)]
        assert 1 - values[0] / values[1] <= model.dual_gap_ <= 10 * early.get("tol", 1) ** 2


@pytest.mark.parametrize("sentinel", [1e10, 1e20, 3.4e38])
@pytest.mark.parametrize("n_columns", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sentinel_hides_nothing(sentinel, n_columns, dtype):
    X, y = linear_data(4000, 6)
    X, clean = X.astype(dtype), LogisticRegression().fit(X, y)
    X[np.argmax(y == (clean.coef_[0, :n_columns].sum() > 0)), :n_columns] = sentinel
    model = LogisticRegression().fit(X, y)
    assert objective(model, X, y) <= objective(clean, X, y) * (1 + 1e-6)


@pytest.mark.parametrize("case", ["one class apart", "a pure level", "all levels", "a copy"])
def test_no_penalty_and_no_unique_optimum(case, rng):
    X, y = load_iris(return_X_y=True) if case == "one class apart" else linear_data(500)
    levels = np.where(np.arange(len(y)) < 9, y, rng.integers(2, 5, len(y)))
    extra = {"a pure level": levels[:, None] == 1, "all levels": np.eye(5)[levels], "a copy": X}
    X = np.c_[X, extra.get(case, X[:, :0])]
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert true_gap(model, X, y) <= model.dual_gap_ <= 1e-7
    assert np.abs(model.coef_).max() < 1e3


@pytest.mark.parametrize(
    "parameters", [{"l1_ratio": 1}, {"l1_ratio": 0.5}, {"C": 1e4}, {"C": np.inf}]
)
def test_thousands_of_levels_beside_two_timestamps(parameters, rng):
    n_rows, n_levels = 30_000, 4300
    level, length = rng.integers(0, n_levels, n_rows), rng.normal(size=n_rows)
    y = (rng.normal(size=n_levels)[level] + 2 * length + rng.logistic(size=n_rows) > 0) * 1
    levels = sp.csr_array((np.ones(n_rows), (np.arange(n_rows), level)), (n_rows, n_levels))
    start = 1.7e9 + rng.uniform(0, 1e8, n_rows)
    X = sp.hstack([np.c_[start, start + 600 * length], levels], format="csr")
    model = LogisticRegression(**parameters).fit(X, y)
    # The same model of the plain length, written for the two times, bounds the optimum from above.
    known = LogisticRegression(**parameters).fit(sp.hstack([600 * length[:, None], levels]), y)
    known.coef_ = np.c_[-known.coef_[:, :1], known.coef_]
    values = [objective(each, X, y, model.C, model.l1_ratio) for each in (known, model)]
    assert 1 - values[0] / values[1] <= model.dual_gap_ <= 1e-7


@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 1), (1, 0.5)])
def test_a_multinomial_warm_start_from_another_penalty(before, after):
    X, y = linear_data(400, 6, 5)
    warm = LogisticRegression(C=100, l1_ratio=before, warm_start=True).fit(X, y)
    expected = LogisticRegression(C=100, l1_ratio=after).fit(X, y).coef_
    assert_allclose(warm.set_params(l1_ratio=after).fit(X, y).coef_, expected, atol=1e-4)


def test_a_warning_gives_the_gap_and_the_columns():
    X, y = linear_data(1000, 4)
    frame = pd.DataFrame(X, columns=["age", "debt", "income", "rent"])
    frame.loc[np.argmax(y == (np.corrcoef(X[:, 2], y)[0, 1] > 0)), "income"] = 1e15
    with pytest.warns(ConvergenceWarning, match=r"at most \d.*Least settled: column 'income'\."):
        model = LogisticRegression(max_iter=12).fit(frame, y)
    assert true_gap(model, frame.to_numpy(), y) <= model.dual_gap_


def test_cross_validation_proves_its_final_fit():
    X, y = linear_data()
    assert LogisticRegressionCV().fit(X, y).dual_gap_ <= 1e-7
    assert not hasattr(LogisticRegressionCV(refit=False).fit(X, y), "dual_gap_")
