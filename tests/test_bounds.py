"""`coef_bounds` and `penalty_factor`, against glum and statsmodels, through every way to fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.reference import Reference
from sktorch_tab import BatchedGridSearchCV, LogisticRegression, LogisticRegressionCV
from sktorch_tab.inspection import coefficient_table

from .helpers import linear_data

pytestmark = pytest.mark.filterwarnings("ignore:lower_bounds above starting value")
INF = np.inf
BOUNDS = np.array([(0, INF), (-INF, 0), (-0.1, 0.1), (0.3, 0.3), (0.7, 2), *[(-INF, INF)] * 3])
FACTORS = np.array([0, 1, 2, 1, 0.5, 0, 30, 1])
BOTH = {"coef_bounds": BOUNDS, "penalty_factor": FACTORS}


def raw_data(n_rows=600, seed=0):
    X, y = linear_data(n_rows, 8, seed=seed, signal=0.8)
    return X * [1, 2, 0.5, 3, 1, 10, 0.2, 1] + [0, 5, 0, 20, 0, 100, 0, 0], y


def framed(X):
    return pd.DataFrame(X, columns=list("abcdefgh"))


def by_glum(X, y, C=1.0, l1_ratio=0.0, weights=None):
    """glum's line search can fail under bounds unless its columns are standardised."""
    scale = np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal())
    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=1 / C / (len(y) if weights is None else weights.sum()),
        l1_ratio=l1_ratio,
        P1=FACTORS / scale,
        P2=FACTORS / scale**2,
        lower_bounds=BOUNDS[:, 0] * scale,
        upper_bounds=BOUNDS[:, 1] * scale,
        gradient_tol=1e-9,
    ).fit(X / scale, y, sample_weight=weights)
    model.coef_ /= scale
    return model


def penalised_loss(model, X, y, C=1.0, l1_ratio=0.0):
    coef = np.ravel(model.coef_)
    loss = np.logaddexp(0, (1 - 2 * y) * (X @ coef + model.intercept_)).sum()
    return loss + FACTORS @ (l1_ratio * np.abs(coef) + (1 - l1_ratio) / 2 * coef**2) / C


