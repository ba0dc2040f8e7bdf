"""Group a search's candidates by the work that they share, and spread the groups over workers."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from .._estimators.batch import Sharing, attempt
from .._training.groups import split_evenly
from .batched_fit import fit_group, sharing_of
from .folds import FoldData, SearchData, final_step
from .results import Result, failure, score

# Folds are prepared and fitted in waves of about this many input values, to bound the memory.
WAVE_CELLS = 2**25
# At this level joblib reports its progress often, but not for every task.
JOBLIB_VERBOSITY = 10


@dataclass
class Preprocessing:
    """The candidates that have the same steps before their last."""

    estimator: Any
    groups: dict[tuple[Sharing | None, Hashable], dict[int, Any]]  # last steps, by candidate

    @property
    def candidates(self) -> list[int]:
        return [candidate for models in self.groups.values() for candidate in models]


def _key(parameters: dict[str, Any]) -> Hashable:
    """Plain values are equal by type and value, and any other object only to itself."""

    def identity(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(identity, value))
        return (type(value), value) if isinstance(value, str | Number | None) else id(value)

    return frozenset((name, identity(value)) for name, value in parameters.items())


def group_candidates(estimator: Any, candidates: list[dict[str, Any]]) -> list[Preprocessing]:
    last = estimator.steps[-1][0] if isinstance(estimator, Pipeline) else None
    preprocessings: dict[Hashable, Preprocessing] = {}
    for index, parameters in enumerate(candidates):
        configured = clone(estimator).set_params(**clone(parameters, safe=False))
        model = final_step(configured)
        sharing = sharing_of(model)
        may_differ = sharing.parameters if sharing else ()
        prefix = "" if last is None else f"{last}__"
        own = {k: v for k, v in parameters.items() if k.startswith(prefix) and k != last}
        earlier = {k: v for k, v in parameters.items() if k not in own}
        shared = {k: v for k, v in own.items() if k.removeprefix(prefix) not in may_differ}
        preprocessing = preprocessings.setdefault(
            _key(earlier), Preprocessing(configured, defaultdict(dict))
        )
        preprocessing.groups[sharing, _key(shared) if sharing else None][index] = model
    return list(preprocessings.values())


@dataclass
class Task:
    """One worker's candidates and folds."""

    is_shared: bool
    models: dict[int, Any]
    folds: Sequence[FoldData]
    n_candidates: int  # of all tasks that use these folds

    def results(self, scorer: Any, error_score: Any) -> Iterator[Result]:
        for fitted in fit_group(self.is_shared, self.models, self.folds):
            yield score(fitted, scorer, error_score, self.n_candidates)

    def run(self, scorer: Any, error_score: Any) -> list[Result]:
        return list(self.results(scorer, error_score))


def _tasks(preprocessing: Preprocessing, folds: list[FoldData], n_workers: int) -> Iterator[Task]:
    """Cut each group into about one task per worker, keeping together what shares the most work."""
    for (sharing, _), models in preprocessing.groups.items():
        if sharing and sharing.spans_folds:
            n_parts = min(n_workers, len(models))
            n_fold_parts = math.ceil(n_workers / n_parts)
        else:
            n_fold_parts = len(folds)
            n_parts = math.ceil(n_workers / len(folds)) if sharing else len(models)
        for chosen in split_evenly(list(models), n_parts):
            for part in split_evenly(folds, n_fold_parts):
                yield Task(
                    bool(sharing),
                    {c: models[c] for c in chosen},
                    part,
                    len(preprocessing.candidates),
                )


def evaluate(
    search: Any,
    preprocessings: list[Preprocessing],
    data: SearchData,
    splits: list[Any],
    scorer: Any,
) -> Iterator[Result]:
    """Yield the result of every candidate on every fold, in any order."""
    n_workers = effective_n_jobs(search.n_jobs)
    options = {"n_jobs": search.n_jobs, "pre_dispatch": search.pre_dispatch}
    n_cells = getattr(data.X, "nnz", None) or np.prod(getattr(data.X, "shape", len(splits[0][0])))
    n_affordable = WAVE_CELLS // max(int(n_cells), 1)
    wave_size = min(max(n_affordable, n_workers), len(splits) * n_workers)
    pending = [
        (preprocessing, index) for preprocessing in preprocessings for index in range(len(splits))
    ]
    for start in range(0, len(pending), wave_size):
        wave = pending[start : start + wave_size]
        # Slicing rows is not worth a trip to a worker.
        prepare = Parallel(**options) if isinstance(search.estimator, Pipeline) else Parallel(1)
        folds = prepare(delayed(attempt)(data.prepare, s.estimator, i, *splits[i]) for s, i in wave)
        ready: dict[int, tuple[Preprocessing, list[FoldData]]] = {}
        for (preprocessing, index), fold in zip(wave, folds):
            if isinstance(fold, Exception):
                yield from (
                    failure(c, index, fold, search.error_score) for c in preprocessing.candidates
                )
            else:
                ready.setdefault(id(preprocessing), (preprocessing, []))[1].append(fold)
        tasks = [task for group in ready.values() for task in _tasks(*group, n_workers)]
        if n_workers == 1:
            batches = (task.results(scorer, search.error_score) for task in tasks)
        else:
            calls = (delayed(task.run)(scorer, search.error_score) for task in tasks)
            batches = Parallel(**options, verbose=JOBLIB_VERBOSITY * bool(search.verbose))(calls)
        for batch in batches:
            yield from batch
