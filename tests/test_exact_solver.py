import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from sktorch_tab import LogisticRegression, LogisticRegressionCV
from sktorch_tab._data import dense_block, rows, sparse_block, sparse_products
from sktorch_tab._data.device import CPU
from sktorch_tab._solvers import costs

from .helpers import linear_data, objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def reference(**parameters):
    defaults = {"solver": "newton-cholesky", "tol": 1e-12, "max_iter": 10_000}
    return linear_model.LogisticRegression(**defaults | parameters)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("n_rows", [200, 20_000])
@pytest.mark.parametrize(
    "parameters",
    [{}, {"C": np.inf}, {"fit_intercept": False}, {"class_weight": "balanced", "C": 0.01}],
)
def test_coefficients_match_newton_cholesky(n_classes, n_rows, parameters, rng):
    X, y = linear_data(n_rows, 12, n_classes, signal=0.7)
    X, weights = X * rng.uniform(0.1, 10, 12) + 3, rng.uniform(0, 2, n_rows)
    ours = LogisticRegression(tol=1e-10, **parameters).fit(X, y, weights)
    theirs = reference(**parameters).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)


def awkward_problem(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([30, 500, 6000]), rng.choice([1, 8, 60])
    X, y = linear_data(*shape, rng.choice([2, 2, 5]), seed, signal=rng.choice([0.3, 2, 15]))
    X = [
        X * 10 ** rng.uniform(-5, 5, shape[1]),
        X + 10 ** rng.uniform(0, 4, shape[1]),
        0.05 * X + X[:, :1],
        np.exp(2 * X),
        (rng.uniform(0, 3.3, shape[1]) < X) * 1.0,
    ][seed % 5]
    return X, np.unique(y, return_inverse=True)[1], rng.choice([0.01, 1, 100])


@pytest.mark.parametrize("seed", range(30))
def test_the_default_gap_is_below_one_in_a_million(seed):
    X, y, C = awkward_problem(seed)
    ours = LogisticRegression(C=C).fit(sp.csr_array(X) if seed % 3 == 0 else X, y)
    # scikit-learn goes on from our solution, so any better point that it finds counts against us.
    theirs = reference(C=C, warm_start=True, max_iter=20)
    theirs.coef_, theirs.intercept_ = ours.coef_.copy(), ours.intercept_.copy()
    with warnings.catch_warnings(action="ignore"):
        theirs.fit(X, y)
    assert objective(ours, X, y, C) <= objective(theirs, X, y, C) * (1 + 1e-6)


def optimality_violation(model, X, y, C, l1_ratio):
    """The largest entry of the smallest subgradient, by autograd."""
    coef, intercept = (torch.tensor(v, requires_grad=True) for v in (model.coef_, model.intercept_))
    logits = torch.tensor(X) @ coef.T + intercept
    logits = torch.cat([0 * logits, logits], 1) if len(coef) == 1 else logits
    loss = C * torch.nn.functional.cross_entropy(logits, torch.tensor(y), reduction="sum")
    (loss + (1 - l1_ratio) / 2 * coef.square().sum()).backward()
    at_zero = (coef.grad.abs() - l1_ratio).clamp(min=0)
    slope = torch.where(coef == 0, at_zero, coef.grad + l1_ratio * coef.sign())
    return max(slope.abs().max(), intercept.grad.abs().max()).item()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0.3, 1])
@pytest.mark.parametrize("shape", [(400, 10), (80, 400), (9000, 40)])
@pytest.mark.parametrize("hessians", [True, False])
def test_l1_reaches_the_optimum_with_exact_zeros(n_classes, l1_ratio, shape, hessians, monkeypatch):
    if not hessians:
        monkeypatch.setattr(costs, "MAX_FACTORED", 0)
    X, y = linear_data(*shape, n_classes)
    X[:, ::2], C = np.random.default_rng(1).normal(size=X[:, ::2].shape), 15 / len(X)
    tight = LogisticRegression(C=C, l1_ratio=l1_ratio, tol=1e-9).fit(X, y)
    assert optimality_violation(tight, X, y, C, l1_ratio) < 1e-5
    assert 0 < np.count_nonzero(tight.coef_) < tight.coef_.size
    default = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(sp.csr_array(X), y)
    assert objective(default, X, y, C, l1_ratio) <= objective(tight, X, y, C, l1_ratio) * (1 + 1e-6)