def is_within(coef, bounds=BOUNDS):
    return bool(((coef >= bounds[:, 0]) & (coef <= bounds[:, 1])).all())


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("C", "l1_ratio"), [(0.05, 0), (0.05, 0.5), (1, 1), (INF, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_coefficients_are_glums(container, C, l1_ratio, seed):
    X, y = raw_data(seed=seed)
    weights = np.random.default_rng(seed).uniform(0.2, 3, len(y)) if seed else None
    ours = LogisticRegression(C=C, l1_ratio=l1_ratio, tol=1e-8, **BOTH).fit(
        container(X), y, weights
    )
    theirs = by_glum(X, y, C, l1_ratio, weights=weights)
    np.testing.assert_allclose(ours.coef_[0], theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    at_bound = np.isclose(theirs.coef_[:, None], BOUNDS, rtol=0, atol=1e-9)
    assert at_bound.sum() > 3
    np.testing.assert_array_equal(ours.coef_.T == BOUNDS, at_bound)


@pytest.mark.parametrize("max_iter", [1, 2, 100])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_gap_is_proven_under_bounds(max_iter):
    X, y = raw_data()
    model = LogisticRegression(l1_ratio=0.5, max_iter=max_iter, **BOTH).fit(X, y)
    optimum = penalised_loss(by_glum(X, y, l1_ratio=0.5), X, y, l1_ratio=0.5)
    assert 1 - optimum / penalised_loss(model, X, y, l1_ratio=0.5) <= model.dual_gap_
    assert is_within(model.coef_)
    assert max_iter < 100 or model.dual_gap_ <= 1e-7


def test_the_campaigns_reference_finds_glums_optimum():
    X, y = raw_data()
    reference = Reference(X, y, None, 1.0, 0.5, True, **BOTH)
    optimum = penalised_loss(by_glum(X, y, l1_ratio=0.5), X, y, l1_ratio=0.5)
    assert reference.lowest_value() == pytest.approx(optimum, rel=1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_sparse_data_meets_the_optimality_conditions(l1_ratio, rng):
    X = sp.random_array((1500, 6000), density=0.004, format="csr", rng=rng)
    X = sp.hstack([rng.normal(size=(1500, 2)), X], format="csr")
    y = X @ rng.normal(size=6002) + rng.logistic(size=1500) > 0
    factors = np.r_[0, 0, rng.uniform(0.5, 2, 6000)]
    bounds = rng.choice([(0, INF), (-0.2, 0.2), (-INF, INF)], 6002)
    model = LogisticRegression(
        C=3, l1_ratio=l1_ratio, tol=1e-7, coef_bounds=bounds, penalty_factor=factors
    ).fit(X, y)
    coef, weight = model.coef_[0], factors / 3
    moved = coef - X.T @ (model.predict_proba(X)[:, 1] - y) - (1 - l1_ratio) * weight * coef
    shrunk = np.sign(moved) * np.maximum(np.abs(moved) - l1_ratio * weight, 0)
    np.testing.assert_allclose(shrunk.clip(*bounds.T), coef, atol=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_factor_is_a_change_of_units_for_many_classes(l1_ratio):
    X, y = linear_data(400, 8, n_classes=4)
    factors = FACTORS + 0.1
    units = factors ** (1 if l1_ratio else 0.5)
    ours = LogisticRegression(C=0.1, l1_ratio=l1_ratio, tol=1e-7, penalty_factor=factors).fit(X, y)
    rescaled = clone(ours).set_params(penalty_factor=None).fit(X / units, y)
    np.testing.assert_allclose(ours.predict_proba(X), rescaled.predict_proba(X / units), atol=1e-6)


def test_liblinears_intercept_keeps_its_own_penalty():
    X, y = linear_data(100, 3)
    factors = np.array([50, 1, 2])
    ours = LogisticRegression(C=0.1, solver="liblinear", tol=1e-7, penalty_factor=factors)
    theirs = linear_model.LogisticRegression(C=0.1, solver="liblinear", tol=1e-10)
    expected = theirs.fit(X / factors**0.5, y).intercept_
    np.testing.assert_allclose(ours.fit(X, y).intercept_, expected, atol=1e-6)


@pytest.mark.parametrize(
    "bounds",
    [
        {"a": (0, None), "d": (0.3, 0.3), "h": (None, -5)},
        {0: [0, INF], np.int64(3): np.array([0.3, 0.3]), -1: (-INF, -5)},
        pd.DataFrame({"low": [-INF, 0, 0.3], "high": [-5, INF, 0.3]}, index=["h", "a", "d"]),
        [(0, None), *[(None, None)] * 2, (0.3, 0.3), *[(None, None)] * 3, (None, -5)],
    ],
)
def test_every_way_to_write_them_means_the_same(bounds):
    X, y = raw_data()
    table = np.tile([-INF, INF], (8, 1))
    table[[0, 3, 7]] = (0, INF), (0.3, 0.3), (-INF, -5)
    expected = LogisticRegression(coef_bounds=table, penalty_factor=FACTORS).fit(X, y)
    backwards = pd.Series(FACTORS, list("abcdefgh"))[::-1]
    model = LogisticRegression(coef_bounds=bounds, penalty_factor=backwards).fit(framed(X), y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).coef_, model.coef_)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), LogisticRegression(lr=0.1), LogisticRegressionCV()]
)
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"coef_bounds": {"z": (0, 1)}}, "'z', which is not a column of X"),
        ({"penalty_factor": {"A": 0}}, "'A', which is not a column of X"),
        ({"penalty_factor": {8: 0}}, "8, which is not a position in X"),
        ({"coef_bounds": {"b": (1, 0)}}, r"\(1.0, 0.0\) for column 'b'"),
        ({"coef_bounds": {"b": (INF, INF)}}, "no coefficient can meet"),
        ({"coef_bounds": {"b": (np.nan, 1)}}, "no coefficient can meet"),
        ({"coef_bounds": {"b": 0}}, r"coef_bounds\['b'\] must be a pair"),
        ({"coef_bounds": (0, None)}, "for each of the 8 columns"),
        ({"coef_bounds": {"b": ("low", 1)}}, "only numbers"),
        ({"coef_bounds": {"b": (0, 1), 1: (0, 2)}}, "one column twice"),
        ({"penalty_factor": {"c": -1}}, "-1.0 for column 'c'.*negative"),
        ({"penalty_factor": [1] * 7 + [INF]}, "inf for column 'h'"),
        ({"penalty_factor": [1] * 7}, "for each of the 8 columns"),
    ],
)
def test_errors_name_the_cause(model, parameters, message):
    X, y = raw_data(60)
    with pytest.raises(ValueError, match=message):
        clone(model).set_params(**parameters).fit(framed(X), y)


def test_names_need_a_frame_and_bounds_need_two_classes():
    X, y = raw_data()
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(coef_bounds={"d": (1, 1)}))
    with pytest.raises(ValueError, match="set_output"):
        pipeline.fit(framed(X), y)
    assert pipeline.set_output(transform="pandas").fit(framed(X), y)[-1].coef_[0, 3] == 1
    with pytest.raises(ValueError, match="two classes, but y has 3"):
        LogisticRegression(coef_bounds=BOUNDS).fit(X, np.arange(len(y)) % 3)


