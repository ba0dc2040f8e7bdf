"""Validation rows, and the scores that callbacks give them."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import f1_score, make_scorer, mean_absolute_error, recall_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EpochScoring

from .helpers import PLAIN, linear_data, make, networks, trained_models


@trained_models
@pytest.mark.parametrize(
    "labels, scoring, metric",
    [
        ([1, 2], "recall", recall_score),
        ([-1, 1], f1_score, f1_score),
        (["bad", "good"], make_scorer(recall_score, pos_label="bad"), {"pos_label": "bad"}),
        (["bad", "good"], "recall", {"pos_label": "good"}),
        ([1, 2], "roc_auc", None),
    ],
)
def test_callbacks_score_the_users_labels(kind, labels, scoring, metric):
    X, codes = linear_data(signal=0.5)
    y = np.array(labels)[codes * (X[:, 0] > -0.5)]
    callbacks = [EpochScoring(scoring, name="score")]
    model = make(kind, **PLAIN[kind], max_iter=3, callbacks=callbacks)
    model = pickle.loads(pickle.dumps(model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])))
    if metric is None:
        expected = roc_auc_score(y[200:], model.decision_function(X[200:]))
    elif callable(metric):
        expected = metric(y[200:], model.predict(X[200:]))
    else:
        expected = recall_score(y[200:], model.predict(X[200:]), **metric)
    assert model.history_[-1]["score"] == pytest.approx(expected)


@trained_models
def test_validation_rows_that_a_pipeline_left_unscaled_are_named(kind):
    X, y = linear_data()
    X *= [1000, 0.01, 50, 1, 20]
    model = make(kind, max_iter=2)
    pipeline = make_pipeline(StandardScaler(), model)
    prefix = pipeline.steps[-1][0]
    with pytest.warns(UserWarning, match="transform_input"):
        pipeline.fit(X, y, **{f"{prefix}__X_val": X[:50], f"{prefix}__y_val": y[:50]})
    with sklearn.config_context(enable_metadata_routing=True), warnings.catch_warnings():
        warnings.simplefilter("error")
        model.set_fit_request(X_val=True, y_val=True)
        pipeline.set_params(transform_input=["X_val"]).fit(X, y, X_val=X[:50], y_val=y[:50])


@networks
def test_the_columns_of_a_multilabel_frame_may_not_move(kind):
    X = linear_data()[0]
    Y = pd.DataFrame({"a": X[:, 0] > 0, "b": X[:, 1] > 0})
    model, swapped = make(kind, max_iter=1).fit(X, Y), Y[["b", "a"]]
    for call in (
        lambda: model.score(X, swapped),
        lambda: model.partial_fit(X, swapped),
        lambda: model.fit(X, Y, X_val=X, y_val=swapped),
    ):
        with pytest.raises(ValueError, match=r"order that they had in fit: \['a', 'b'\]"):
            call()
    assert model.score(X, Y.to_numpy()) == model.score(X, Y)


def test_a_gap_in_a_column_of_codes_is_refused():
    X, y = linear_data()
    gaps = pd.DataFrame(np.where(X > 2, np.nan, X)).add_prefix("x")
    model = make("module", passthrough_features=["x3"], max_iter=1)
    for call in (lambda: model.fit(gaps, y), lambda: model.fit(gaps.fillna(0), y).predict(gaps)):
        with pytest.raises(ValueError, match="column 'x3', which has missing values"):
            call()


def test_a_named_scorer_measures_distances_between_labels():
    X, codes = linear_data(signal=0.5)
    y = np.array([10, 20, 40])[codes + (X[:, 0] > 0)]
    callbacks = [EpochScoring("neg_mean_absolute_error", name="score")]
    model = make("mlp", **PLAIN["mlp"], max_iter=2, callbacks=callbacks).fit(X, y, X_val=X, y_val=y)
    assert model.history_[-1]["score"] == pytest.approx(-mean_absolute_error(y, model.predict(X)))


@trained_models
@pytest.mark.filterwarnings("error")
def test_rows_without_weight_do_not_set_the_scale_that_validation_must_match(kind):
    X, y = linear_data(300)
    weights = np.arange(300) >= 200
    make(kind, max_iter=1).fit(np.where(weights[:, None], X, 100 * X), y, weights, X_val=X, y_val=y)


@trained_models
@pytest.mark.filterwarnings("error")
def test_infinite_validation_rows_are_refused_without_a_warning(kind):
    X, y = linear_data(300)
    with pytest.raises(ValueError, match="infinity"):
        make(kind, max_iter=1).fit(X, y, X_val=np.where(X > 0, np.inf, X), y_val=y)