def test_l1_on_complete_one_hot_columns_matches_saga(rng):
    codes = rng.integers(0, 5, (600, 3))
    X, y = np.eye(5)[codes].reshape(600, -1), (codes[:, 0] + rng.integers(0, 3, 600)) % 3
    ours = LogisticRegression(penalty="l1", C=0.3).fit(X, y)
    theirs = reference(solver="saga", l1_ratio=1, C=0.3, tol=1e-9, random_state=0).fit(X, y)
    assert objective(ours, X, y, 0.3, 1) == pytest.approx(objective(theirs, X, y, 0.3, 1), rel=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("scaling", [0.3, 1, 20])
def test_liblinear_penalises_the_intercept(l1_ratio, scaling):
    X, y = linear_data()
    shared = {"solver": "liblinear", "l1_ratio": l1_ratio, "intercept_scaling": scaling, "C": 0.1}
    ours = LogisticRegression(tol=1e-9, **shared).fit(X + 1, y)
    theirs = reference(**shared, tol=1e-9, random_state=0).fit(X + 1, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 6])
def test_wide_data_needs_no_hessian(n_classes, rng):
    X = sp.random_array((500, 20_000), density=0.002, format="csr", rng=rng)
    y = rng.integers(0, n_classes, 500)
    ours, theirs = LogisticRegression(C=10).fit(X, y), reference(solver="newton-cg", C=10).fit(X, y)
    assert objective(ours, X, y, 10) <= objective(theirs, X, y, 10) * (1 + 1e-6)


def test_large_offsets_without_an_intercept(rng):
    X, y = linear_data(1000, 150)
    X += 10 ** rng.uniform(0, 5, 150)
    ours = LogisticRegression(fit_intercept=False).fit(X, y)
    tight = LogisticRegression(fit_intercept=False, tol=1e-7).fit(X, y)
    assert objective(ours, X, y) <= objective(tight, X, y) * (1 + 1e-6)
    assert ours.score(X, y) > 0.85


@pytest.mark.parametrize("n_classes", [2, 3])
def test_streamed_blocks_give_the_same_optimum(n_classes, monkeypatch, rng):
    X, y = linear_data(5003, 30, n_classes)
    X, weights = (
        np.round(4 * X).astype(np.int8),
        rng.integers(0, 3, len(y)) * (np.arange(len(y)) > 900),
    )
    expected = LogisticRegression(tol=1e-9).fit(X, y, weights)
    monkeypatch.setattr(rows, "HOST_COPY_BYTES", 0)
    monkeypatch.setattr(rows, "BLOCK_CELLS", 10_000)
    assert_allclose(
        LogisticRegression(tol=1e-9).fit(X, y, weights).coef_, expected.coef_, atol=1e-8
    )


@pytest.mark.parametrize("n_logits", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("threaded_work", [0, np.inf])
def test_every_sparse_kernel_gives_the_dense_products(
    n_logits, dtype, threaded_work, monkeypatch, rng
):
    monkeypatch.setattr(sparse_products, "MIN_THREADED_WORK", threaded_work)
    monkeypatch.setattr(sparse_products, "PRODUCTS_PER_COPY", 0)
    X, rest = (
        rng.normal(size=(40, 9)) * (rng.random((40, 9)) < 0.2),
        (np.zeros(40, int), None, CPU, torch.float64),
    )
    pair = (
        sparse_block.SparseBlock(sp.csr_array(X), None, *rest, may_copy=True),
        dense_block.DenseBlock(X, None, *rest),
    )
    theta, values = (torch.tensor(rng.normal(size=(n_logits, n))).to(dtype) for n in (5, 40))
    results = []
    for block in pair:
        part = block.with_columns(np.array([0, 3, 4, 8])).with_dtype(dtype)
        products = [
            part.logits(theta),
            part.gradient(values),
            part.mapped("square").gradient(values),
        ]
        results.append(torch.cat([each.flatten() for each in products]))
    assert_allclose(*results, atol=1e-5)


def test_a_memory_map_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "HOST_COPY_BYTES", 2**20)
    X, y = linear_data(200_000, 80)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    model = LogisticRegression().fit(mapped, y)
    model.predict(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert_allclose(model.coef_, LogisticRegression().fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("solver", ["auto", "liblinear", "newton-cholesky", "saga"])
def test_max_iter_warns_and_is_reported(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = LogisticRegression(solver=solver, max_iter=2).fit(*linear_data())
    assert model.n_iter_.tolist() == [2]


@pytest.mark.parametrize("solver", ["auto", "liblinear", "adam"])
def test_weight_decay_is_c_on_the_mean_loss(solver):
    X, y = linear_data()
    weights, shared = np.full(len(y), 2.0), {"solver": solver, "random_state": 0}
    by_decay = LogisticRegression(weight_decay=0.1, **shared).fit(X, y, weights)
    by_C = LogisticRegression(C=1 / 0.1 / weights.sum(), **shared).fit(X, y, weights)
    assert_allclose(by_decay.coef_, by_C.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"C": 2, "weight_decay": 0.1}, "not both"),
        ({"C": 2, "alpha": 0.5}, "Set C or alpha, not both"),
        ({"solver": "lbfgs", "lr": 0.1}, "would ignore lr"),
        ({"penalty": None, "weight_decay": 0.1}, "would ignore weight_decay"),
        ({"C": -1}, "'C' parameter"),
        ({"lr": "fast"}, "'lr' parameter"),
        ({"batch_size": 0}, "'batch_size' parameter"),
        ({"callbacks": [print]}, "'callbacks' parameter"),
        ({"device": "cuda:63"}, "device='cuda:63' is not available"),
        ({"device": "gpu"}, "device='gpu' is not available"),
    ],
)
def test_conflicting_or_invalid_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**parameters).fit(*linear_data())


