"""Sentinels, repeated rows and more columns cost the default MLP no signal."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from sktorch_tab import MLPClassifier
from sktorch_tab._columns.copies import row_keys
from sktorch_tab._columns.knots import threshold_ramps
from sktorch_tab._data.targets import read_targets
from sktorch_tab._modules import prediction
from sktorch_tab._training.holdout import hold_out

from .helpers import linear_data, make


def held_out_auc(X, y, **parameters):
    half = len(y) // 2
    model = MLPClassifier(n_estimators=2, random_state=0, **parameters).fit(X[:half], y[:half])
    return roc_auc_score(y[half:], model.decision_function(X[half:]))


@pytest.mark.parametrize(
    ("center", "spread", "sentinels", "share"),
    [
        (0.05, 0.01, [-999], 0.3),
        (0.05, 0.01, [-999, 9999, 1e12], 0.6),
        (1.7e9, 500, [0], 0.55),
        (1.7e9, 500, [0], 0.9),
        (1e-6, 1e-7, [-1], 0.5),
    ],
)
@pytest.mark.parametrize("n_empty_columns", [0, 1100])
def test_sentinels_do_not_set_the_scale(center, spread, sentinels, share, n_empty_columns, rng):
    x, absent = rng.normal(size=4000), rng.random(4000) < share
    logits = np.where(absent, 0, 3 * x)
    y = logits + rng.logistic(size=4000) > 0
    X = np.c_[np.where(absent, rng.choice(sentinels, 4000), center + spread * x), x[::-1]]
    if n_empty_columns:
        X = sp.hstack([sp.csr_array((4000, n_empty_columns)), X], format="csr")
    best = roc_auc_score(y[2000:], logits[2000:])
    assert held_out_auc(X, y, hidden_layer_sizes=16) > best - 0.03


@pytest.mark.parametrize("n_columns", [100, 129, 300, 1100])
def test_a_threshold_is_found_among_any_number_of_columns(n_columns, rng):
    X = rng.normal(size=(3000, n_columns)).astype(np.float32)
    y = (np.abs(X[:, -1]) < 0.5) ^ (rng.random(3000) < 0.05)
    assert held_out_auc(X, y, hidden_layer_sizes=16) > 0.85


def test_steep_ramps_are_where_a_tree_splits(rng):
    x = rng.integers(0, 100, 2000).astype(float)
    y = (((x > 20) & (x <= 63)) ^ (rng.random(2000) < 0.1)).astype(int)
    tree = DecisionTreeClassifier(max_leaf_nodes=3).fit(x[:, None], y).tree_
    [ramps, of_nothing] = threshold_ramps(x, y, np.array([np.ones(2000), x < 15]), 4)
    assert_array_equal(ramps[:2].mean(1), tree.threshold[tree.feature == 0])
    assert not ramps[2:].any()
    assert not of_nothing.any()


REPEATS = {
    "join": lambda rng, y: np.arange(400).repeat(5),
    "bootstrap": lambda rng, y: rng.integers(0, 400, 1500),
    "oversampling": lambda rng, y: np.r_[:400, rng.choice(np.flatnonzero(y[:400]), 1500)],
}
CONTAINERS = {
    "array": lambda X: X,
    "sparse": lambda X: sp.csr_array(X * (X > 0)),
    "missing values": lambda X: np.where(X > 1, np.nan, X),
    "coarse": lambda X: X.round(),
}


@pytest.mark.parametrize("repeat", REPEATS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_copies_stay_on_one_side_of_every_holdout(repeat, container, rng):
    X, y = linear_data(400, 10)
    rows = rng.permutation(REPEATS[repeat](rng, y))
    X, targets = CONTAINERS[container](X)[rows], read_targets(y[rows], len(rows), None, None)
    train, valid = hold_out(
        X, targets, row_keys(X, targets, np.zeros(0, int), None), 8, 0.1, seed=0
    )
    for trained, held in zip(train.rows, valid.rows):
        assert not set(rows[trained]) & set(rows[held])
        assert 0.05 < len(held) / len(rows) < 0.16


@pytest.mark.filterwarnings("ignore:Most cells of column 'id'")
@pytest.mark.parametrize("with_ids", [False, True])
def test_copies_do_not_make_the_model_overconfident(with_ids, rng):
    X, y = linear_data(3400, 12, signal=0.6)
    X = pd.DataFrame(X).add_prefix("x").assign(id=[f"u{i * with_ids}" for i in range(3400)])
    once, repeated = (
        log_loss(y[400:], make("mlp").fit(X.iloc[rows], y[rows]).predict_proba(X[400:]))
        for rows in (np.arange(400), np.tile(np.arange(400), 5))
    )
    assert repeated < 1.1 * once


def test_coarse_rows_that_are_equal_by_chance_are_all_learned(rng):
    X = rng.integers(0, 4, (4000, 3))
    y = rng.integers(0, 2, 64)[X @ [1, 4, 16]]
    assert MLPClassifier(n_estimators=1, random_state=0).fit(X, y).score(X, y) == 1


def test_a_trend_gets_no_steep_ramp(rng):
    x = rng.normal(size=1000)
    y = (x + rng.logistic(size=1000) > 0).astype(int)
    assert not threshold_ramps(x, y, np.ones((1, 1000)), 4).any()


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_a_row_has_the_same_probabilities_alone_and_among_many(n_classes, precision, rng):
    n_rows = prediction.MANY_ROWS
    X, y = linear_data(n_rows, 4, n_classes, signal=6)
    X = pd.DataFrame(X).add_prefix("x").assign(shop=rng.integers(0, 300, n_rows).astype(str))
    X = X.assign(x0=X["x0"].round(1), x1=X["x1"].where(X["x1"] < 1), shop="s" + X["shop"])
    model = MLPClassifier(max_iter=10, random_state=0).fit(X[:3000], y[:3000])
    X.loc[0, "x2"] = 1e9
    few = np.vstack([model.predict_proba(X[i : i + 1]) for i in range(40)])
    some = model.predict_proba(X[:-1])
    try:
        torch.set_float32_matmul_precision(precision)
        many = model.predict_proba(X)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_allclose(few, some[:40], rtol=0, atol=1e-12)
    assert_allclose(many[:-1], some, rtol=0, atol=1e-6)


def test_a_sentinel_does_not_hide_a_rare_flag(rng):
    x = rng.choice([0, 1, -999], 4000, p=[0.69, 0.01, 0.3])
    assert make("mlp").fit(x[:, None], x == 1).score(x[:, None], x == 1) == 1
