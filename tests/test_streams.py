"""Weights keep their meaning from one chunk of partial_fit to the next."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from .helpers import make, networks, trained_models


def slope(model):
    return np.diff(model.decision_function([[-1, 0], [1, 0]]))[0] / 2


def noisy_rows(rng, n_rows, intercept=0.0):
    X = rng.normal(size=(n_rows, 2))
    return X, (2 * X[:, 0] + intercept + rng.logistic(size=n_rows) > 0).astype(int)


@trained_models
def test_a_light_chunk_counts_for_little(kind, rng):
    model = make(kind)
    for _ in range(8):
        X, y = noisy_rows(rng, 200)
        model.partial_fit(X, y, classes=[0, 1])
        model.partial_fit(X, 1 - y, sample_weight=np.full(200, 1e-3))
    assert slope(model) > 1.3
    # The history still gives each chunk's own mean.
    assert 0.1 < model.history_[-1]["train_acc"] < 0.35


@networks
def test_a_light_chunk_hardly_moves_a_fit(kind, rng):
    X, y = noisy_rows(rng, 400)
    model = make(kind).fit(X, y)
    before = slope(model)
    model.partial_fit(X, 1 - y, sample_weight=np.full(400, 1e-3))
    assert slope(model) == pytest.approx(before, rel=0.01)


def test_class_weights_hold_for_single_rows(rng):
    X, y = noisy_rows(rng, 400, intercept=-3)
    model = make("gradient", class_weight={0: 1, 1: 8})
    for row in range(400):
        model.partial_fit(X[[row]], y[[row]], classes=[0, 1])
    whole = make("exact", class_weight={0: 1, 1: 8}).fit(X, y)
    assert model.predict_proba(X).mean(0) == pytest.approx(whole.predict_proba(X).mean(0), abs=0.08)


@trained_models
def test_the_unit_of_a_streams_weights_does_not_matter(kind, rng):
    X, y = noisy_rows(rng, 300)
    models = [make(kind, weight_decay=0.01) for _ in range(2)]
    for model, unit in zip(models, (1, 1e-30)):
        for weight in (1, 5, 0.2):
            model.partial_fit(X, y, classes=[0, 1], sample_weight=np.full(300, weight * unit))
    assert_allclose(*(model.predict_proba(X) for model in models), atol=1e-5)


def test_chunks_tally_their_levels_as_one_table_would(rng):
    X = pd.DataFrame({"shop": rng.integers(0, 200, 1200).astype(str)}).radd("s")
    y, weights = rng.random(1200) < 0.5, np.repeat([4.0, 1.0, 2.0], 400)
    model = make("mlp")
    for rows in np.split(np.arange(1200), 3):
        model.partial_fit(X.iloc[rows], y[rows], [False, True], weights[rows])
    assert_allclose(model._tallies_[0].sum((0, 1)), [weights.sum(), weights @ y])


@trained_models
def test_a_chunk_without_weight_is_refused(kind):
    model = make(kind, class_weight={0: 0, 1: 1, 2: 1})
    with pytest.raises(ValueError, match="zero for every row"):
        model.partial_fit([[1.0], [2.0]], [0, 0], classes=[0, 1, 2])


def test_a_module_says_that_it_has_no_flag_for_later_gaps(rng):
    X, y = noisy_rows(rng, 100)
    model = make("module").partial_fit(X, y, classes=[0, 1])
    X[:30, 1] = np.nan
    with pytest.warns(UserWarning, match="Column 1 now has missing values"):
        model.partial_fit(X, y)


@networks
@pytest.mark.parametrize("stores", [("north", "south"), (3.0, 5.0)])
def test_a_column_that_varies_only_between_chunks_has_importance(kind, stores, rng):
    model = make(kind)
    for index in range(16):
        # A module's width is fixed by its first chunk, so that one has both stores.
        is_second = np.arange(300) % 2 if index == 0 else np.full(300, index % 2)
        X = pd.DataFrame({"store": np.array(stores)[is_second], "x": rng.normal(size=300)})
        y = 5 * is_second - 2.5 + 0.5 * X["x"] + rng.logistic(size=300) > 0
        model.partial_fit(X, y, classes=[False, True])
    assert model.feature_importances_[0] > 0.7
