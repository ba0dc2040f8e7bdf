"""The default MLP on raw frames, against CatBoost at its defaults."""

from functools import partial

import numpy as np
from catboost import CatBoostClassifier
from sklearn import neural_network
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline

from sktorch_tab import MLPClassifier

from . import datasets
from .harness import Table, best_time, race

# Networks beat trees by so much on these two that they would decide the mean.
UNUSUAL = ("eeg_eye_state", "letter")


def _for_catboost(X):
    """With each date's parts, and a word for missing text."""
    for name, dates in X.select_dtypes("datetime").items():
        parts = {
            part: getattr(dates.dt, part) for part in ("day_of_year", "day", "weekday", "hour")
        }
        X = X.assign(**{name: dates.astype("int64") / 1e9}, **parts)
    return X.fillna(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "missing"))


def _catboost(X):
    text = list(X.select_dtypes(exclude=["number", "bool", "datetime"]))
    return CatBoostClassifier(verbose=0, cat_features=text, allow_writing_files=False)


def _run(model, train, test, prepare=lambda X: X):
    """The test log loss, and the seconds of the fit."""
    seconds = best_time(partial(model.fit, prepare(train[0]), train[1]), budget=0)[0]
    truth = test[1][:, None] == np.asarray(model.classes_)
    proba = (model.predict_proba(prepare(test[0])) * truth).sum(1)
    return np.array([-np.log(np.clip(proba, 1e-7, 1)).mean(), seconds])


def _ours(train, test, n_seeds):
    runs = [_run(MLPClassifier(random_state=seed), train, test) for seed in range(n_seeds)]
    return np.mean(runs, axis=0)


def _boosted(train, test):
    return _run(_catboost(train[0]), train, test, _for_catboost)


def accuracy(names=None):
    ratios = ["Log loss / CatBoost's", "Fit / CatBoost's", "Fit / scikit-learn MLP's"]
    table = Table("Middle-sized data", "Data", "Log loss", "Fit, s", *ratios)

    def add(name):
        train, test = datasets.frame(name, "train"), datasets.frame(name, "test")
        peer = make_pipeline(datasets.preprocessing(), neural_network.MLPClassifier(random_state=0))
        ours = _ours(train, test, n_seeds=3)
        table.add(name, *ours, *ours / _boosted(train, test), ours[1] / _run(peer, train, test)[1])

    for name in names or sorted(set(datasets.names("accuracy")) - set(UNUSUAL)):
        add(name)
    table.summarize(*ratios, lower_wins=True)
    for name in () if names else UNUSUAL:
        add(name)


def small(names=None):
    ratios = ["Log loss / the better peer's", "Fit / CatBoost's"]
    table = Table("Small data", "Data", "Log loss", "Fit, s", "Better peer", *ratios)
    for name in names or datasets.names("small"):
        (X, y), runs = datasets.frame(name), []
        for rows in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
            train, test = ((X.iloc[part], y[part]) for part in rows)
            linear = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
            linear = _run(make_pipeline(datasets.preprocessing(), linear), train, test)
            runs.append([_ours(train, test, n_seeds=1), _boosted(train, test), linear])
        ours, boosted, linear = np.mean(runs, axis=0)
        loss, peer = min((boosted[0], "CatBoost"), (linear[0], "LogisticRegressionCV"))
        table.add(name, *ours, peer, ours[0] / loss, ours[1] / boosted[1])
    table.summarize(*ratios, lower_wins=True)


def large(names=None):
    """Rows that the usual split leaves unused are trained on too."""
    ratios = ["Log loss / CatBoost's", "Fit / CatBoost's"]
    table = Table("Large data", "Data", "Training rows", "Log loss", "Fit, s", *ratios)
    for name in names or [*datasets.names("large"), "hotel_bookings"]:
        train, test = datasets.frame(name, "train", "unused"), datasets.frame(name, "test")
        ours = _ours(train, test, n_seeds=1)
        table.add(name, f"{len(train[1]):,}", *ours, *ours / _boosted(train, test))
    table.summarize(*ratios, lower_wins=True)


def prediction(names=("adult", "covertype_15k", "hotel_bookings", "phoneme", "spambase")):
    columns = ["One row, ms", "Over CatBoost", "100,000 rows, ms", "Over CatBoost, in bulk"]
    table = Table("predict_proba of a raw frame", "Data", *columns, "Alone against in bulk")
    for name in names:
        X, y = datasets.frame(name, "train")
        ours, peer = MLPClassifier(random_state=0).fit(X, y), _catboost(X).fit(_for_catboost(X), y)
        many, cells = X.sample(100_000, replace=True, random_state=0), []
        for rows in (many[:1].copy(), many):
            calls = (
                partial(ours.predict_proba, rows),
                partial(peer.predict_proba, _for_catboost(rows)),
            )
            our_time, peer_time = race(*calls, budget=0.2, most=200)
            cells += [1000 * our_time, peer_time / our_time]
        alone = np.vstack([ours.predict_proba(many[row : row + 1]) for row in range(2000)])
        table.add(name, *cells, f"{np.abs(alone - ours.predict_proba(many)[:2000]).max():.0e}")
    table.summarize(columns[1], columns[3])
