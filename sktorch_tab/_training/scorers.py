"""Training runs on class codes. These let scoring callbacks score the user's own labels."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from skorch.callbacks import BatchScoring, EpochScoring


class _Labelled(ClassifierMixin, BaseEstimator):
    """The net as a classifier that predicts labels."""

    def __init__(self, net: Any, classes: np.ndarray) -> None:
        self.net, self.classes = net, classes

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[self.net.predict(X)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.net.predict_proba(X)


def _score(scorer: Any, classes: np.ndarray, net: Any, X: Any, codes: np.ndarray) -> float:
    return scorer(_Labelled(net, classes), X, classes[codes])


def score_by_labels(callbacks: list[Any], classes: np.ndarray) -> None:
    """Wrap the scikit-learn scorers of initialized callbacks. A plain function gets the net."""
    if classes.tolist() == list(range(len(classes))):
        return
    for callback in callbacks:
        if not isinstance(callback, EpochScoring | BatchScoring):
            continue
        scoring = callback.scoring_
        if _needs_labels(classes) if isinstance(scoring, str) else _is_scorer(scoring):
            callback.scoring_ = partial(_score, get_scorer(scoring), classes)


def _needs_labels(classes: np.ndarray) -> bool:
    """Whether a scorer that is given by name must see the labels, and not their codes.

    It takes the label 1 for the positive class; without that label, the codes make it take the
    second class. More than two numbers may be grades, whose distances a scorer can measure.
    """
    return 1 in classes.tolist() or (len(classes) > 2 and classes.dtype.kind in "iuf")


def _is_scorer(scoring: Any) -> bool:
    """Whether it comes from `make_scorer` or `get_scorer`, whose class is private."""
    return isinstance(scoring, type(get_scorer("accuracy")))