def test_unused_gradient_parameters_are_named():
    with pytest.warns(UserWarning, match="does not use batch_size"):
        LogisticRegression(batch_size=32).fit(*linear_data())


def test_every_scikit_learn_parameter_exists():
    for ours in (LogisticRegression(), LogisticRegressionCV()):
        theirs = getattr(linear_model, type(ours).__name__)()
        assert set(theirs.get_params()) <= set(ours.get_params())
        # Their defaults include placeholders such as "deprecated".
        X, y = linear_data()
        expected = ours.fit(X, y).coef_
        assert_allclose(ours.set_params(**theirs.get_params()).fit(X, y).coef_, expected)


def test_alpha_is_one_over_c():
    X, y = linear_data(n_classes=3)
    for alpha, C in [(20, 0.05), (0, np.inf)]:
        expected = reference(C=C).fit(X, y).coef_
        assert_allclose(LogisticRegression(alpha=alpha).fit(X, y).coef_, expected, atol=1e-5)
    shared = {"scoring": "neg_log_loss", "use_legacy_attributes": False}
    by_alpha = LogisticRegressionCV(alphas=[100, 0.5, 0], **shared).fit(X, y)
    by_C = LogisticRegressionCV(Cs=[0.01, 2, np.inf], **shared).fit(X, y)
    for name in ("alphas_", "Cs_", "alpha_", "C_", "scores_", "coef_"):
        assert_allclose(getattr(by_alpha, name), getattr(by_C, name))
    with pytest.raises(ValueError, match="not both"):
        LogisticRegressionCV(alphas=3, Cs=3).fit(X, y)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_default_layout_is_that_of_the_installed_scikit_learn(n_classes):
    X, y = linear_data(n_classes=n_classes)
    ours = LogisticRegressionCV().fit(X, y + 1)
    theirs = linear_model.LogisticRegressionCV(solver="newton-cholesky", tol=1e-9).fit(X, y + 1)
    assert type(ours.scores_) is type(theirs.scores_)
    assert_allclose(ours.scores_[2], theirs.scores_[2])
    assert np.shape(ours.C_) == np.shape(theirs.C_)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("refit", [False, True])
def test_cross_validation_matches_scikit_learn(n_classes, legacy, refit, rng):
    X, y = linear_data(n_classes=n_classes)
    weights = rng.uniform(0, 2, len(y))
    shared = {
        "Cs": [10, 0.01, 0.3],
        "cv": 3,
        "scoring": "neg_log_loss",
        "refit": refit,
        "tol": 1e-10,
    }
    shared |= {"use_legacy_attributes": legacy, "solver": "newton-cholesky"}
    ours = LogisticRegressionCV(**shared, n_jobs=2).fit(X, y, weights)
    theirs = linear_model.LogisticRegressionCV(**shared).fit(X, y, weights)
    for name in ("C_", "Cs_", "coef_", "intercept_", "scores_", "coefs_paths_"):
        actual, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            assert list(actual) == list(expected)
            actual, expected = list(actual.values()), list(expected.values())
        assert np.shape(actual) == np.shape(expected)
        assert_allclose(actual, expected, atol=1e-6)
    assert_array_equal(ours.n_iter_.shape, theirs.n_iter_.shape)


@pytest.mark.parametrize("sentinel", [1e5, 99_999_999, 1e10])
@pytest.mark.parametrize("n_rows", [1000, 20_000])
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (2, 1), (3, 0)])
def test_one_sentinel_value_does_not_end_the_fit(sentinel, n_rows, n_classes, l1_ratio):
    X, y = linear_data(n_rows, 5, n_classes)
    clean = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    favoured = clean.coef_[:, 0].argmax() if n_classes > 2 else int(clean.coef_[0, 0] > 0)
    X[np.argmax(y == favoured), 0] = sentinel
    ours = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert objective(ours, X, y, 1, l1_ratio) <= objective(clean, X, y, 1, l1_ratio) * (1 + 1e-6)


