"""contribution_table against shap's KernelExplainer."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import spearmanr
from sklearn import linear_model, neural_network

from sktorch_tab import LogisticRegression, MLPClassifier
from sktorch_tab.export import to_onnx
from sktorch_tab.inspection import coefficient_table, contribution_table

from . import datasets
from .harness import Table, best_time, speedup
from .mlp import textbook


def contributions(names=("phoneme", "htru2", "eeg_eye_state", "credit_default", "spambase")):
    """20 rows of the default MLP, against a background of 100. shap is at its defaults."""
    import shap

    columns = (
        "Ours, s",
        "shap, s",
        "Ratio",
        "Rank correlation in a row",
        "Of the columns' mean sizes",
    )
    table = Table("contribution_table", "Data", "Columns", *columns)
    for name in datasets.available(names):
        X, y = datasets.dense(name)
        model = MLPClassifier(random_state=0).fit(X, y)
        rows, background = np.split(np.random.default_rng(0).choice(X, 120, replace=False), [20])
        seconds, ours = best_time(partial(contribution_table, model, rows, background))
        explainer = shap.KernelExplainer(model.decision_function, background)
        # Without l1_reg=False it would keep only ten columns.
        explain = partial(explainer.shap_values, rows, silent=True, l1_reg=False)
        peer, theirs = best_time(explain, budget=0)
        ours = ours.to_numpy()[:, 1:]
        by_row = np.mean([spearmanr(*pair).statistic for pair in zip(ours, theirs)])
        by_column = spearmanr(np.abs(ours).mean(0), np.abs(theirs).mean(0)).statistic
        table.add(name, X.shape[1], seconds, peer, peer / seconds, by_row, by_column)
    table.summarize("Ratio")


def _standard_errors(kind, X, y):
    import statsmodels.api as sm

    groups = np.arange(len(y)) // 10
    ours, theirs = {
        "plain": ({}, {}),
        "sandwich": ({"robust": True}, {"cov_type": "HC0"}),
        "clustered": ({"groups": groups}, {"cov_type": "cluster", "cov_kwds": {"groups": groups}}),
    }[kind]
    return speedup(
        lambda: coefficient_table(LogisticRegression(C=np.inf).fit(X, y), X, y, **ours),
        lambda: sm.Logit(y, sm.add_constant(X)).fit(disp=0, **theirs).pvalues,
    )


def _linear_contributions(X, y):
    import shap

    model = LogisticRegression().fit(X, y)
    coefficients = model.coef_[0], model.intercept_
    return speedup(
        partial(contribution_table, model, X),
        lambda: shap.LinearExplainer(coefficients, (X.mean(0), None)).shap_values(X),
    )


def _export(ours, theirs, X, y):
    import skl2onnx

    best_time(lambda: (ours.fit(X, y), theirs.fit(X, y)), budget=0)
    with TemporaryDirectory() as folder:
        path, row = Path(folder, "model.onnx"), X[:1].astype(np.float32)
        export = partial(to_onnx, ours, path)
        export()  # the first call imports
        return speedup(
            export, lambda: path.write_bytes(skl2onnx.to_onnx(theirs, row).SerializeToString())
        )


def tables(shapes=("400x8", "5000x9", "300000x9")):
    """These shapes have no redundant columns, which would have no standard errors."""
    table = Table("Tables and exports", "Call", "Against", *shapes)
    data = [datasets.dense(shape) for shape in shapes]
    linear = LogisticRegression(), linear_model.LogisticRegression()
    networks = textbook((100,), 200, 1), neural_network.MLPClassifier(max_iter=1)
    ratios = {
        (f"fit and coefficient_table, {kind} errors", "statsmodels"): partial(
            _standard_errors, kind
        )
        for kind in ("plain", "sandwich", "clustered")
    } | {
        ("contribution_table, logistic", "shap's LinearExplainer"): _linear_contributions,
        ("to_onnx, logistic", "skl2onnx"): partial(_export, *linear),
        ("to_onnx, MLP", "skl2onnx"): partial(_export, *networks),
    }
    for labels, ratio in ratios.items():
        table.add(*labels, *(ratio(X, y) for X, y in data))
