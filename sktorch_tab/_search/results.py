"""Scoring fitted candidates, and laying the scores out as `cv_results_`."""

import time
import traceback
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from .._estimators.batch import attempt
from .batched_fit import Fitted
from .folds import with_final_step


@dataclass
class Result:
    """One candidate on one fold. A score is a number, or a dict of them; failures have none."""

    candidate: int
    fold: int
    fit_time: float = 0.0
    score_time: float = 0.0
    scores: dict[str, Any] = field(default_factory=dict)  # by 'test' and 'train'
    fit_error: str | None = None


def failure(candidate: int, fold: int, error: Exception, error_score: Any) -> Result:
    if error_score == "raise":
        raise error
    return Result(candidate, fold, fit_error="".join(traceback.format_exception_only(error)))


def score(fitted: Fitted, scorer: Any, error_score: Any, n_candidates: int) -> Result:
    """Score a fit. `n_candidates` share the time of its fold's preprocessing."""
    fold = fitted.fold
    if isinstance(fitted.model, Exception):
        return failure(fitted.candidate, fold.index, fitted.model, error_score)
    result = Result(fitted.candidate, fold.index, fitted.seconds + fold.seconds / n_candidates)
    model = with_final_step(fold.pipeline, fitted.model)
    for name, subset in fold.scored.items():
        began = time.perf_counter()
        value = attempt(scorer, model, subset.X, subset.y, **subset.metadata)
        result.score_time = result.score_time or time.perf_counter() - began
        if isinstance(value, Mapping):
            result.scores[name] = {key: _number(v, error_score) for key, v in value.items()}
        else:
            result.scores[name] = _number(value, error_score)
    return result


def _number(value: Any, error_score: Any) -> float:
    # A scorer of several metrics reports a failed one as the text of its traceback.
    if not isinstance(value, Exception | str):
        return float(value)
    if error_score == "raise":
        raise value if isinstance(value, Exception) else ValueError(value)
    warnings.warn(f"Scoring failed, so this score is set to {error_score}: {value}", stacklevel=2)
    return error_score


def report_failures(results: list[Result], error_score: Any) -> None:
    errors = Counter(result.fit_error for result in results if result.fit_error)
    details = "".join(f"\n{count} fits failed with {error}" for error, count in errors.items())
    if errors.total() == len(results):
        raise ValueError(f"All the {len(results)} fits failed.{details}")
    if errors:
        warnings.warn(
            f"{errors.total()} fits failed out of a total of {len(results)}. Their scores are set "
            f"to {error_score}; error_score='raise' shows the traceback.{details}",
            FitFailedWarning,
            stacklevel=3,
        )


def metric_names(results: list[Result]) -> list[str] | None:
    """The names of the metrics, or None if there is just one."""
    tested = (result.scores.get("test") for result in results)
    return next((list(scores) for scores in tested if isinstance(scores, dict)), None)


def tabulate(
    results: list[Result], candidates: list[dict[str, Any]], subsets: list[str], error_score: Any
) -> dict[str, Any]:
    """The keys of GridSearchCV's `cv_results_`, in its order."""
    results = sorted(results, key=lambda result: (result.candidate, result.fold))
    table: dict[str, Any] = {}

    def store(key: str, values: list[float], by_split: bool) -> np.ndarray:
        grid = np.array(values, np.float64).reshape(len(candidates), -1)
        if by_split:
            table.update({f"split{index}_{key}": split for index, split in enumerate(grid.T)})
        table[f"mean_{key}"], table[f"std_{key}"] = grid.mean(1), grid.std(1)
        return table[f"mean_{key}"]

    store("fit_time", [result.fit_time for result in results], by_split=False)
    store("score_time", [result.score_time for result in results], by_split=False)
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        table[f"param_{name}"] = _parameter_column(candidates, name)
    table["params"] = candidates
    for metric in metric_names(results) or ["score"]:
        for subset in subsets:
            scores = (result.scores.get(subset, error_score) for result in results)
            values = [s[metric] if isinstance(s, dict) else s for s in scores]
            means = store(f"{subset}_{metric}", values, by_split=True)
            if subset == "test":
                losses = np.where(np.isnan(means), np.inf, -means)
                table[f"rank_test_{metric}"] = rankdata(losses, method="min").astype(np.int32)
    return table


def _parameter_column(candidates: list[dict[str, Any]], name: str) -> np.ma.MaskedArray:
    values = {index: each[name] for index, each in enumerate(candidates) if name in each}
    numeric = all(isinstance(v, int | float | np.number | np.bool_) for v in values.values())
    column = np.ma.masked_all(
        len(candidates), np.array([*values.values()]).dtype if numeric else object
    )
    for index, value in values.items():
        column[index] = value
    return column
