"""The default MLP on raw frames, against peers at their defaults."""

from functools import partial

import numpy as np
from sklearn.model_selection import StratifiedKFold, train_test_split

from sktorch_tab import MLPClassifier

from . import datasets, frame_peers
from .harness import Table, best_time, race
from .sources import UNSEEN

# Networks beat trees by so much on these two that they would decide the mean.
UNUSUAL = ("eeg_eye_state", "letter")
# On more, TabM would take hours on two cores.
MAX_UNSEEN_ROWS = 4000


def _run(model, train, test):
    """The test log loss, and the seconds of the fit."""
    seconds = best_time(partial(model.fit, *train), budget=0)[0]
    truth = test[1][:, None] == np.asarray(model.classes_)
    proba = (model.predict_proba(test[0]) * truth).sum(1)
    return np.array([-np.log(np.clip(proba, 1e-7, 1)).mean(), seconds])


def _ours(train, test, n_seeds):
    runs = [_run(MLPClassifier(random_state=seed), train, test) for seed in range(n_seeds)]
    return np.mean(runs, axis=0)


def _peer(name, train, test):
    return _run(frame_peers.PEERS[name](train[0]), train, test)


def _folds(name):
    X, y = datasets.frame(name)
    for rows in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
        yield [(X.iloc[part], y[part]) for part in rows]


def unseen(names=UNSEEN):
    """Log loss alone, on sets that guided no default. These give the headline figures."""
    peers = ["CatBoost", "RealMLP", "TabM", "LogisticRegressionCV"]
    ratios = [f"Ours / {peer}" for peer in peers]
    table = Table("Unseen data", "Data", "Training shape", "Log loss", *ratios)
    for name in datasets.available(names):
        X, y = datasets.frame(name)
        n_train = min(int(0.7 * len(y)), MAX_UNSEEN_ROWS)
        parts = train_test_split(X, y, train_size=n_train, stratify=y, random_state=0)
        train, test = parts[::2], parts[1::2]
        loss = _ours(train, test, n_seeds=1)[0]
        shape = f"{n_train:,} x {X.shape[1]}, {len(set(y))} classes"
        table.add(name, shape, loss, *(loss / _peer(peer, train, test)[0] for peer in peers))
    table.summarize(*ratios, lower_wins=True)


def accuracy(names=None):
    ratios = ["Log loss / CatBoost's", "Fit / CatBoost's", "Fit / scikit-learn MLP's"]
    table = Table("Middle-sized data", "Data", "Log loss", "Fit, s", *ratios)

    def add(name):
        train, test = datasets.frame(name, "train"), datasets.frame(name, "test")
        ours, boosted = _ours(train, test, n_seeds=3), _peer("CatBoost", train, test)
        table.add(name, *ours, *ours / boosted, ours[1] / _peer("scikit-learn MLP", train, test)[1])

    for name in datasets.available(names or sorted(set(datasets.MIDDLE) - set(UNUSUAL))):
        add(name)
    table.summarize(*ratios, lower_wins=True)
    for name in () if names else UNUSUAL:
        add(name)


def small(names=datasets.SMALL):
    ratios = ["Log loss / the better peer's", "Fit / CatBoost's"]
    table = Table("Small data", "Data", "Log loss", "Fit, s", "Better peer", *ratios)
    for name in datasets.available(names):
        runs = [
            [_ours(*fold, 1), _peer("CatBoost", *fold), _peer("LogisticRegressionCV", *fold)]
            for fold in _folds(name)
        ]
        ours, boosted, linear = np.mean(runs, axis=0)
        loss, peer = min((boosted[0], "CatBoost"), (linear[0], "LogisticRegressionCV"))
        table.add(name, *ours, peer, ours[0] / loss, ours[1] / boosted[1])
    table.summarize(*ratios, lower_wins=True)


def large(names=(*datasets.LARGE, "hotel_bookings")):
    """Rows that the usual split leaves unused are trained on too."""
    ratios = ["Log loss / CatBoost's", "Fit / CatBoost's"]
    table = Table("Large data", "Data", "Training rows", "Log loss", "Fit, s", *ratios)
    for name in datasets.available(names):
        train, test = datasets.frame(name, "train", "unused"), datasets.frame(name, "test")
        ours = _ours(train, test, n_seeds=1)
        table.add(name, f"{len(train[1]):,}", *ours, *ours / _peer("CatBoost", train, test))
    table.summarize(*ratios, lower_wins=True)


def prediction(names=("adult", "covertype_15k", "hotel_bookings", "phoneme", "spambase")):
    columns = ["One row, ms", "Over CatBoost", "100,000 rows, ms", "Over CatBoost, in bulk"]
    table = Table("predict_proba of a raw frame", "Data", *columns, "Alone against in bulk")
    for name in datasets.available(names):
        X, y = datasets.frame(name, "train")
        ours, peer = MLPClassifier(random_state=0).fit(X, y), frame_peers.catboost(X).fit(X, y)
        many, cells = X.sample(100_000, replace=True, random_state=0), []
        for rows in (many[:1].copy(), many):
            calls = (
                partial(ours.predict_proba, rows),
                partial(peer[-1].predict_proba, peer[0].transform(rows)),
            )
            our_time, peer_time = race(*calls, budget=0.2, most=200)
            cells += [1000 * our_time, peer_time / our_time]
        alone = np.vstack([ours.predict_proba(many[row : row + 1]) for row in range(2000)])
        table.add(name, *cells, f"{np.abs(alone - ours.predict_proba(many)[:2000]).max():.0e}")
    table.summarize(columns[1], columns[3])
