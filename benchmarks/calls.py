"""Every other public call, beside scikit-learn's. A ratio above 1 means that ours is faster."""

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

from sktorch_tab import LogisticRegression
from sktorch_tab.inspection import coefficient_table

from . import datasets
from .harness import Table, race
from .mlp import textbook

NAMES = [f"c{index}" for index in range(40)]
METHODS = ["predict_proba", "predict", "predict_log_proba", "decision_function"]
CONTAINERS = {
    "array": np.asarray,
    "pandas": partial(pd.DataFrame, columns=NAMES),
    "polars": partial(pl.DataFrame, schema=NAMES, orient="row"),
    "sparse": lambda X: sp.csr_array(X * (X > 1)),
    "tensor": torch.from_numpy,
}


def _pairs():
    """Ours and scikit-learn's, set to do the same work."""
    return {
        "Logistic": (LogisticRegression(), linear_model.LogisticRegression()),
        "MLP": (textbook((100,), 200, 5), neural_network.MLPClassifier(max_iter=5)),
    }


def _ratio(ours, theirs):
    seconds = race(ours, theirs, rounds=2, budget=0.05, most=200)
    return seconds[1] / seconds[0]


def predict(sizes=(1, 200, 1_000_000)):
    """predict_proba on every container; the other methods, which share its work, on arrays."""
    table = Table(
        "Prediction", "Model", "Classes", "Input", "Method", *(f"{n:,} rows" for n in sizes)
    )
    rows = np.random.default_rng(1).normal(size=(max(sizes), 40))
    for n_classes in (2, 26):
        X, y = datasets.dense(f"3000x40x{n_classes}")
        for container, convert in CONTAINERS.items():
            parts = [convert(rows[:size]) for size in sizes]
            for name, pair in _pairs().items():
                models = [model.fit(convert(X), y) for model in pair]
                for method in METHODS if container == "array" else METHODS[:1]:
                    if not hasattr(models[1], method):
                        continue
                    calls = [getattr(model, method) for model in models]
                    ratios = [_ratio(*(partial(call, part) for call in calls)) for part in parts]
                    table.add(name, n_classes, container, method, *ratios)


def others():
    shapes = ["200x40x2", "200x40x26", "20000x40x2", "20000x40x26"]
    table = Table("Other calls", "Model", "Call", *shapes)
    data = [datasets.dense(shape) for shape in shapes]

    def fit(convert):
        return lambda model, X, y: partial(model.fit, convert(X), y)

    def partial_fit(model, X, y):
        streams = not isinstance(model, linear_model.LogisticRegression)
        model = model if streams else linear_model.SGDClassifier("log_loss")
        return partial(model.partial_fit, X, y, classes=np.unique(y))

    calls = {f"fit, {container}": fit(convert) for container, convert in CONTAINERS.items()} | {
        "fit in a Pipeline": lambda m, X, y: partial(make_pipeline(StandardScaler(), m).fit, X, y),
        "cross-validate, n_jobs=2": lambda m, X, y: partial(
            cross_val_score, m, X, y, cv=4, n_jobs=2
        ),
        "partial_fit": partial_fit,
        "pickle": lambda m, X, y: partial(pickle.dumps, m.fit(X, y)),
        "load": lambda m, X, y: partial(pickle.loads, pickle.dumps(m.fit(X, y))),
    }
    for name in _pairs():
        for label, prepare in calls.items():
            ratios = [_ratio(*(prepare(model, X, y) for model in _pairs()[name])) for X, y in data]
            table.add(name, label, *ratios)

    import statsmodels.api as sm

    X, y = data[2][0][:, :20], data[2][1]
    ratio = _ratio(
        lambda: coefficient_table(LogisticRegression(penalty=None).fit(X, y), X, y),
        lambda: sm.Logit(y, sm.add_constant(X)).fit(disp=0).pvalues,
    )
    table.add("Logistic", "fit and coefficient_table, against statsmodels", "", "", ratio, "")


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
