"""The MLP on numeric data: tiny fits, the cost of importances, and the textbook network's speed."""

from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from sklearn import neural_network
from sklearn.metrics import log_loss

from sktorch_tab import LogisticRegression, MLPClassifier
from sktorch_tab._estimators import importances as estimator

from . import datasets
from .harness import Table, best_time, on_one_thread, race
from .plain_skorch import plain_skorch

# Rows x columns x classes, hidden layers, batch size, epochs.
NETWORKS = [
    ("1000x20x2", (32,), 32, 40),
    ("5000x20x2", (64, 64, 32, 32), 64, 20),
    ("20000x50x2", (100,), 256, 20),
    ("20000x30x10", (128, 128), 128, 8),
    ("50000x100x2", (256, 256, 256), 256, 4),
    ("50000x200x5", (512, 512), 1024, 4),
]


def textbook(hidden, batch_size, n_epochs, **parameters):
    return MLPClassifier(
        hidden, "relu", solver="adam", lr=0.001, batch_size=batch_size, max_iter=n_epochs,
        n_estimators=1, embedding=None, dropout=0, early_stopping=False, lr_schedule="constant",
        **parameters,
    )  # fmt: skip


def tiny():
    table = Table(
        "Default MLP on 200 rows of linear data", "Columns", "Fit, s", "Log loss / logistic's"
    )
    for n_columns in (3, 10, 30):
        runs = []
        for seed in range(10):
            rng = np.random.default_rng(seed)
            X = rng.normal(size=(5200, n_columns))
            y = X @ rng.normal(size=n_columns) * 2 / n_columns**0.5 + rng.logistic(size=len(X)) > 0
            seconds, mlp = best_time(
                partial(MLPClassifier(random_state=0).fit, X[:200], y[:200]), budget=0
            )
            linear = LogisticRegression().fit(X[:200], y[:200])
            losses = [log_loss(y[200:], model.predict_proba(X[200:])) for model in (mlp, linear)]
            runs.append((seconds, losses[0] / losses[1]))
        table.add(n_columns, *np.mean(runs, axis=0))


def importances(names=("phoneme", "spambase", "adult", "optdigits")):
    table = Table("Time spent on feature_importances_", "Data", "Share of the fit, %")
    for name in datasets.available(names):
        with patch.object(estimator, "column_effects", side_effect=estimator.column_effects) as spy:
            fit = best_time(partial(MLPClassifier().fit, *datasets.frame(name, "train")), budget=0)
        network, *rest = spy.call_args.args
        effects = best_time(
            partial(torch.no_grad()(estimator.column_effects), network.float(), *rest), budget=0
        )
        table.add(name, 100 * effects[0] / fit[0])


def training():
    """The peers get float32 data and their better thread count. Ours runs at its defaults."""
    columns = ["Ours, s", "scikit-learn, s", "skorch, s", "Over scikit-learn", "Over skorch"]
    table = Table("The textbook network", "Data", "Layers", "Batch", *columns)
    for name, hidden, batch_size, n_epochs in NETWORKS:
        X, y = datasets.dense(name)
        X = X.astype(np.float32)
        scikit_learn = neural_network.MLPClassifier(
            hidden, batch_size=batch_size, max_iter=n_epochs, n_iter_no_change=n_epochs
        )
        skorch = plain_skorch(X.shape[1], hidden, y.max() + 1, batch_size, n_epochs)
        fits = [
            partial(m.fit, X, y)
            for m in (textbook(hidden, batch_size, n_epochs), scikit_learn, skorch)
        ]
        ours, *others = race(*fits, *(partial(on_one_thread, fit) for fit in fits[1:]), budget=0)
        peers = np.minimum(others[:2], others[2:]).tolist()
        layers = "-".join(map(str, hidden))
        table.add(name, layers, batch_size, ours, *peers, *(seconds / ours for seconds in peers))
    table.summarize(*columns[-2:])
