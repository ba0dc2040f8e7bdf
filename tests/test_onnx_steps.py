"""Exported Pipeline steps, against `predict_proba`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union

from sktorch_tab import LogisticRegression
from sktorch_tab.export import to_onnx

from .helpers import linear_data, make
from .onnx_helpers import applicants, check_onnx

pytestmark = pytest.mark.filterwarnings("ignore:Column .* is ignored", "ignore:Most cells")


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
