"""Whole five-fold searches, each at its better n_jobs."""

from functools import partial

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV

from sktorch_tab import BatchedGridSearchCV, LogisticRegression

from . import datasets
from .harness import Table, best_time
from .mlp import textbook
from .plain_skorch import plain_skorch

# Rows x columns, hidden layers, batch size, epochs, and the grid's shape.
GRIDS = [
    ("1000x20", (), 64, 30, (3, 3)),
    ("5000x30", (), 128, 10, (10, 6)),
    ("50000x30", (), 256, 4, (4, 3)),
    ("1000x20", (32,), 64, 30, (3, 3)),
    ("5000x30", (64, 32), 64, 8, (6, 5)),
    ("50000x30", (64,), 256, 4, (3, 3)),
]


def search_time(search, estimator, grid, X, y, n_jobs=(1, 2)):
    for workers in n_jobs:  # start the workers, and import what they need, before the clock does
        small = {name: values[:2] for name, values in grid.items()}
        best_time(partial(search(estimator, small, n_jobs=workers).fit, X[:200], y[:200]), budget=0)
    return min(best_time(partial(search(estimator, grid, n_jobs=n).fit, X, y))[0] for n in n_jobs)


def grids(cases=GRIDS, device="cpu", peer_jobs=(2,)):
    columns = [
        "Batched, s",
        "GridSearchCV, ours, s",
        "GridSearchCV, skorch, s",
        "Over ours",
        "Over skorch",
    ]
    table = Table(
        f"Grids of lr x weight_decay on {device}", "Data", "Layers", "Candidates", *columns
    )
    for name, hidden, batch_size, n_epochs, (n_rates, n_decays) in cases:
        X, y = datasets.dense(name)
        X = X.astype(np.float32)
        rates, decays = (
            np.logspace(-3, -1.5, n_rates).tolist(),
            np.logspace(-5, -2, n_decays).tolist(),
        )
        ours = textbook(hidden, batch_size, n_epochs, device=device, random_state=0)
        if not hidden:
            shared = {"batch_size": batch_size, "max_iter": n_epochs, "device": device}
            ours = LogisticRegression(
                solver="adam", tol=0, lr_schedule="constant", random_state=0, **shared
            )
        skorch = plain_skorch(X.shape[1], hidden, 2, batch_size, n_epochs, device)
        grid = {"lr": rates, "weight_decay": decays}
        batched = search_time(BatchedGridSearchCV, ours, grid, X, y)
        ordinary = search_time(GridSearchCV, ours, grid, X, y)
        skorch_grid = {"lr": rates, "optimizer__weight_decay": decays}
        peer = search_time(GridSearchCV, skorch, skorch_grid, X, y, peer_jobs)
        layers = "-".join(map(str, hidden)) or "logistic"
        table.add(
            name,
            layers,
            n_rates * n_decays,
            batched,
            ordinary,
            peer,
            ordinary / batched,
            peer / batched,
        )
    table.summarize(*columns[-2:])


def path(names=("1000x24", "spambase", "wine_quality", "credit_default", "adult")):
    """scikit-learn gets its faster solver, at its default tolerance, which is looser than ours."""
    columns = [
        "Batched, s",
        "GridSearchCV, ours, s",
        "scikit-learn, s",
        "Over ours",
        "Over scikit-learn",
    ]
    table = Table("20 values of C", "Data", *columns)
    grid = {"C": np.logspace(-4, 3, 20)}
    for name in datasets.available(names):
        X, y = datasets.dense(name)
        batched = search_time(BatchedGridSearchCV, LogisticRegression(), grid, X, y)
        ordinary = search_time(GridSearchCV, LogisticRegression(), grid, X, y)
        peers = [linear_model.LogisticRegression(solver=s) for s in ("lbfgs", "newton-cholesky")]
        peer = min(search_time(GridSearchCV, model, grid, X, y) for model in peers)
        table.add(name, batched, ordinary, peer, ordinary / batched, peer / batched)
    table.summarize(*columns[-2:])
