"""Fit a group of candidates on some folds: as one job if they can share it, or one by one."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from .._estimators.batch import Batchable, FitInput, Sharing, attempt
from .folds import FoldData


@dataclass
class Fitted:
    candidate: int
    fold: FoldData
    model: Any  # the exception, if the fit failed
    seconds: float


def sharing_of(model: Any) -> Sharing | None:
    sharing = attempt(model._sharing) if isinstance(model, Batchable) else None
    # Invalid parameters fail again in a fit of their own, where `error_score` applies.
    return None if isinstance(sharing, Exception) else sharing


def fit_group(
    is_shared: bool, models: dict[int, Any], folds: Sequence[FoldData]
) -> Iterator[Fitted]:
    # A batched fit takes only FitInput's arguments. Only `fit` can use or reject any others.
    if not (is_shared and set(folds[0].fit.metadata) <= set(FitInput._fields)):
        yield from (_fit_alone(*item, fold) for fold in folds for item in models.items())
        return
    indexes, candidates = list(models), list(models.values())
    data = [FitInput(fold.fit.X, fold.fit.y, **fold.fit.metadata) for fold in folds]
    for fit in candidates[0]._fit_many(candidates, data, folds[0].explain):
        yield Fitted(indexes[fit.candidate], folds[fit.data], fit.model, fit.seconds)


def _fit_alone(candidate: int, model: Any, fold: FoldData) -> Fitted:
    began = time.perf_counter()
    fitted = attempt(clone(model).fit, fold.fit.X, fold.fit.y, **fold.fit.metadata)
    return Fitted(candidate, fold, fitted, time.perf_counter() - began)
