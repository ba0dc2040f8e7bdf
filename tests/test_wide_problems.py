"""The solver's paths for wide data and many classes: right, and in few passes."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from benchmarks import wide_data
from benchmarks.reference import Reference
from sktorch_tab import LogisticRegression
from sktorch_tab._data import rows
from sktorch_tab._solvers import active_set

from .helpers import objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def fit_counting_passes(model, *data):
    with patch.object(
        rows.LocalRows, "sum", autospec=True, side_effect=rows.LocalRows.sum
    ) as calls:
        model.fit(*data)
    return Counter(call.args[1].__name__ for call in calls.call_args_list)


@pytest.mark.parametrize(
    ("name", "most_passes"),
    [("embeddings 2000x128x20", 60), ("text 2000x5000x12", 50), ("IDs 6000x800x10", 130)],
)
@pytest.mark.parametrize("variant", ["plain", "weights", "no intercept", "sorted"])
def test_many_classes_match_newton_cg(name, most_passes, variant):
    X, y = wide_data.load(name)
    X, order = X.astype(float), np.argsort(y) if variant == "sorted" else np.arange(len(y))
    weights = np.resize([0, 0.5, 2], len(y)) if variant == "weights" else None
    X, y, settings = X[order], y[order], {"fit_intercept": variant != "no intercept"}
    ours = LogisticRegression(**settings)
    passes = fit_counting_passes(ours, X, y, weights)
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-9, **settings)
    values = [objective(m, X, y, weights=weights) for m in (ours, theirs.fit(X, y, weights))]
    assert 1 - values[1] / values[0] <= ours.dual_gap_ <= 1e-7
    assert passes.total() <= most_passes


@pytest.mark.parametrize("name", ["text 1000x1500", "fingerprints 800x400", "genes 100x1200"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_wide_l1_reaches_the_references_optimum(name, l1_ratio):
    X, y = wide_data.load(name)
    model = LogisticRegression(C=5, l1_ratio=l1_ratio).fit(X, y)
    reference = Reference(X, y, None, 5, l1_ratio, True)
    theta = reference.parameters_of(model)
    assert 1 - reference.lowest_value(theta) / reference.value(theta) <= model.dual_gap_ <= 1e-7
    gradient = 5 * X.T @ (model.predict_proba(X)[:, 1] - y)
    assert not model.coef_[0, np.abs(gradient) < 0.99 * l1_ratio].any()
    assert model.n_iter_[0] < 20


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mean", [1e3, 1e6])
def test_wide_l1_of_many_classes_beside_a_column_far_from_zero(seed, mean):
    rng = np.random.default_rng(seed)
    X, y = (
        rng.normal(size=(150, 2500)) * (rng.random((150, 2500)) < 0.02),
        rng.integers(4, size=150),
    )
    X[:, 1] = mean / 1000 * rng.normal(size=150)
    shifted, model = X + mean * (np.arange(2500) == 1), LogisticRegression(C=100, l1_ratio=0.5)
    values = [
        objective(model.fit(sp.csr_array(each), y), each, y, 100, 0.5) for each in (X, shifted)
    ]
    assert_allclose(*values, rtol=1e-7)


@pytest.mark.parametrize("seed", range(20))
def test_pinning_in_blocks_ends_at_the_minimum_over_what_is_left_free(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(rng.choice([10, 100]), 40)) + rng.normal()
    matrix, gradient = root.T @ root + 1e-6 * np.eye(40), 5 * rng.normal(size=40)
    down, up = -rng.choice([0, 0.1, 1], 40), rng.choice([0, 0.1, np.inf], 40)
    step = active_set._pin_in_blocks(matrix, gradient, -np.linalg.solve(matrix, gradient), down, up)
    assert ((step >= down) & (step <= up)).all()
    assert step @ (gradient + matrix @ step / 2) < 0
    assert_allclose((gradient + matrix @ step)[(step > down) & (step < up)], 0, atol=1e-6)


@pytest.mark.parametrize(("name", "l1_ratio"), [("text 1000x3000", 1), ("text 1000x3000x5", 0)])
def test_a_sparse_matrix_too_large_to_copy_gives_the_same_model(name, l1_ratio, monkeypatch):
    X, y = wide_data.load(name)
    model = LogisticRegression(C=5, l1_ratio=l1_ratio, tol=1e-7)
    expected = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr(rows, "MAX_TRANSPOSED_VALUES", 0)
    monkeypatch.setattr(rows, "BLOCK_CELLS", 2**11)
    assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-5)


def test_a_long_sparse_float32_column_is_added_up_in_float64():
    X, y = np.resize(np.float32([0.1, 0, 0.3]), (400_000, 1)), np.arange(400_000) > 10**5
    model = LogisticRegression().fit(sp.csr_array(X), y)
    assert_allclose(model.feature_std_, X.astype(float).std(0), rtol=1e-9)


def test_unsorted_and_repeated_entries_are_added_up_in_a_copy(rng):
    parts = rng.normal(size=3000), rng.integers(40, size=3000), np.arange(0, 3001, 10)
    X, y = sp.csr_array(parts, (300, 40)), rng.integers(2, size=300)
    indices, model = X.indices.copy(), LogisticRegression(l1_ratio=1, tol=1e-7)
    expected = model.fit(X.toarray(), y).feature_std_, model.coef_
    assert_allclose(model.fit(X, y).feature_std_, expected[0])
    assert_allclose(model.coef_, expected[1], atol=1e-6)
    assert_array_equal(X.indices, indices)
