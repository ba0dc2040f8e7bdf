"""A table of counts teaches what its observations would."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from sktorch_tab._columns.frequency_tables import split_frequencies
from sktorch_tab._data.targets import read_targets

from .helpers import make, networks

N_SHOPS = 300
SHOPS = pd.DataFrame({"shop": [f"s{each}" for each in range(N_SHOPS)]})


def counted(rng, rates, n_each):
    events = rng.binomial(n_each, rates)
    parts = SHOPS.assign(y=1, n=events), SHOPS.assign(y=0, n=n_each - events)
    return pd.concat(parts).query("n > 0")


# The mean and spread of the shops' log odds, observations per shop, and what is done to the table.
TABLES = {
    "plain": (0, 1.5, 20, lambda table, again: table),
    "a row listed twice": (0, 1.5, 20, lambda table, again: pd.concat([table, table.tail(1)])),
    "two months": (0, 1, 20, lambda table, again: pd.concat([table, again()])),
    "six months": (0, 0.4, 20, lambda table, again: pd.concat([again() for _ in range(6)])),
    "large counts": (0, 0.3, 1000, lambda table, again: table),
    "shares": (0, 0.3, 1000, lambda table, again: table.assign(n=table["n"] / table["n"].sum())),
    "rare events": (-6.5, 2, 10, lambda table, again: table),
}


@pytest.mark.parametrize("case", TABLES)
def test_shops_are_ranked_as_their_counts_rank_them(case, rng):
    mean, spread, n_each, change = TABLES[case]
    rates = expit(mean + spread * rng.normal(size=N_SHOPS))
    table = change(counted(rng, rates, n_each), lambda: counted(rng, rates, n_each))
    model = make("mlp", batch_size=256, max_iter=8).fit(table[["shop"]], table["y"], table["n"])
    sums = table.assign(events=table["y"] * table["n"]).groupby("shop")[["events", "n"]].sum()
    observed = (sums["events"] / sums["n"])[SHOPS["shop"]]

    def auc(scores):
        weights = np.r_[rates, 1 - rates]
        return roc_auc_score(np.repeat([1, 0], N_SHOPS), np.tile(scores, 2), sample_weight=weights)

    assert auc(model.decision_function(SHOPS)) > auc(observed) - 0.03


@networks
def test_a_multilabel_table(kind, rng):
    rates = expit(1.5 * rng.normal(size=(N_SHOPS, 2)))
    shop = np.arange(N_SHOPS).repeat(20)
    rows = SHOPS.iloc[shop].assign(**dict(zip("ab", (rng.random((len(shop), 2)) < rates[shop]).T)))
    table = rows.value_counts().reset_index()
    model = make(kind, batch_size=256, max_iter=8)
    model.fit(table[["shop"]], table[["a", "b"]], table["count"])
    assert np.corrcoef(model.predict_proba(SHOPS).ravel(), rates.ravel())[0, 1] > 0.85


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_counts_without_an_effect_are_not_believed(class_weight, rng):
    table = counted(rng, np.full(N_SHOPS, 0.1), 20)
    model = make("mlp", batch_size=256, max_iter=8, class_weight=class_weight)
    proba = model.fit(table[["shop"]], table["y"], table["n"]).predict_proba(SHOPS)[:, 1]
    rate = 0.5 if class_weight else 0.1
    weights = np.repeat([rate, 1 - rate], N_SHOPS)
    losses = [
        log_loss(np.repeat([1, 0], N_SHOPS), np.tile(each, 2), sample_weight=weights)
        for each in (proba, np.full(N_SHOPS, rate))
    ]
    assert losses[0] < losses[1] + 0.02


@pytest.mark.parametrize("seed", range(30))
def test_weighted_observations_are_not_taken_for_counts(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_levels = rng.choice([300, 3000]), rng.choice([5, 100, 2000])
    X = (n_levels * rng.random((n_rows, 1)) ** rng.choice([1, 3])).round()
    y = rng.random(n_rows) < rng.choice([0.01, 0.1, 0.5])
    y[0] = True
    targets = read_targets(y, n_rows, rng.integers(1, 30, n_rows), None)
    assert split_frequencies(X, targets)[2] is None
