"""One fold's rows, taken through a pipeline's transformers once for all its candidates."""

import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public and documented, despite its name
from sklearn.utils.metadata_routing import get_routing_for_object


def final_step(estimator: Any) -> Any:
    return estimator.steps[-1][1] if isinstance(estimator, Pipeline) else estimator


def with_final_step(estimator: Any, final: Any) -> Any:
    """`final` in the place of the estimator's last step; the other steps are shared."""
    if not isinstance(estimator, Pipeline):
        return final
    pipeline = copy.copy(estimator)
    pipeline.steps = [*estimator.steps[:-1], (estimator.steps[-1][0], final)]
    return pipeline


@dataclass
class Subset:
    """The training or test rows of a fold, with their metadata."""

    X: Any
    y: Any
    metadata: dict[str, Any]


@dataclass
class FoldData:
    """One fold, ready for the last step to be fitted and scored."""

    index: int
    fit: Subset  # as the last step receives it
    scored: dict[str, Subset]  # 'test', and 'train' if those scores are wanted
    pipeline: Any  # with fitted transformers, if the scored subsets have not been through them
    explain: bool  # whether the scorer may read more of a model than its predictions
    seconds: float  # spent on preprocessing


class _Recorder(BaseEstimator):
    """Stands in for the last step, so that the pipeline itself transforms and routes."""

    def __init__(self, final: Any) -> None:
        self.final = final

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.final)

    def fit(self, X: Any, y: Any = None, **metadata: Any) -> Self:
        self.received_ = Subset(X, y, metadata)
        return self

    def predict(self, X: Any) -> Any:
        return X


@dataclass
class SearchData:
    """The arguments of the search's `fit`."""

    X: Any
    y: Any
    fit_metadata: Mapping[str, Any]
    score_metadata: Mapping[str, Any]
    score_train: bool
    score_whole_pipeline: bool  # a custom scorer may read raw X or any step

    def _take(self, rows: Any, metadata: Mapping[str, Any]) -> Subset:
        n_rows = _length(self.X)
        sliced = {
            name: _safe_indexing(value, rows) if _length(value) == n_rows else value
            for name, value in metadata.items()
        }
        y = None if self.y is None else _safe_indexing(self.y, rows)
        return Subset(_safe_indexing(self.X, rows), y, sliced)

    def prepare(self, estimator: Any, index: int, train: Any, test: Any) -> FoldData:
        began = time.perf_counter()
        fit = self._take(train, self.fit_metadata)
        row_numbers = {"test": test, "train": train} if self.score_train else {"test": test}
        scored = {name: self._take(rows, self.score_metadata) for name, rows in row_numbers.items()}
        pipeline = None
        if isinstance(estimator, Pipeline):
            recorder = _Recorder(final_step(estimator))
            pipeline = with_final_step(clone(estimator), recorder).fit(fit.X, fit.y, **fit.metadata)
            fit = recorder.received_
            if not self.score_whole_pipeline:
                for subset in scored.values():
                    subset.X = pipeline.predict(subset.X)
                pipeline = None
        return FoldData(
            index, fit, scored, pipeline, self.score_whole_pipeline, time.perf_counter() - began
        )


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)
