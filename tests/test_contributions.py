"""contribution_table against exact Shapley values and known effects."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from torch import nn

from sktorch_tab import LogisticRegression, MLPClassifier
from sktorch_tab._explain import shapley
from sktorch_tab.inspection import contribution_table

from .helpers import every_model, linear_data, make, networks
from .test_onnx import applicants

pytestmark = pytest.mark.filterwarnings("ignore:Column .* is ignored")


def exact_shapley(function, X, background):
    """By the definition, over every coalition."""
    n, values = X.shape[1], np.zeros(X.shape)
    worth = {}
    for coalition in (c for size in range(n + 1) for c in combinations(range(n), size)):
        mixed = np.where(np.isin(range(n), coalition), X[:, None], background)
        worth[coalition] = function(mixed.reshape(-1, n)).reshape(len(X), -1).mean(1)
    for coalition, value in worth.items():
        for column in coalition:
            without = tuple(each for each in coalition if each != column)
            values[:, column] += (value - worth[without]) / n / math.comb(n - 1, len(without))
    return values


@every_model
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_background", [1, 45, None])
def test_rows_add_up_to_the_logit_from_the_backgrounds_mean(kind, n_classes, n_background):
    X, y = linear_data(100, n_classes=n_classes)
    model, background = make(kind).fit(X, y + 5), n_background and X[-n_background:]
    table = contribution_table(model, X[:20], background)
    logits = model.decision_function(X[:20]).reshape(20, -1)
    mean = model.decision_function(X[:20] if background is None else background).mean(0)
    assert list(table) == ["baseline", "x0", "x1", "x2", "x3", "x4"]
    assert_allclose(table.sum(axis=1), logits.max(1), atol=1e-5)
    assert_allclose(table["baseline"], np.atleast_1d(mean)[logits.argmax(1)], atol=1e-5)
    first = contribution_table(model, X[:20], background, target=5).sum(axis=1)
    assert_allclose(first, logits[:, 0] * (-1 if n_classes == 2 else 1), atol=1e-5)


@pytest.mark.parametrize("steps", [[], [pre.StandardScaler()], [PCA(3)]])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_linear_model_is_exact(steps, container):
    X, y = linear_data(60)
    model = make_pipeline(*steps, LogisticRegression()).fit(X + 9, y)
    rows, background = X[:5] + 9, X[5:] + 9
    container = np.asarray if steps else container
    table = contribution_table(model, container(rows), container(background))
    assert_allclose(
        table.iloc[:, 1:], exact_shapley(model.decision_function, rows, background), atol=1e-9
    )


class Known(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return (2 * x[:, 0]).sin() + x[:, 1].square() + x[:, 2] * x[:, 3] + 0 * self.unused


def test_known_effects_are_recovered():
    X, y = linear_data(200)
    model = make("module", module=Known, passthrough_features=[True] * 5, max_iter=1).fit(X, y)
    table = contribution_table(model, X)
    for name, effect in {"x0": np.sin(2 * X[:, 0]), "x1": X[:, 1] ** 2, "x4": 0 * y}.items():
        assert_allclose(table[name], effect - effect.mean(), atol=1e-5)
    expected = exact_shapley(model.decision_function, X[:30], X)
    assert np.corrcoef(table["x2"][:30], expected[:, 2])[0, 1] > 0.95


@pytest.mark.parametrize("steps", [None, [pre.PolynomialFeatures()]])
def test_columns_rank_as_by_exact_shapley_values(steps, rng):
    X = rng.normal(size=(1500, 6))
    y = (
        X[:, 0] * X[:, 1]
        + np.abs(X[:, 2]) * 2
        - X[:, 3]
        + X[:, 4] / 2
        + rng.logistic(size=1500) / 3
        > 1.5
    )
    last = LogisticRegression() if steps else make("mlp", batch_size=128)
    model = make_pipeline(*steps or [], last).fit(X, y)
    expected = exact_shapley(model.decision_function, X[:25], X[100:160])
    values = contribution_table(model, X[:25], X[100:160]).to_numpy()[:, 1:]
    assert np.abs(values - expected).mean() < 0.12 * np.abs(expected).mean()
    assert np.mean([spearmanr(*each).statistic for each in zip(values, expected)]) > 0.95


@networks
def test_a_raw_frame_by_its_own_columns(kind):
    X, y = applicants()
    X.index += 1000
    model = make(kind, max_iter=4).fit(X, y > 0)
    table = contribution_table(model, X[:9], X)
    assert (list(table), list(table.index)) == (["baseline", *X], list(X.index[:9]))
    assert_allclose(table.sum(axis=1), model.decision_function(X[:9]), atol=1e-5)
    assert_allclose(table["id"], 0, atol=1e-5)
    assert_allclose(contribution_table(model, X[3:4], X), table[3:4], atol=1e-5)
    other = contribution_table(model, pl.from_pandas(X[:9]), X.to_dict("records"))
    assert_allclose(other, table, atol=1e-5)


@pytest.mark.parametrize("last", [LogisticRegression(), make("mlp", max_iter=2)])
def test_a_column_transformers_features_are_summed_by_source(last):
    X, y = applicants()
    columns = make_column_transformer(
        (pre.OneHotEncoder(), ["shop", "plan"]), (pre.StandardScaler(), ["age"])
    )
    model = make_pipeline(columns, last).fit(X, y > 0)
    table = contribution_table(model, X[:40], X[list(X)[::-1]])
    assert list(table) == ["baseline", *X]
    assert_allclose(table.sum(axis=1), model.decision_function(X[:40]), atol=1e-5)
    assert_allclose(table[["rate", "joined", "id"]], 0, atol=1e-5)
    if isinstance(last, LogisticRegression):
        slope = last.coef_[0, -1] / X["age"].std(ddof=0)
        assert_allclose(table["age"], slope * (X["age"][:40] - X["age"].mean()))
        assert table.groupby(X["shop"][:40])["shop"].std().max() < 1e-12


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_steps_get_the_frames_that_they_were_fitted_on(frame, rng):
    levels = rng.choice(["x", "y", None], 90)
    X = frame({"unused": rng.normal(size=90), "level": levels.tolist()})
    X = X.assign(level=pd.Series(levels, dtype=object)) if frame is pd.DataFrame else X

    def same_kind(table):
        assert isinstance(table, frame)
        return table

    columns = make_column_transformer((pre.OneHotEncoder(), ["level"]))
    model = make_pipeline(pre.FunctionTransformer(same_kind), columns, LogisticRegression())
    table = contribution_table(model.fit(X, pd.isna(levels)), X[:30], X)
    assert_allclose(table["level"], model.decision_function(X[:30]) - table["baseline"])


@pytest.mark.parametrize("n_explained", [1, 40])
def test_an_interaction_is_found_in_sorted_rows(n_explained):
    """Where the first column changes, the second is the same in both rows."""
    X = np.c_[np.arange(40) <= n_explained // 2, np.arange(40) % 4 == 2].astype(float)
    X[[0, 1, -1], 1] = n_explained == 1
    product = pre.FunctionTransformer(lambda x: x[:, :1] * x[:, 1:])
    model = make_pipeline(product, LogisticRegression()).fit(X, X.all(1))
    values = contribution_table(model, X[:n_explained], X).to_numpy()[:, 1:]
    expected = exact_shapley(model.decision_function, X[:n_explained], X)
    assert_allclose(values, expected, atol=0.1 * np.abs(expected).max())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_steps_that_mix_the_columns_of_a_raw_frame(frame):
    X, y = applicants(60)
    X = frame(X.drop(columns="plan").assign(wait=pd.to_timedelta(X["age"], "s")))
    columns = make_column_transformer((pre.OneHotEncoder(), ["shop"]), ("passthrough", ["age"]))
    model = make_pipeline(columns, PCA(2), LogisticRegression()).fit(X, y > 0)
    table = contribution_table(model, X[:2], X)
    assert_allclose(table[["baseline", "shop", "age"]].sum(axis=1), model.decision_function(X[:2]))


@pytest.mark.parametrize("cell", [2, None])
def test_a_polars_row_does_not_narrow_the_backgrounds_types(cell):
    X, y = linear_data(60, 2)
    background = pl.DataFrame(X, ["a", "b"])
    model = make_pipeline(SimpleImputer(), PCA(), LogisticRegression()).fit(background, y)
    row = pl.DataFrame({"a": [cell], "b": [1]})
    expected = contribution_table(model, row.cast(pl.Float64), background)
    assert_allclose(contribution_table(model, row, background), expected)


def test_documents_are_explained_by_their_terms():
    texts = ["good film", "bad film", "good plot", "bad plot"]
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, [1, 0, 1, 0])
    assert list(contribution_table(model, texts)) == ["baseline", "bad", "film", "good", "plot"]
    records = [{"kind": text} for text in "abab"]
    model = make_pipeline(DictVectorizer(), LogisticRegression()).fit(records, [1, 0, 1, 0])
    assert list(contribution_table(model, records)) == ["baseline", "kind=a", "kind=b"]


def test_a_large_background_is_sampled_and_still_adds_up(monkeypatch):
    X, y = linear_data()
    model = make("mlp").fit(X, y)
    whole = contribution_table(model, X[:9], X)
    monkeypatch.setattr(shapley, "MAX_BACKGROUND", 100)
    sampled = contribution_table(model, X[:9], X)
    assert_allclose(sampled.sum(axis=1), whole.sum(axis=1))
    assert_allclose(sampled, whole, atol=0.2)


def test_refusals(rng):
    X, y = linear_data()
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = LogisticRegression().fit(frame, y)
    with pytest.raises(ValueError, match="same order"):
        contribution_table(model, frame, frame[list("edcba")])
    with pytest.raises(ValueError, match="target=7 is not one"):
        contribution_table(model, frame, target=7)
    with pytest.raises(ValueError, match="named 'baseline'"):
        contribution_table(model.fit(named := frame.rename(columns={"a": "baseline"}), y), named)
    multilabel = make("mlp", max_iter=1).fit(X, X[:, :2] > 0)
    with pytest.raises(ValueError, match="multilabel, so pass target"):
        contribution_table(multilabel, X)
    assert_allclose(
        contribution_table(multilabel, X[:5], target=0).sum(axis=1),
        multilabel.decision_function(X[:5])[:, 0],
    )
    wide = sp.random_array((300, 2001), density=0.01, format="csr", rng=rng)
    with pytest.raises(ValueError, match="limited to 2,000 columns"):
        contribution_table(MLPClassifier(2, max_iter=1).fit(wide, y), wide)


def test_one_row_needs_a_background():
    X, y = linear_data()
    with pytest.raises(ValueError, match="background="):
        contribution_table(make("exact").fit(X, y), X[:1])
