"""Categories with any number of levels, in one fit or over many chunks."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score

from sktorch_tab import BatchedGridSearchCV, MLPClassifier
from sktorch_tab._columns.rates import N_FOLDS, PRIOR_ROWS, out_of_fold, rates, tally
from sktorch_tab._data.modes import own_torch_modes
from sktorch_tab._data.targets import read_targets
from sktorch_tab._estimators.batch import FitInput
from sktorch_tab._estimators.network_training import NetworkState

from .helpers import linear_data, make


def shops(rng, n_rows, n_shops, effect=2.0):
    """A frame, its labels, and their true log odds."""
    shop = rng.integers(0, n_shops, n_rows)
    logits = effect * rng.normal(size=n_shops)[shop]
    X = pd.DataFrame({"shop": [f"s{each}" for each in shop]})
    return X, logits + rng.logistic(size=n_rows) > 0, logits


def auc(model, X, y):
    return roc_auc_score(y, model.decision_function(X))


@pytest.mark.parametrize("n_shops", [64, 65, 256, 2000])
@pytest.mark.parametrize("others", ["none", "of the shop", "of the row"])
def test_every_level_is_learned(n_shops, others, rng):
    X, y, logits = shops(rng, 30 * n_shops, n_shops)
    if others != "none":
        keys = pd.factorize(X["shop"])[0] if others == "of the shop" else X.index
        X[["size", "age"]] = rng.normal(size=(len(X), 2))[keys]
    half = len(y) // 2
    model = make("mlp", batch_size="auto").fit(X[:half], y[:half])
    assert auc(model, X[half:], y[half:]) > roc_auc_score(y[half:], logits[half:]) - 0.05


def test_a_level_may_decide_among_many_classes(rng):
    shop = rng.integers(0, 600, 12_000)
    X, y = pd.DataFrame({"shop": shop.astype(str)}).radd("s"), rng.integers(0, 30, 600)[shop]
    model = make("mlp", hidden_layer_sizes=64, batch_size=128).fit(X[:9000], y[:9000])
    assert model.score(X[9000:], y[9000:]) > 0.95


def test_levels_without_an_effect_are_not_believed(rng):
    X, y, _ = shops(rng, 8000, 1500, effect=0)
    model = make("mlp", early_stopping=False).fit(X[:4000], y[:4000])
    assert log_loss(y[4000:], model.predict_proba(X[4000:])) < np.log(2) + 0.015


def test_rates_are_shrunk_means_of_the_other_folds(rng):
    codes, folds, y = (rng.integers(low, n, 500) for low, n in [(1, 30), (0, N_FOLDS), (0, 2)])
    weights = rng.integers(1, 4, 500)
    tallies = tally(codes, folds, read_targets(y, 500, weights, None), 30)
    for row, (count, rate) in enumerate(out_of_fold(tallies, codes, folds)[:20]):
        others = weights * (folds != folds[row])
        same, mean = others * (codes == codes[row]), (others @ y + 0.5) / (others.sum() + 1)
        shrunk = (same @ y + PRIOR_ROWS * mean) / (same.sum() + PRIOR_ROWS)
        assert_allclose(np.expm1(4 * count), same.sum(), rtol=1e-5)
        assert_allclose(np.sinh(rate) / 4 * np.sqrt(mean * (1 - mean)), shrunk - mean, atol=1e-6)
    assert not rates(tallies.sum(0))[0].any()


def test_no_label_reaches_its_own_row_or_a_member_that_holds_it_out(rng):
    X, y, _ = shops(rng, 900, 200)
    X["noise"] = rng.normal(size=900)

    def prepared(labels, rows=None):
        with own_torch_modes(), pytest.MonkeyPatch.context() as patch:
            if rows:  # the holdout is stratified, so it would move with the labels
                patch.setattr("sktorch_tab._estimators.network_training.split_rows", rows)
            return make("mlp")._prepare(NetworkState(_seed_=0), FitInput(X, labels), False, 1).fold

    fold = prepared(y)
    held, trained = fold.valid.rows[0], fold.train.rows[0][0]

    def rates_after_flipping(rows):
        flipped = y ^ np.isin(np.arange(900), rows)
        return prepared(flipped, lambda *_: (fold.train, fold.valid)).train.rates[0]

    assert_array_equal(rates_after_flipping(held), fold.train.rates[0])
    changed = (rates_after_flipping(trained) != fold.train.rates[0]).any(1)
    assert changed.any()
    assert not changed[trained]


def test_memory_does_not_grow_with_rows_times_levels(rng):
    peaks = []
    for n_shops in (2000, 20_000):
        X, y, _ = shops(rng, 60_000, n_shops)
        tracemalloc.start()
        make("mlp", max_iter=1, batch_size=2048).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1000 * 18_000  # a kilobyte for each new level


def test_a_search_gets_the_scores_of_single_fits(rng):
    X, y, _ = shops(rng, 1200, 150)
    X["noise"], folds = rng.normal(size=1200), [(np.arange(900), np.arange(900, 1200))]
    search = BatchedGridSearchCV(
        make("mlp", max_iter=4), {"lr": [0.01, 0.03]}, scoring="neg_log_loss", cv=folds
    ).fit(X, y)
    models = [make("mlp", max_iter=4, lr=lr).fit(X[:900], y[:900]) for lr in (0.01, 0.03)]
    losses = [log_loss(y[900:], model.predict_proba(X[900:])) for model in models]
    assert_allclose(-search.cv_results_["mean_test_score"], losses, atol=1e-4)


def stream(chunks, **parameters):
    model = make("mlp", **parameters)
    for X, y in chunks:
        model = pickle.loads(pickle.dumps(model.partial_fit(X, y, classes=[False, True])))
    return model


def test_many_levels_may_come_over_many_chunks(rng):
    X, y, logits = shops(rng, 30_000, 1500)
    few = X["shop"].isin(["s1", "s2", "s3"])
    chunks = [
        (X[few], y[few]),
        *((X[i : i + 1000], y[i : i + 1000]) for i in range(0, 20_000, 1000)),
    ]
    assert auc(stream(chunks), X[20_000:], y[20_000:]) > roc_auc_score(y, logits) - 0.05


@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_rows_that_come_again_do_not_see_their_own_labels(method, rng):
    X, y, _ = shops(rng, 4000, 600, effect=0)
    model = make("mlp", warm_start=True, max_iter=2)
    options = {"classes": [False, True]} if method == "partial_fit" else {}
    for _ in range(6):
        getattr(model, method)(X[:2000], y[:2000], **options)
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < np.log(2) + 0.03


@pytest.mark.parametrize("other", ["continuous", "five values"])
def test_rows_that_come_again_in_other_chunks_do_not_either(other, rng):
    X, _, _ = shops(rng, 4000, 500, effect=0)
    X["x"] = rng.normal(size=4000) if other == "continuous" else 0.7 * rng.integers(-2, 3, 4000)
    y = (X["x"] + rng.logistic(size=4000) > 0).to_numpy()
    model = make("mlp", lr=0.01)
    for _ in range(6):
        for rows in np.split(rng.permutation(1024), 16):
            model.partial_fit(X.iloc[rows], y[rows], classes=[False, True])
    assert log_loss(y[1024:], model.predict_proba(X[1024:])) < 0.65


LATE_COLUMNS = {
    "text": (None, lambda high, x: np.where(high, "gold", "tin")),
    "numbers": (np.nan, lambda high, x: 1e6 + x),
    "numbers after markers": ("N/A", lambda high, x: x),
    "numbers as text": (None, lambda high, x: [f"${1000 + 100 * v:,.2f}" for v in x]),
    "dates": (None, lambda high, x: pd.Timestamp("2024-01-01") + pd.to_timedelta(x * 50, "D")),
    "a constant that varies": (5e8, lambda high, x: 5e8 + x),
    "beside a sentinel": ([0.0, -999.0] * 250, lambda high, x: np.where(x > 2, -999, x)),
    "missing values": ("noise", lambda high, x: np.where(high, np.nan, 0.0)),
}


@pytest.mark.parametrize("solver", ["auto", "sgd"])
@pytest.mark.parametrize("case", LATE_COLUMNS)
def test_a_column_may_show_itself_after_the_first_chunk(case, solver, rng):
    first, later = LATE_COLUMNS[case]

    def chunk(is_first):
        x, noise = rng.normal(size=(2, 500))
        values = later(x > 0, x) if not is_first else noise if first == "noise" else first
        return pd.DataFrame({"late": values, "other": rng.choice(["a", "b"], 500)}), x > 0

    model = stream([chunk(index == 0) for index in range(12)], solver=solver)
    assert model.score(*chunk(False)) > 0.9


def test_new_features_leave_the_model_as_it_was(rng):
    X = pd.DataFrame({"x": rng.normal(size=400), "plan": rng.choice(["a", "b"], 400), "late": None})
    y = (X["x"] > 0) ^ (X["plan"] == "a")
    model = stream([(X, y)] * 3)
    before = model.predict_proba(X)
    new = X.assign(
        x=X["x"].where(X.index > 9), plan=X.index.map("p{}".format), late=["u", "v"] * 200
    )
    model.set_params(lr=1e-12).partial_fit(new, y)
    # Known levels get rates only once they come again, and unknown ones have no weight yet.
    assert_allclose(model.predict_proba(X), before, atol=1e-6)
    assert model.module_.scaler.n_rates


def test_a_stream_of_single_sparse_rows_stays_sparse(rng):
    X = sp.random_array((60, 2000), density=0.005, format="csr", rng=rng)
    model = stream((X[[row]], [row % 2 == 0]) for row in range(60))
    features = model.module_.scaler.features(X, torch.float32)
    assert features.nnz <= X.nnz + 60 * X[[0]].nnz  # only the first row's columns are centred


@pytest.mark.filterwarnings("ignore:.*[cC]olumn 'shop'")
@pytest.mark.parametrize("balance", ["class_weight", "sample_weight", "oversampling"])
@pytest.mark.parametrize("n_shops", [1500, 10**9])
def test_balancing_does_not_let_a_level_betray_its_label(balance, n_shops, rng):
    X = pd.DataFrame(rng.normal(size=(5000, 4))).add_prefix("x")
    y = (2 * X["x0"] + rng.logistic(size=5000) > 4.3).to_numpy()
    X["shop"] = [f"s{each}" for each in rng.integers(0, n_shops, 5000)]
    rows, weights = np.arange(1000), np.where(y[:1000], 15, 1)
    model = make("mlp", class_weight="balanced" if balance == "class_weight" else None)
    rows = rows.repeat(weights) if balance == "oversampling" else rows
    model.fit(X.iloc[rows], y[rows], weights if balance == "sample_weight" else None)
    assert model.predict(X[1000:])[y[1000:]].mean() > 0.6


def test_a_repeated_table_of_one_category_is_not_overfitted(rng):
    X, y, _ = shops(rng, 6000, 1500)
    rows = np.tile(np.arange(3000), 3)
    model = make("mlp", batch_size=128).fit(X.iloc[rows], y[rows])
    assert log_loss(y[3000:], model.predict_proba(X[3000:])) < 0.67


def test_text_may_follow_a_chunk_of_numbers_alone(rng):
    x = rng.normal(size=500)
    later = pd.DataFrame({"x": x[::-1], "late": np.where(x > 0, "gold", "tin")})
    model = stream([(later.assign(late=np.nan), x > 0), *[(later, x > 0)] * 5])
    assert model.score(later, x > 0) == 1


@pytest.mark.parametrize("n_rows", [1, 30, 300])
def test_a_small_chunk_does_not_undo_a_fit(n_rows):
    X, y = linear_data(4000, 20, 3)
    model = MLPClassifier(n_estimators=2, random_state=0).fit(X[300:2000], y[300:2000])
    before = log_loss(y[2000:], model.predict_proba(X[2000:]))
    model.partial_fit(X[:n_rows], y[:n_rows])
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 1.05 * before
