"""Every other call of the classifiers. A ratio above 1 means that ours is faster."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
import torch
from sklearn import linear_model, neural_network
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNet

from sktorch_tab import LogisticRegression

from . import datasets
from .harness import Table, speedup
from .mlp import textbook
from .module import Dense, contenders

SHAPES = ["200x40x2", "200x40x26", "1500x17x3", "20000x40x2", "60000x25x8"]
METHODS = ["predict_proba", "predict", "predict_log_proba", "decision_function"]
CONTAINERS = {
    "array": np.asarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("c"),
    "polars": partial(pl.DataFrame, orient="row"),
    "sparse": lambda X: sp.csr_array(X * (X > 1)),
    "tensor": torch.from_numpy,
}


def _pairs(X, y):
    """Ours and its peer, set to do the same work, and the containers that both take."""
    plain = neural_network.MLPClassifier(max_iter=5)
    module = contenders(Dense, (100,), X.shape[1], y.max() + 1, batch_size=200, n_epochs=5)
    return {
        "Logistic": (LogisticRegression(), linear_model.LogisticRegression(), CONTAINERS),
        "MLP": (textbook((100,), 200, 5), plain, CONTAINERS),
        "Module": (*module, {"array": partial(np.asarray, dtype=np.float32)}),
    }


def _scaled(model):
    return make_pipeline(StandardScaler(), model)


def predict(sizes=(1, 200, 1_000_000)):
    """predict_proba on every container; the other methods, which share its work, on arrays."""
    columns = [f"{n:,} rows" if n > 1 else "1 row" for n in sizes]
    table = Table("Prediction", "Model", "Classes", "Input", "Method", *columns)
    rows = np.random.default_rng(1).normal(size=(max(sizes), 40))

    def add(labels, models, convert, methods):
        models = [model.fit(convert(X), y) for model in models]
        parts = [convert(rows[:size]) for size in sizes]
        for method in methods:
            if hasattr(models[1], method):
                calls = [getattr(model, method) for model in models]
                ratios = [speedup(*(partial(call, part) for call in calls)) for part in parts]
                table.add(*labels, method, *ratios)

    for n_classes in (2, 26):
        X, y = datasets.dense(f"3000x40x{n_classes}")
        for name, (*models, containers) in _pairs(X, y).items():
            for container, convert in containers.items():
                methods = METHODS if container == "array" else METHODS[:1]
                add((name, n_classes, container), models, convert, methods)
            add(
                (name, n_classes, "Pipeline"),
                map(_scaled, models),
                containers["array"],
                METHODS[:1],
            )
    table.summarize(*columns)


def _fit(convert):
    return lambda model, X, y: partial(model.fit, convert(X), y)


def _partial_fit(model, X, y):
    if isinstance(model, linear_model.LogisticRegression):
        model = linear_model.SGDClassifier("log_loss")
    if isinstance(model, NeuralNet):
        model.set_params(max_epochs=1)  # its partial_fit would run them all
    return partial(model.partial_fit, X, y, classes=np.unique(y))


def _longer_fit(model, X, y):
    """As many epochs as see 40,000 rows, where that is over five. 200 is scikit-learn's default."""
    n_epochs = max(5, 40_000 // len(y))
    return partial(model.set_params(max_iter=n_epochs, n_iter_no_change=n_epochs).fit, X, y)


CALLS = {
    "fit in a Pipeline": lambda model, X, y: partial(_scaled(model).fit, X, y),
    "cross-validate, n_jobs=2": lambda model, X, y: partial(
        cross_val_score, model, X, y, cv=4, n_jobs=2
    ),
    "partial_fit": _partial_fit,
    "pickle": lambda model, X, y: partial(pickle.dumps, model.fit(X, y)),
    "load": lambda model, X, y: partial(pickle.loads, pickle.dumps(model.fit(X, y))),
}
MLP_CALLS = {
    "fit, up to 200 epochs": _longer_fit,
    "fit, six labels": lambda model, X, y: partial(model.fit, X, X[:, :6] + X[:, 6:12] > 0),
}


def others(shapes=SHAPES):
    table = Table("Other calls", "Model", "Call", *shapes)
    data = [datasets.dense(shape) for shape in shapes]
    for name, (*_, containers) in _pairs(*data[0]).items():
        calls = {f"fit, {container}": _fit(convert) for container, convert in containers.items()}
        for label, prepare in (calls | (MLP_CALLS if name == "MLP" else {}) | CALLS).items():
            ratios = []
            for X, y in data:
                models, rows = _pairs(X, y)[name][:2], containers["array"](X)
                ratios.append(speedup(*(prepare(model, rows, y) for model in models)))
            table.add(name, label, *ratios)


_STARTUP = """
import gc, resource, time
import numpy as np, sklearn.linear_model, sklearn.model_selection, torch
def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
def resident():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
print(seconds(lambda: __import__("sktorch_tab")))
import sktorch_tab
X = np.random.default_rng(0).normal(size=(500, 10))
fit = lambda: sktorch_tab.{model}.fit(X, X[:, 0] > 0)
print(seconds(fit) - seconds(fit))
for count in (200, 1000):
    before = resident()
    for _ in range(count):
        fit()
print(resident() - before)
"""


def startup():
    table = Table(
        "Start-up", "Model", "Import adds, s", "First fit adds, s", "1,000 more fits add, MB"
    )
    for model in ("LogisticRegression()", "MLPClassifier(max_iter=1)"):
        output = subprocess.check_output(
            [sys.executable, "-c", _STARTUP.format(model=model)], text=True
        )
        table.add(model, *map(float, output.split()))
