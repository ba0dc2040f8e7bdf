import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from sktorch_tab import BatchedGridSearchCV, LogisticRegression, LogisticRegressionCV, MLPClassifier
from sktorch_tab.inspection import coefficient_table, importance_table

from .helpers import every_model, linear_data, make


def test_linear_importance_ignores_units(rng):
    X = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["weak", "strong", "noise"])
    y = X["weak"] - 3 * X["strong"] + rng.logistic(size=3000) > 0
    plain = importance_table(LogisticRegression(penalty=None).fit(X, y))
    rescaled = importance_table(LogisticRegression(penalty=None).fit(X * [1e-3, 1e6, 1e-6], y))
    assert plain.index.tolist() == ["strong", "weak", "noise"]
    assert_allclose(plain["direction"], [-3, 1, 0], atol=0.25)
    pd.testing.assert_frame_equal(plain, rescaled, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_mlp_ranks_like_permutation_importance(seed):
    rng, n = np.random.default_rng(seed), 6000
    X = pd.DataFrame(rng.normal(size=(n, 5)), columns=["up", "bowl", "down", "noise", "noise 2"])
    X["kind"], X["noise kind"] = rng.choice(list("abcd"), (2, n))
    logit = (
        3 * X["up"] + 1.5 * (X["bowl"] ** 2 - 1) - 0.6 * X["down"] + 2.4 * (X["kind"] < "c") - 1.2
    )
    y = logit + rng.logistic(size=n) > 0
    model = MLPClassifier((64,), random_state=0).fit(X[:4000], y[:4000])
    drops = permutation_importance(
        model, X[4000:], y[4000:], scoring="neg_log_loss", n_repeats=2, random_state=0
    )
    table = importance_table(model)
    assert table.index[:4].tolist() == X.columns[np.argsort(-drops.importances_mean)[:4]].tolist()
    assert table["importance"].iloc[4:].max() < 0.01
    assert table.loc["up", "direction"] > 0.7 > abs(table.loc["bowl", "direction"]) + 0.4
    assert table.loc["down", "direction"] < -0.7


@every_model
def test_a_direction_for_each_class(kind, rng):
    X = rng.normal(size=(600, 2))
    y = np.array(["low", "mid", "top"])[np.digitize(X[:, 1], [-0.5, 0.5])]
    first = importance_table(make(kind).fit(X, y)).iloc[0]
    assert first.index.tolist() == ["importance", "direction_low", "direction_mid", "direction_top"]
    assert first.name == "x1"
    assert first["direction_low"] < 0 < first["direction_top"]


def test_names_come_through_searches_and_transformers(rng):
    X = pd.DataFrame({"size": rng.normal(size=200), "kind": rng.choice(["a", "$b$"], 200)})
    columns = make_column_transformer(
        (OneHotEncoder(drop="first"), ["kind"]), remainder="passthrough"
    )
    model = make_pipeline(
        make_pipeline(columns, "passthrough"), make_pipeline(StandardScaler(), make("exact"))
    )
    search = BatchedGridSearchCV(model, {"pipeline-2__logisticregression__C": [1]}).fit(
        X, X["kind"]
    )
    assert importance_table(search).index.tolist() == ["onehotencoder__kind_a", "remainder__size"]
    nameless = make_pipeline(FunctionTransformer(np.asarray), make("exact")).fit(
        X[["size"]], X["kind"]
    )
    assert importance_table(nameless).index.tolist() == ["x0"]


def test_what_is_not_our_fitted_model_is_refused():
    with pytest.raises(TypeError, match="DecisionTreeClassifier"):
        importance_table(make_pipeline(DecisionTreeClassifier()))
    with pytest.raises(NotFittedError):
        importance_table(MLPClassifier())


def _statsmodels_table(result):
    limits = np.asarray(result.conf_int(0.1)).reshape(-1, 2)
    parts = (result.params, result.bse, result.tvalues, result.pvalues)
    return np.column_stack([*(np.ravel(part, "F") for part in parts), limits])


@pytest.mark.parametrize("n_rows", [300, 30_000])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_coefficient_table_matches_statsmodels(n_rows, n_classes, fit_intercept, rng):
    X, y = linear_data(n_rows, 4, n_classes, signal=0.5)
    X, counts = X * [1, 100, 0.1, 1] + [0, 500, 0, 3], rng.integers(0, 3, n_rows)
    model = LogisticRegression(penalty=None, fit_intercept=fit_intercept).fit(X, y, counts)
    table = coefficient_table(model, X, y, counts, confidence=0.9)
    design = (sm.add_constant(X) if fit_intercept else X).repeat(counts, 0)
    result = (sm.Logit if n_classes == 2 else sm.MNLogit)(y.repeat(counts), design).fit(
        disp=0, tol=1e-12
    )
    assert_allclose(table.iloc[:, :6], _statsmodels_table(result), atol=1e-5, rtol=1e-5)
    assert_allclose(table.iloc[:, 6:], np.exp(table[["coef", "ci_lower", "ci_upper"]]))
    assert table.index[0] == (
        ("intercept" if fit_intercept else "x0") if n_classes == 2 else (1, table.index[0][1])
    )


def test_admissions_through_a_pipeline(data_folder):
    X = pd.read_csv(data_folder / "tutorials/binary.csv")
    y = X.pop("admit")
    columns = make_column_transformer(
        (OneHotEncoder(drop="first"), ["rank"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    table = coefficient_table(make_pipeline(columns, LogisticRegression(C=np.inf)).fit(X, y), X, y)
    assert_allclose(table.loc["gpa", ["coef", "std_error"]], [0.804038, 0.331819], atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "extra", "message"),
    [
        (LogisticRegression(), None, "penalised.*penalty=None"),
        (LogisticRegression(weight_decay=1e-4), None, "penalised"),
        (LogisticRegressionCV(Cs=2), None, "penalised"),
        (LogisticRegression(C=np.inf, class_weight="balanced"), None, "class_weight=None"),
        (LogisticRegression(C=np.inf, max_iter=1), None, "not converged"),
        (LogisticRegression(C=np.inf), lambda X, y: X[:, 0] - X[:, 2], "collinear.*x0, x2, x5\\."),
        (LogisticRegression(C=np.inf), lambda X, y: 0 * y + 7, "constant.*: x5\\."),
        (LogisticRegression(C=np.inf), lambda X, y: y * (X[:, 0] > 1.5), "separation along x5"),
        (LogisticRegression(C=np.inf), lambda X, y: y + X[:, 0] / 100, "separation"),
    ],
)
def test_invalid_statistics_are_refused_with_the_reason(model, extra, message):
    X, y = linear_data(signal=0.5)
    X = np.c_[X, extra(X, y)] if extra else X
    with pytest.raises(ValueError, match=message):
        coefficient_table(model.fit(X, y), X, y)


def test_other_data_than_that_of_the_fit_is_refused():
    X, y = linear_data()
    with pytest.raises(ValueError, match="that it was fitted on"):
        coefficient_table(LogisticRegression(C=np.inf).fit(X[:150], y[:150]), X, y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_outlier_is_not_taken_for_separation():
    X, y = linear_data(600, 4, signal=0.5)
    sign = np.sign(LogisticRegression().fit(X, y).coef_[0, 0])
    X[y.argmax(), 0] = sign * 999_999
    table = coefficient_table(LogisticRegression(C=np.inf).fit(X, y), X, y)
    others = np.arange(600) != y.argmax()
    assert_allclose(
        table["z"], sm.Logit(y[others], sm.add_constant(X[others])).fit(disp=0).tvalues, atol=1e-4
    )


def test_importances_of_wide_sparse_input(rng):
    X = sp.random_array((3000, 2000), density=0.003, rng=rng).toarray()
    X[:, [5, 900]] = rng.random((3000, 2)) < 0.3
    y = 4 * X[:, 5] - 4 * X[:, 900] + rng.logistic(size=3000) > 0
    top = importance_table(make("mlp", max_iter=3).fit(sp.csr_array(X), y))[:2]
    assert top["direction"].to_dict() == {"x5": 1, "x900": -1}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("is_clustered", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_sandwich_errors_match_statsmodels(n_classes, is_clustered, container, rng):
    X, y = linear_data(500, 3, n_classes)
    X, groups = X * [1, 100, 0.01] + [1e4, 0, 0], rng.integers(0, 30, len(y))
    counts = rng.integers(0, 3, len(y)) * (groups != 4)
    kind = sm.Logit if n_classes == 2 else sm.MNLogit
    options = {"cov_type": "HC0"}
    if is_clustered:
        options = {"cov_type": "cluster", "cov_kwds": {"groups": groups.repeat(counts)}}
    centred = sm.add_constant(X - [1e4, 0, 0]).repeat(counts, 0)
    theirs = kind(y.repeat(counts), centred).fit(disp=0, tol=1e-12, **options)
    model = LogisticRegression(penalty=None).fit(X, y, counts)
    ours = {"groups": [f"g{each}" for each in groups]} if is_clustered else {"robust": True}
    for rows in (X - [1e4, 0, 0], X):
        table = coefficient_table(model.fit(rows, y, counts), container(rows), y, counts, **ours)
        is_compared = (table.index.get_level_values("feature") != "intercept") | (rows is not X)
        for column, values in {"std_error": theirs.bse, "p_value": theirs.pvalues}.items():
            assert_allclose(table[column][is_compared], values.T.ravel()[is_compared], 1e-5, 1e-12)


def test_bad_groups_and_a_target_encoder_are_named(rng):
    X, y = linear_data()
    model = LogisticRegression(penalty=None).fit(X, y)
    for groups, message in [
        (y[1:], "groups has shape"),
        (0 * y, "at least 2 groups"),
        (np.where(y, 1, np.nan), "groups contains NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            coefficient_table(model, X, y, groups=groups)
    codes = rng.integers(0, 30, (len(y), 1))
    encoded = make_pipeline(TargetEncoder(), model).fit(codes, y)
    with pytest.raises(ValueError, match="'targetencoder' has a TargetEncoder"):
        coefficient_table(encoded, codes, y)
    frozen = make_pipeline(FrozenEstimator(encoded[0]), model).fit(codes[:200], y[:200])
    assert len(coefficient_table(frozen, codes[:200], y[:200])) == 2


def test_the_unit_of_the_weights():
    X, y = linear_data()
    groups, shares = np.arange(len(y)) % 50, np.full(len(y), 1 / len(y))
    plain, weighted = (LogisticRegression(C=np.inf).fit(X, y, each) for each in (None, shares))
    assert_allclose(
        coefficient_table(weighted, X, y, shares, groups=groups)["std_error"],
        coefficient_table(plain, X, y, groups=groups)["std_error"],
    )
    with pytest.raises(ValueError, match="weigh 1 in all, but these weigh 300"):
        coefficient_table(weighted, X, y)
