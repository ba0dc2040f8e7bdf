"""Scorers for the folds of LogisticRegressionCV, which may lack a class."""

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
    """A scorer that knows every class, where its metric would infer them from the fold's y."""
    if scoring in (None, "accuracy"):
        return lambda model, X, y, sample_weight=None: np.average(
            model.predict(X) == y, weights=sample_weight
        )
    if not isinstance(scoring, str) or scoring not in _PROBABILITY_METRICS:
        return metrics.get_scorer(scoring)
    metric, sign = _PROBABILITY_METRICS[scoring], -1 if scoring.startswith("neg_") else 1

    def score(model: Any, X: Any, y: np.ndarray, **metadata: Any) -> float:
        codes, labels = np.searchsorted(classes, y), np.arange(len(classes))
        return sign * metric(codes, model.predict_proba(X), labels=labels, **metadata)

    return score
