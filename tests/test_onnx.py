"""Every export against `predict_proba`, in ONNX Runtime."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from torch import nn

from sktorch_tab import LogisticRegression, LogisticRegressionCV
from sktorch_tab._columns.encoding import encode
from sktorch_tab._estimators.wrapped import unwrap
from sktorch_tab._onnx.converted import run
from sktorch_tab._onnx.graph import describe
from sktorch_tab._onnx.model import _read
from sktorch_tab.export import to_onnx

from .helpers import TEXTBOOK, linear_data, make
from .modules import Branches, Residual

pytestmark = pytest.mark.filterwarnings("ignore:Column .* is ignored", "ignore:Most cells")


def feed_for(inputs, X):
    """As the manual has it."""
    feed = {}
    for name, kind in inputs:
        values = X if name == "X" else X[[name]] if isinstance(X, pd.DataFrame) else X[:, None]
        first = pd.DataFrame(values).iloc[:, 0]
        if "string" in kind:
            values = first.astype(object).where(first.notna(), "").to_frame().to_numpy(object)
        elif first.dtype.kind == "M":
            values = (first - pd.Timestamp(0, tz=first.dt.tz)).dt.total_seconds().to_frame()
        elif first.dtype.kind == "m":
            values = first.dt.total_seconds().to_frame()
        dtype = object if "string" in kind else np.float64 if "double" in kind else np.float32
        feed[name] = np.asarray(values, dtype)
    return feed


def check_onnx(model, X, folder, dtype=np.float64):
    to_onnx(model, folder / "model.onnx", dtype=dtype)
    runtime = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = [(each.name, each.type) for each in runtime.get_inputs()]
    for rows in (X[:1], X):
        labels, proba = runtime.run(["label", "probabilities"], feed_for(inputs, rows))
        assert_allclose(proba, model.predict_proba(rows), atol=1e-5)
        assert labels.tolist() == model.predict(rows).tolist()
    return runtime


def check_reading(model, X, dtype=np.float64):
    """The graph up to the network, which is quick to build."""
    inputs, x = _read(unwrap(model), np.dtype(dtype), per_column=True)
    expected = encode(X, model._encoding_)
    graph = inputs.graph.model(inputs.declared()[0], [describe(x, float, expected.shape[1])])
    kinds = {"O": "string", "d": "double", "f": "float"}
    types = [(inputs.names[at], kinds[dtype.char]) for at, dtype in inputs.types.items()]
    assert_allclose(
        run(graph, feed_for(types, X))[0], expected, rtol=1e-12 if dtype is np.float64 else 1e-6
    )
    return inputs.declared()[1]


def applicants(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "annual income ($)": np.where(
                rng.random(n_rows) < 0.1, np.nan, rng.lognormal(10, 1, n_rows)
            ),
            "age": rng.integers(18, 80, n_rows),
            "plan": rng.choice(["basic", "Zürich", "plus", None], n_rows),
            "shop": [f"shop {n}" for n in rng.integers(0, 90 + 20 * seed, n_rows)],
            "rate": rng.choice([0.1, 0.2, 0.3, np.nan], n_rows),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 10**8, n_rows), "s"),
            "id": [f"id {seed} {n}" for n in range(n_rows)],
        }
    )
    X.loc[::9, "joined"] = pd.NaT
    X.loc[: 5 * seed - 1, "plan"] = "never seen"
    logit = X["age"] / 20 + (X["plan"] == "plus") + (X["joined"].dt.day > 15) + (X["rate"] == 0.2)
    return X, np.digitize(logit + rng.normal(size=n_rows) / 2, [2.7, 3.9])


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (make("mlp", hidden_layer_sizes=(8, 5)), 3),
        (make("mlp", activation="silu", **TEXTBOOK), 2),
        (make("module", module=Residual), 2),
    ],
    ids=["mlp", "textbook", "module"],
)
def test_a_network_on_a_raw_frame(model, n_classes, tmp_path):
    X, y = applicants()
    model = clone(model).set_params(categorical_features=["rate"], max_iter=5)
    runtime = check_onnx(model.fit(X, y.clip(0, n_classes - 1)), applicants(seed=1)[0], tmp_path)
    assert [each.name for each in runtime.get_inputs()] == list(X.drop(columns="id"))
    assert "joined: a date, as seconds since 1970" in runtime.get_modelmeta().description


@pytest.mark.parametrize("activation", ["relu", "logistic"])
def test_numeric_input_in_float32_with_missing_values_and_codes(activation, tmp_path, rng):
    X, y = linear_data(n_classes=3)
    X = np.c_[rng.choice([0.1, 0.2, 7], len(y)), X, np.arange(len(y))]
    X[rng.random(X.shape) < 0.1] = np.nan
    model = make("mlp", activation=activation, categorical_features=[0, 6], max_iter=3).fit(X, y)
    X[::9, 0] = 77
    runtime = check_onnx(model, X, tmp_path, np.float32)
    assert [each.name for each in runtime.get_inputs()] == ["X"]
    X[0, 1] = np.inf
    proba = runtime.run(["probabilities"], {"X": X[:2].astype(np.float32)})[0]
    assert np.isnan(proba).all(1).tolist() == [True, False]


def test_a_module_that_gives_probabilities_keeps_a_timestamps_digits(tmp_path):
    X, y = linear_data()
    X = X * [1e3, 1e-6, 1e9, 1, 1] + [1.7e9, 0, 0, 0, 0]
    module = nn.Sequential(nn.Linear(5, 1), nn.GELU(), nn.Sigmoid(), nn.Flatten(0))
    check_onnx(make("module", module=module, output="probabilities").fit(X, y), X, tmp_path)


class CountsRows(Branches):
    def forward(self, x):
        return nn.Linear.forward(self, x.view(len(x), -1))


@pytest.mark.parametrize("module", [Branches, CountsRows])
def test_a_module_that_the_exporter_cannot_follow(module, tmp_path):
    with pytest.raises(ValueError, match="exporter cannot follow the module"):
        to_onnx(make("module", module=module, max_iter=1).fit(*linear_data()), tmp_path / "m.onnx")


def read_by_mlp(X, **parameters):
    return make("mlp", max_iter=1, **parameters).fit(X, np.arange(len(X)) % 2)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Australia/Lord_Howe"])
def test_dates_of_two_centuries(zone, rng):
    seconds = np.r_[rng.integers(-2e9, 4e9, 3000), 1_699_164_000 + np.arange(-2, 3), 951_782_400]
    dates = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).dt.tz_convert(zone)
    X = pd.DataFrame({"when": dates.where(np.arange(len(dates)) != 3)})
    check_reading(read_by_mlp(X[:50]), X, np.float32)


@pytest.mark.parametrize("n_levels", [1, 2, 255, 256])
def test_any_number_of_numeric_levels(n_levels):
    X = pd.DataFrame({"code": 0.3 * (np.arange(1500) % n_levels) - 99})
    model = read_by_mlp(X, categorical_features=[0])
    X.loc[:3, "code"] = -1000, -98.01, 1e6, np.nan
    check_reading(model, X)
    check_reading(model, X, np.float32)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_numeric_levels_match_through_rounding_errors(dtype):
    levels = np.array([0, 0.1, 0.3, -0.7, 3, 1e-5, 2.0000001, 2.0000002, 12345678], dtype)
    model = read_by_mlp(pd.DataFrame({"code": levels.repeat(5)}), categorical_features=[0])
    near = np.outer([0.1, 0.3, -0.7, 3, 1e-5, 2, 12345678], 1 + np.arange(-30, 30) * 1.1e-8)
    check_reading(model, pd.DataFrame({"code": np.r_[levels, near.ravel(), 0.1 + 0.2]}))


@pytest.mark.parametrize(
    ("levels", "dtype"), [([0.3, 0.1 + 0.2], np.float64), (9e6 + np.arange(4), np.float32)]
)
def test_neighbouring_levels_stay_apart(levels, dtype):
    X = pd.DataFrame({"code": np.repeat(levels, 5)})
    check_reading(read_by_mlp(X, categorical_features=[0]), X, dtype)


def test_text_matches_in_any_case_unless_case_tells_levels_apart():
    model = read_by_mlp(pd.DataFrame({"name": ["iphone", "New York", "Zürich", "ab", "AB"] * 8}))
    names = ["iPhone", " New york", "zÜRICH", "züRich", "ab", "AB", "Ab", None]
    check_reading(model, pd.DataFrame({"name": names}))


def test_columns_as_users_really_have_them():
    X = pd.DataFrame(
        {
            "padded": [" Private", "State ", " ?", "two  words\t"] * 10,
            "unicode": ["m²", "ﬁne", "Zu\u0308rich", None] * 10,
            "flag": pd.Categorical([True, False, None, True] * 10),
            "long": pd.Categorical([str(2**60 + n % 4) for n in range(40)]),
            "wait": pd.to_timedelta(np.arange(40), "min"),
            "empty": np.nan,
        }
    )
    model, other = read_by_mlp(X), X.assign(padded=["PRIVATE", "state", "  ", "new"] * 10)
    for rows in (X, other, other[2:3]):
        description = check_reading(model, rows)
    assert "wait: a duration in seconds" in description
    text = pd.DataFrame({"share": [f"{n}%" for n in range(40)]})
    inputs = _read(unwrap(read_by_mlp(text)), np.dtype(float), per_column=False)[0]
    assert "share: a fraction, such as 0.05 for 5%" in inputs.declared()[1]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("odd", pd.Categorical([2**24, 2**24 + 1] * 20), "float32 cannot tell"),
        ("odd", ["2024-01-01T10:00+02:00", "2024-01-02T10:00+01:00"] * 20, "UTC offsets"),
        ("odd", ["007", "7"] * 20, "differ as text"),
        ("label", ["a", "b"] * 20, "Rename"),
    ],
)
def test_what_the_graph_cannot_read_is_refused_by_name(name, values, message, tmp_path):
    with pytest.raises(ValueError, match=f"Column '{name}' cannot be exported.*{message}"):
        to_onnx(read_by_mlp(pd.DataFrame({name: values})), tmp_path / "m.onnx", dtype=np.float32)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV(Cs=2)])
@pytest.mark.parametrize(
    ("labels", "no_label"),
    [
        (["no", "$yes"], ""),
        ([5, 7, 9], -1),
        ([-1, 1], -(2**63)),
        ([False, True], False),
        ([1.0, 2.0], np.nan),
    ],
)
def test_a_logistic_graph_and_its_nan(model, labels, no_label, tmp_path):
    X, y = linear_data(n_classes=len(labels))
    X = X * [1e3, 1e-6, 1e9, 1, 1] + [1.7e9, 0, 0, 0, 0]
    runtime = check_onnx(clone(model).fit(X, np.array(labels)[y]), X, tmp_path)
    X[0, 1], X[1, 2] = np.nan, np.inf
    found, proba = runtime.run(None, {"X": X[:3]})
    assert np.isnan(proba).all(1).tolist() == [True, True, False]
    assert_array_equal(found[:2], [no_label] * 2)


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(), pre.StandardScaler()],
        [SimpleImputer(add_indicator=True), pre.RobustScaler(), PCA(3)],
        [pre.MinMaxScaler(clip=True), KNNImputer(), pre.PolynomialFeatures(), SelectKBest(k=6)],
        [SimpleImputer(), make_union(pre.MaxAbsScaler(), pre.PowerTransformer(), "passthrough")],
        [
            ColumnTransformer(
                [("a", SimpleImputer(), slice(3))],
                remainder="passthrough",
                transformer_weights={"a": 3},
            )
        ],
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_numeric_steps(steps, dtype, tmp_path):
    X, y = linear_data()
    X[::7, 1] = np.nan
    model = clone(make_pipeline(*steps, LogisticRegression())).fit(5 * X + 3, y)
    assert [each.name for each in check_onnx(model, X, tmp_path, dtype).get_inputs()] == ["X"]


@pytest.mark.parametrize(
    "encoder",
    [
        pre.OneHotEncoder(handle_unknown="ignore"),
        pre.OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3, drop="first"),
        make_pipeline(
            SimpleImputer(strategy="most_frequent"), pre.OneHotEncoder(handle_unknown="ignore")
        ),
        pre.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
        ),
        pre.TargetEncoder(),
    ],
)
@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_a_column_transformer_with_unseen_and_missing_cells(encoder, tmp_path):
    numbers = make_pipeline(SimpleImputer(strategy="median"), pre.StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector("age|income")), (encoder, ["plan", "shop", "rate"])
    )
    model = clone(make_pipeline(columns, LogisticRegression())).fit(*applicants())
    assert len(check_onnx(model, applicants(seed=1)[0], tmp_path).get_inputs()) == 5


@pytest.mark.parametrize(
    "step",
    [
        pre.Binarizer(),
        pre.KBinsDiscretizer(strategy="uniform"),
        pre.KBinsDiscretizer(encode="ordinal", strategy="uniform"),
        pre.Normalizer("max"),
        pre.Normalizer(),
        pre.PolynomialFeatures(3),
        pre.PowerTransformer(),
    ],
)
def test_steps_at_ties_and_zeros_and_far_from_zero(step, tmp_path):
    X, y = linear_data(n_columns=3)
    X = np.c_[X[:, :2].round(), X[:, 2] * 3 + (0 if isinstance(step, pre.Normalizer) else 2020)]
    X[0] *= not isinstance(step, pre.Normalizer)
    check_onnx(
        make_pipeline(clone(step), pre.StandardScaler(with_mean=False), LogisticRegression()).fit(
            X, y
        ),
        X,
        tmp_path,
    )


def test_an_imputer_of_digits_keeps_a_numeric_input(tmp_path):
    X = np.array([["1"], ["2"], [np.nan], ["2"]] * 9, object)
    model = make_pipeline(SimpleImputer(strategy="most_frequent"), LogisticRegression())
    assert check_onnx(model.fit(X, X[:, 0] == "1"), X, tmp_path).get_inputs()[0].name == "X"


@pytest.mark.parametrize(
    ("steps", "cells", "message"),
    [
        ([SimpleImputer(strategy="constant")], ["x", "y", None], "imputer leaves its None"),
        ([], ["x", "", np.nan], "tells None, NaN and '' apart"),
    ],
)
def test_blanks_that_one_string_cannot_stand_for(steps, cells, message, tmp_path):
    X = pd.DataFrame({"odd": pd.Series(cells * 9, dtype=object)})
    model = make_pipeline(*steps, pre.OneHotEncoder(), LogisticRegression()).fit(X, [0, 1, 0] * 9)
    with pytest.raises(ValueError, match=f"Column 'odd'.*{message}"):
        to_onnx(model, tmp_path / "model.onnx")


def test_a_level_that_the_encoder_would_refuse_gives_nan(tmp_path):
    X, y = applicants()
    model = make_pipeline(
        make_column_transformer((pre.OneHotEncoder(), ["plan"])), LogisticRegression()
    )
    runtime = check_onnx(model.fit(X, y), X, tmp_path)
    assert np.isnan(runtime.run(["probabilities"], {"plan": np.array([["new"]], object)})).all()


def test_text_and_dates_pass_through_a_column_transformer_to_the_mlp(tmp_path):
    columns = make_column_transformer((pre.StandardScaler(), ["age"]), remainder="passthrough")
    model = make_pipeline(columns.set_output(transform="pandas"), make("mlp", max_iter=2))
    check_onnx(model.fit(*applicants()), applicants(seed=1)[0], tmp_path)


def test_a_vectorizer(tmp_path, rng):
    words = rng.choice(["Good,", "bad", "Café!", "a", "so-so"], (100, 4))
    texts = np.array([" ".join(row) for row in words], object)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, words[:, 0] == "bad")
    check_onnx(model, np.append(texts, ["badé good", "CAFÉ"]), tmp_path)
    for options in ({"sublinear_tf": True}, {"stop_words": "english", "ngram_range": (1, 2)}):
        model = make_pipeline(TfidfVectorizer(**options), LogisticRegression())
        with pytest.raises(ValueError, match="does not give the step's own results"):
            to_onnx(model.fit(texts, words[:, 0] == "bad"), tmp_path / "model.onnx")


@pytest.mark.parametrize("pattern", [r"(?u)\b\w+\b", r"\w+"])
def test_a_token_pattern_knows_letters_beyond_ascii(pattern, tmp_path):
    model = make_pipeline(TfidfVectorizer(token_pattern=pattern), LogisticRegression())
    model.fit(["good film", "bad film"], [1, 0])
    check_onnx(model, np.array(["badé good", "a bad film"], object), tmp_path)


@pytest.mark.parametrize("step", [KNNImputer(), pre.MaxAbsScaler(clip=True)])
def test_a_converter_that_is_wrong_only_near_the_training_rows_is_refused(step, tmp_path):
    X, y = linear_data()
    model = make_pipeline(step, LogisticRegression()).fit(X + 2020, y)
    with pytest.raises(ValueError, match="does not give the step's own results"):
        to_onnx(model, tmp_path / "model.onnx")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_power_transformer_that_flattens_a_column(tmp_path):
    X, y = linear_data()
    model = make_pipeline(pre.PowerTransformer(), LogisticRegression())
    X[:, :3] += 2020
    check_onnx(model.fit(X[:200], y[:200]), X, tmp_path)


@pytest.mark.parametrize(("steps", "unit"), [([pre.PowerTransformer()], 0.1), ([], 1e17)])
def test_an_encoder_of_computed_or_huge_numbers(steps, unit, tmp_path):
    X = unit * np.array([[1.0], [2], [7]] * 9)
    model = make_pipeline(*steps, pre.OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    check_onnx(model.fit(X, [0, 0, 1] * 9), np.r_[X, 3 * X], tmp_path)


@pytest.mark.parametrize(
    ("step", "cell"),
    [
        (pre.OrdinalEncoder(), 77),
        (PCA(), np.nan),
        (pre.Normalizer(), np.nan),
        (pre.KBinsDiscretizer(encode="ordinal", strategy="uniform"), np.inf),
        (pre.PowerTransformer("box-cox"), -1),
    ],
)
def test_an_imputer_does_not_hide_a_row_that_an_earlier_step_refuses(step, cell, tmp_path):
    X = np.array([[1.0, 2], [2, 5], [4, 1]] * 9)
    model = make_pipeline(step, SimpleImputer(), LogisticRegression()).fit(X, [0, 0, 1] * 9)
    runtime = check_onnx(model, X, tmp_path)
    X[0, 0] = cell
    with pytest.raises(ValueError):
        model.predict(X)
    labels, proba = runtime.run(None, {"X": X[:2]})
    assert np.isnan(proba).all(1).tolist() == [True, False]
    assert labels[0] == -1


def test_a_step_without_a_true_graph_is_refused_by_name(tmp_path):
    model = make_pipeline(pre.FunctionTransformer(np.tanh), LogisticRegression())
    with pytest.raises(ValueError, match=r"'functiontransformer' \(FunctionTransformer\) cannot"):
        to_onnx(model.fit(*linear_data()), tmp_path / "model.onnx")