@pytest.mark.parametrize("n_columns", [600, 5000])
def test_a_narrow_valley_in_wide_data(n_columns, rng):
    y = rng.integers(0, 2, 2000)
    price, discount = 3e5 + 1e5 * rng.normal(size=2000), 10 * (y + rng.normal(size=2000))
    noise = sp.random_array((2000, n_columns), density=0.01, rng=rng)
    X = sp.hstack([noise, np.c_[price, price + discount]], format="csr")
    # The same model in the coordinates of the valley bounds the optimum from above.
    bound = LogisticRegression(tol=1e-7).fit(sp.hstack([noise, discount[:, None]], format="csr"), y)
    bound.coef_ = np.c_[bound.coef_[:, :-1], -bound.coef_[:, -1], bound.coef_[:, -1]]
    assert objective(LogisticRegression().fit(X, y), X, y) <= objective(bound, X, y) * (1 + 1e-6)


@pytest.mark.parametrize("smallest", [-3, 0])
def test_unscaled_data_with_far_more_columns_than_rows(smallest, rng):
    X, y = linear_data(100, 5000)
    X *= 10 ** rng.uniform(smallest, 3, 5000)
    left, singular, _ = np.linalg.svd(X, full_matrices=False)
    in_row_space = LogisticRegression(tol=1e-8).fit(left * singular, y)
    assert objective(LogisticRegression().fit(X, y), X, y) <= objective(
        in_row_space, left * singular, y
    ) * (1 + 1e-6)


def test_l1_on_a_start_and_an_end_time(rng):
    start, length = 1.7e9 + 3e7 * rng.normal(size=3000), rng.normal(size=3000)
    X, y = np.c_[start, start + 300 * length], (length + rng.logistic(size=3000) > 0) * 1
    lasso, ridge = (LogisticRegression(l1_ratio=ratio).fit(X, y) for ratio in (1, 0))
    assert objective(lasso, X, y, 1, 1) <= objective(ridge, X, y, 1, 1) * (1 + 1e-6)


def test_warm_starts_that_are_set_by_hand_or_useless():
    X, y = linear_data(n_classes=3)
    model = LogisticRegression(l1_ratio=1, warm_start=True)
    model.coef_, model.intercept_ = np.ones((3, 5), int), np.zeros(3)
    expected = LogisticRegression(l1_ratio=1).fit(1e6 * X, y).predict_proba(1e6 * X)
    assert_allclose(model.fit(X, y).fit(1e6 * X, y).predict_proba(1e6 * X), expected, atol=1e-4)


def test_no_iteration_keeps_a_start_that_is_set_by_hand():
    model = LogisticRegression(max_iter=0, warm_start=True)
    model.coef_ = np.full((1, 5), 3.0)
    with pytest.warns(ConvergenceWarning):
        assert_array_equal(model.fit(*linear_data()).coef_, 3)


@pytest.mark.parametrize("tol", [0.5, 1, 100])
def test_a_loose_tol_still_fits(tol):
    X, y = linear_data()
    assert objective(LogisticRegression(tol=tol).fit(X, y), X, y) < 1.12 * objective(
        reference().fit(X, y), X, y
    )


def test_a_subclass_keeps_its_own_attributes():
    class Centred(LogisticRegression):
        def fit(self, X, y):
            self.mean_ = X.mean(0)
            return super().fit(X - self.mean_, y)

    assert Centred().fit(*linear_data()).mean_.shape == (5,)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("labels", [[1, 2], ["no", "yes"]])
def test_cross_validation_takes_the_last_class_as_positive(labels):
    X, y = linear_data()
    shared = {"scoring": "f1", "Cs": 4, "use_legacy_attributes": False, "tol": 1e-8}
    ours, theirs = (
        kind(**shared).fit(X, np.array(labels)[y])
        for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    assert_allclose(ours.scores_, theirs.scores_)


def test_a_sparse_frame_stays_sparse(rng):
    X = pd.get_dummies(pd.Series(rng.integers(0, 1000, 20_000)), sparse=True, dtype=float)
    tracemalloc.start()
    LogisticRegression().fit(X, rng.integers(0, 2, 20_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_column_whose_squares_underflow_is_not_taken_for_constant():
    X, y = linear_data()
    X[:, 2] *= 1e-170
    assert LogisticRegression().fit(X, y).dual_gap_ < 1e-6
    with pytest.raises(ValueError, match="too small to square in column 2"):
        LogisticRegression(C=np.inf).fit(X, y)
