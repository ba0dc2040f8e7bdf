"""Group a search's candidates by the work that they share, and spread the groups over workers."""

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

# Transformed folds are held in memory together up to about this many input values.
WAVE_CELLS = 2**25


@dataclass
class Preprocessing:
    """The candidates that have the same steps before their last."""

    estimator: Any
    groups: dict[tuple[Sharing | None, Hashable], dict[int, Any]]  # last steps, by candidate

    @property
    def candidates(self) -> list[int]:
        return [candidate for models in self.groups.values() for candidate in models]


def _key(parameters: dict[str, Any]) -> Hashable:
    def identity(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(identity, value))
        return (type(value), value) if isinstance(value, str | Number | None) else id(value)

    return frozenset((name, identity(value)) for name, value in parameters.items())


def group_candidates(estimator: Any, candidates: list[dict[str, Any]]) -> list[Preprocessing]:
    last = estimator.steps[-1][0] if isinstance(estimator, Pipeline) else None
    settings: dict[Hashable, Preprocessing] = {}
    for index, parameters in enumerate(candidates):
        configured = clone(estimator).set_params(**clone(parameters, safe=False))
        model = final_step(configured)
        sharing = sharing_of(model)
        free = sharing.parameters if sharing else ()
        prefix = "" if last is None else f"{last}__"
        own = {k: v for k, v in parameters.items() if k.startswith(prefix) and k != last}
        earlier = {k: v for k, v in parameters.items() if k not in own}
        shared = {k: v for k, v in own.items() if k.removeprefix(prefix) not in free}
        setting = settings.setdefault(_key(earlier), Preprocessing(configured, defaultdict(dict)))
        setting.groups[sharing, _key(shared) if sharing else None][index] = model
    return list(settings.values())


@dataclass
class Task:
    is_shared: bool
    models: dict[int, Any]
    folds: Sequence[FoldData]
    n_sharing: int

    def results(self, scorer: Any, error_score: Any) -> Iterator[Result]:
        for fitted in fit_group(self.is_shared, self.models, self.folds):
            yield score(fitted, scorer, error_score, self.n_sharing)

    def run(self, scorer: Any, error_score: Any) -> list[Result]:
        return list(self.results(scorer, error_score))


def _tasks(setting: Preprocessing, folds: list[FoldData], n_workers: int) -> Iterator[Task]:
    """Cut each group into about one task per worker, where that loses least."""
    for (sharing, _), models in setting.groups.items():
        if sharing and sharing.spans_folds:
            n_parts = min(n_workers, len(models))
            n_fold_parts = -(-n_workers // n_parts)
        else:
            n_fold_parts = len(folds)
            n_parts = -(-n_workers // len(folds)) if sharing else len(models)
        for chosen in split_evenly(list(models), n_parts):
            for part in split_evenly(folds, n_fold_parts):
                yield Task(
                    bool(sharing), {c: models[c] for c in chosen}, part, len(setting.candidates)
                )


def evaluate(
    search: Any, settings: list[Preprocessing], data: SearchData, splits: list[Any], scorer: Any
) -> Iterator[Result]:
    """Yield the result of every candidate on every fold, in any order."""
    n_workers = effective_n_jobs(search.n_jobs)
    options = {"n_jobs": search.n_jobs, "pre_dispatch": search.pre_dispatch}
    n_cells = getattr(data.X, "nnz", None) or np.prod(getattr(data.X, "shape", len(splits[0][0])))
    wave_size = max(n_workers, WAVE_CELLS // max(int(n_cells), 1))
    pending = [(setting, index) for setting in settings for index in range(len(splits))]
    wave_size = min(wave_size, len(splits) * n_workers)
    for start in range(0, len(pending), wave_size):
        wave = pending[start : start + wave_size]
        # Slicing rows is not worth a trip to a worker.
        prepare = Parallel(**options) if isinstance(search.estimator, Pipeline) else Parallel(1)
        folds = prepare(delayed(attempt)(data.prepare, s.estimator, i, *splits[i]) for s, i in wave)
        ready: dict[int, tuple[Preprocessing, list[FoldData]]] = {}
        for (setting, index), fold in zip(wave, folds):
            if isinstance(fold, Exception):
                yield from (failure(c, index, fold, search.error_score) for c in setting.candidates)
            else:
                ready.setdefault(id(setting), (setting, []))[1].append(fold)
        tasks = [task for group in ready.values() for task in _tasks(*group, n_workers)]
        if n_workers == 1:
            batches = (task.results(scorer, search.error_score) for task in tasks)
        else:
            calls = (delayed(task.run)(scorer, search.error_score) for task in tasks)
            batches = Parallel(**options, verbose=10 * bool(search.verbose))(calls)
        for batch in batches:
            yield from batch
