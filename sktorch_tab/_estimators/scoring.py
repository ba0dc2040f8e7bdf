"""Scorers for the folds of LogisticRegressionCV, which may lack a class."""

import copy
from typing import Any

import numpy as np
from sklearn import metrics

_PROBABILITY_METRICS = {
    "neg_log_loss": metrics.log_loss,
    "neg_brier_score": metrics.brier_score_loss,
    "d2_log_loss_score": metrics.d2_log_loss_score,
    "d2_brier_score": metrics.d2_brier_score,
}


def fold_scorer(scoring: Any, classes: np.ndarray) -> Any:
    """A scorer that knows every class, and that the last one is the positive one."""
    if callable(scoring):
        return scoring

    def score(model: Any, X: Any, y: np.ndarray, **metadata: Any) -> float:
        coded, codes = copy.copy(model), np.searchsorted(classes, y)
        coded.classes_ = np.arange(len(classes))
        if scoring in (None, "accuracy"):
            return np.average(coded.predict(X) == codes, weights=metadata.get("sample_weight"))
        if scoring not in _PROBABILITY_METRICS:
            return metrics.get_scorer(scoring)(coded, X, codes, **metadata)
        metric, sign = _PROBABILITY_METRICS[scoring], -1 if scoring.startswith("neg_") else 1
        return sign * metric(codes, coded.predict_proba(X), labels=coded.classes_, **metadata)

    return score
