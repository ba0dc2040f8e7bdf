"""Random combinations of parameters and input give a sound model or a clear error."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import balanced_accuracy_score

from sktorch_tab import LogisticRegression, MLPClassifier

from .helpers import linear_data

CLEAR_ERRORS = ("too few to hold some out", "only one class", "does not support multiclass")
SHARED = {
    "class_weight": [None, "balanced"],
    "warm_start": [False, True],
    "weight_decay": [None, 0, 0.01],
}
TRAINED = {
    "batch_size": ["auto", 7, -1],
    "lr_schedule": ["auto", "constant", "cosine"],
    "momentum": [0, 0.9],
}
OPTIONS = [
    (
        LogisticRegression,
        {"solver": ["auto", "liblinear"], "l1_ratio": [0, 0.5, 1], "fit_intercept": [True, False]},
    ),
    (
        LogisticRegression,
        TRAINED | {"solver": ["adam", "sgd"], "l1_ratio": [0, 1], "max_iter": [30]},
    ),
    (
        MLPClassifier,
        TRAINED
        | {
            "hidden_layer_sizes": [(), 8, (8, 4)],
            "solver": ["adamw", "adam", "sgd"],
            "early_stopping": ["auto", True, False],
            "n_estimators": [1, 3],
            "embedding": ["piecewise", None],
            "dropout": [0, 0.3],
            "max_iter": [10],
        },
    ),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(150))
def test_a_sound_model_or_a_clear_error(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    kind, options = OPTIONS[seed % 3]
    model = kind(
        random_state=0, **{name: pick(values) for name, values in (SHARED | options).items()}
    )
    X, y = linear_data(pick([4, 30, 200]), pick([1, 6]), pick([2, 3]), seed)
    X = pick([np.asarray, np.float32, sp.csr_array, pd.DataFrame])(X * (pick([-9, 0.5]) < X))
    labels = pick([y, np.array(["b", "a", "c"])[y]])
    weights = pick(
        [None, rng.integers(0, 3, len(y)) + np.eye(len(y))[0], rng.lognormal(0, 2, len(y))]
    )
    try:
        model.fit(X, labels, weights).fit(X, labels, weights)
    except ValueError as error:
        assert any(cause in str(error) for cause in CLEAR_ERRORS), error
        return
    proba = model.predict_proba(X)
    assert_array_equal(model.classes_, np.unique(labels))
    assert_allclose(proba.sum(1), 1, atol=1e-6)
    assert_allclose(np.exp(model.predict_log_proba(X)), proba, atol=1e-6)
    predicted = np.searchsorted(model.classes_, model.predict(X))
    assert_allclose(proba[np.arange(len(y)), predicted], proba.max(1), atol=1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), proba)


@pytest.mark.parametrize("seed", range(60))
def test_any_combination_learns_a_clear_signal(seed):
    rng = np.random.default_rng(seed)
    kind, options = OPTIONS[seed % 3]
    chosen = {
        name: values[rng.integers(len(values))] for name, values in (SHARED | options).items()
    }
    model = kind(random_state=0, **chosen | {"max_iter": 100, "weight_decay": None})
    if model.batch_size == 7:
        model.set_params(max_iter=10)
    elif kind is MLPClassifier and model.solver == "sgd" and not model.momentum:
        model.set_params(lr=0.2)  # at Adam's rate, a hundred plain steps hardly leave the start
    X, y = linear_data(600, 4, 2 if model.solver == "liblinear" else 2 + seed % 2, seed, signal=4)
    container = [np.asarray, np.float32, sp.csr_array, pd.DataFrame][rng.integers(4)]
    model.fit(container(X[:300]), y[:300], rng.uniform(0.5, 2, 300))
    # A constant predictor gets 1 / classes here, whatever the classes' sizes.
    recall = balanced_accuracy_score(y[300:], model.predict(container(X[300:])))
    assert recall > 1 / len(model.classes_) + 0.2