def test_a_number_that_could_be_a_label_or_a_position():
    X, y = linear_data(100, 3)
    model = LogisticRegression(coef_bounds={2020: (1, 1)})
    assert model.fit(pd.DataFrame(X, columns=[2019, 2020, 2021]), y).coef_[0, 1] == 1
    with pytest.raises(ValueError, match="label of one column and the position of another"):
        model.set_params(coef_bounds={1: (1, 1)}).fit(pd.DataFrame(X, columns=[1, 2, 3]), y)


@pytest.mark.parametrize("parameters", [{}, {"lr": 0.05}])
def test_float32_input_keeps_to_the_bounds(parameters):
    X, y = raw_data(3000)
    assert is_within(LogisticRegression(**BOTH, **parameters).fit(X.astype("f4"), y).coef_)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_gradient_training_reaches_the_bounded_optimum(solver):
    X, y = raw_data()
    settings = {"C": 0.02, "l1_ratio": 0.5}
    model = LogisticRegression(solver=solver, lr=0.1, batch_size=-1, max_iter=600, tol=0)
    model.set_params(**settings, **BOTH).fit(X, y)
    np.testing.assert_allclose(model.coef_[0], by_glum(X, y, **settings).coef_, atol=1e-3)
    assert is_within(model.coef_)
    assert is_within(model.partial_fit(X[:50], y[:50]).coef_)


def test_a_warm_start_moves_into_new_bounds():
    X, y = raw_data()
    model = LogisticRegression(warm_start=True, tol=1e-7).fit(X, y).set_params(**BOTH).fit(X, y)
    np.testing.assert_allclose(model.coef_[0], by_glum(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize("refit", [True, False])
def test_each_fold_of_a_path_is_bounded(refit):
    X, y = raw_data()
    folds = list(StratifiedKFold(3).split(X, y))
    model = LogisticRegressionCV(Cs=[0.01, 1], l1_ratios=[0, 1], cv=folds, tol=1e-7, refit=refit)
    model.set_params(use_legacy_attributes=False, **BOTH).fit(X, y)
    for fold, ratio, strength in np.ndindex(3, 2, 2):
        train = folds[fold][0]
        expected = by_glum(X[train], y[train], model.Cs_[strength], ratio).coef_
        found = model.coefs_paths_[fold, ratio, strength, 0, :-1]
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert is_within(model.coef_)


@pytest.mark.parametrize("grid", [{"C": [0.01, 1]}, {"lr": [0.01, 0.1], "C": [0.01, 1]}])
@pytest.mark.parametrize("factors", [FACTORS, FACTORS + 1])
def test_the_search_gives_grid_searchs_scores(grid, factors):
    X, y = raw_data()
    model = LogisticRegression(penalty_factor=factors, max_iter=100, random_state=0)
    grid = grid | {"coef_bounds": [BOUNDS, {"a": (-1, -1)}]}
    ours, theirs = (
        search(model, grid, cv=2, scoring="neg_log_loss").fit(framed(X), y).cv_results_
        for search in (BatchedGridSearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"], rtol=1e-4)


@pytest.mark.parametrize("unpenalised", [{"penalty": None}, {"penalty_factor": [0] * 8}])
def test_a_fixed_coefficient_is_an_offset_in_the_table(unpenalised):
    X, y = raw_data()
    X = framed(X)
    model = LogisticRegression(coef_bounds={"d": (0.3, 0.3), "a": (-50, 50)}, **unpenalised)
    table = coefficient_table(model.fit(X, y), X, y)
    others = sm.add_constant(X.drop(columns="d"))
    expected = sm.GLM(y, others, sm.families.Binomial(), offset=0.3 * X["d"]).fit(tol=1e-12)
    np.testing.assert_allclose(table["coef"].drop("d"), expected.params, rtol=1e-6)
    np.testing.assert_allclose(table["std_error"].drop("d"), expected.bse, rtol=1e-6)
    assert table.loc["d"].dropna().to_dict() == {"coef": 0.3, "odds_ratio": np.exp(0.3)}


def test_the_table_refuses_an_active_bound():
    X, y = raw_data()
    model = LogisticRegression(penalty=None, coef_bounds={"e": (7.1, 8), "d": (1, 1)})
    with pytest.raises(ValueError, match=r"at a bound.*: e\. Drop"):
        coefficient_table(model.fit(framed(X), y), framed(X), y)
