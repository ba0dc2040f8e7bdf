"""Scorers for the folds of LogisticRegressionCV, which may lack a class."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn import metrics
from torch import Tensor

from .._data.blocks import Block
from .._data.device import device_of, to_tensor
from .._data.matrix import Matrix
from .._data.rows import LocalRows
from .._data.targets import Targets
from .._problem.loss import Loss, loss_of
from .parameters import given

LOGITS_AT_ONCE = 16
_PROBABILITY_METRICS = {
    "neg_log_loss": metrics.log_loss,
    "neg_brier_score": metrics.brier_score_loss,
    "d2_log_loss_score": metrics.d2_log_loss_score,
    "d2_brier_score": metrics.d2_brier_score,
}


def score_path(
    model: Any, state: Any, X: Matrix, targets: Targets, metadata: dict[str, Any], path: np.ndarray
) -> Sequence[float]:
    """The score of each of a path's parameters (logits, columns + 1) on held-out rows."""
    scoring = given(model.scoring, None) or "accuracy"
    if scoring == "accuracy":
        rows = LocalRows(X, replace(targets, weights=metadata.get("sample_weight")), device_of(X))
        rows.set_precision(torch.float64, None)
        return rows.mean(_correct, loss_of(targets), torch.from_numpy(path))[0].tolist()
    scorer, labels = _scorer(scoring, targets.classes), targets.classes[targets.codes]
    state = replace(state, feature_names_in_=None, _column_labels_=None)
    states = (
        replace(state, coef_=each[:, :-1].copy(), intercept_=each[:, -1].copy()) for each in path
    )
    return [scorer(model._with(each), X, labels, **metadata) for each in states]


def _correct(block: Block, loss: Loss, path: Tensor) -> list[Tensor]:
    """How many rows each of the parameters gets right. A few at a time keep the logits small."""
    counts, codes = [], block.codes.cpu().numpy()
    for some in path.split(max(LOGITS_AT_ONCE // loss.n_logits, 1)):
        logits = block.logits(some.transpose(0, 1).flatten(0, 1)).reshape(loss.n_logits, -1)
        is_right = loss.predict_codes(logits.cpu().numpy().T).reshape(len(some), -1) == codes
        counts.append(block.weighted(to_tensor(is_right, block.device).double()).sum(1))
    return [torch.cat(counts)]


def _scorer(scoring: Any, classes: np.ndarray) -> Any:
    """A scorer that knows every class, and that the last one is the positive one."""
    if callable(scoring):
        return scoring

    def score(model: Any, X: Any, y: np.ndarray, **metadata: Any) -> float:
        coded, codes = copy.copy(model), np.searchsorted(classes, y)
        coded.classes_ = np.arange(len(classes))
        if scoring not in _PROBABILITY_METRICS:
            return metrics.get_scorer(scoring)(coded, X, codes, **metadata)
        metric, sign = _PROBABILITY_METRICS[scoring], -1 if scoring.startswith("neg_") else 1
        return sign * metric(codes, coded.predict_proba(X), labels=coded.classes_, **metadata)

    return score
