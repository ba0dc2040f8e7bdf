"""contribution_table against shap's KernelExplainer."""

from functools import partial

import numpy as np
from scipy.stats import spearmanr

from sktorch_tab import MLPClassifier
from sktorch_tab.inspection import contribution_table

from . import datasets
from .harness import Table, best_time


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
