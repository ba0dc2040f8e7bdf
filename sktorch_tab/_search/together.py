"""Fit a group of candidates on some folds: on the member axis, along a path, or one by one."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from sklearn.base import clone

from .._data.device import own_torch_modes, usable_memory
from .._estimators.gradient import Footprint
from .._estimators.logistic import LogisticRegression
from .._estimators.mlp import MLPClassifier
from .._estimators.parameters import check_parameters
from .._training.net import train
from .._training.plan import Fold, Plan
from .folds import FoldData

Method = Literal["members", "path", "single"]
T = TypeVar("T")
# Beyond about the last-level cache, more models at once make each one slower.
CPU_GROUP_BYTES = 2**25


@dataclass
class Fitted:
    candidate: int
    fold: FoldData
    model: Any  # the exception, if the fit failed
    seconds: float


def attempt(function: Callable[..., T], *args: Any, **kwargs: Any) -> T | Exception:
    """A failure belongs to one candidate or fold; `error_score` decides what it means."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def method_for(model: Any) -> Method:
    """How a candidate can share work with others. An invalid one fails in a fit of its own."""
    if type(model) not in (LogisticRegression, MLPClassifier) or model.callbacks:
        return "single"
    if attempt(check_parameters, model, model._rules):
        return "single"
    if isinstance(model, MLPClassifier):
        return "members"
    exact = attempt(model._is_exact)
    penalty = attempt(model._penalty, 1.0)
    if isinstance(exact, Exception) or isinstance(penalty, Exception):
        return "single"
    if not exact:
        return "members"
    # A fit that is cut short, or may have no optimum, depends on where it starts.
    return "path" if any(penalty) and model.max_iter >= 100 and model.tol <= 1e-4 else "single"


def fit_group(method: Method, models: dict[int, Any], folds: list[FoldData]) -> Iterator[Fitted]:
    if method == "members":
        yield from _fit_members(models, folds)
        return
    for fold in folds:
        yield from (_fit_path if method == "path" else _fit_singly)(models, fold)


def _fit_singly(models: dict[int, Any], fold: FoldData) -> Iterator[Fitted]:
    for candidate, model in models.items():
        began = time.perf_counter()
        fitted = attempt(clone(model).fit, fold.fit.X, fold.fit.y, **fold.fit.metadata)
        yield Fitted(candidate, fold, fitted, time.perf_counter() - began)


def _sibling(prepared: Any, model: Any) -> Any:
    """A copy of a model that has seen the data, with another candidate's parameters."""
    twin = prepared._copy(fitted=True)
    vars(twin).update({name: getattr(model, name) for name in model._member_parameters})
    return twin


def _fit_path(models: dict[int, Any], fold: FoldData) -> list[Fitted]:
    def solve(sample_weight: Any = None) -> list[Any]:
        first = next(iter(models.values()))._copy(fitted=False)
        with own_torch_modes():
            rows = first._rows(fold.fit.X, fold.fit.y, sample_weight)
            penalties = [model._penalty(rows.totals.sum()) for model in models.values()]
            solver = first._start_solver(rows, penalties)
            siblings = [_sibling(first, model) for model in models.values()]
            for sibling, solution in zip(siblings, first._solve_path(solver, penalties)):
                sibling._adopt_exact(solution)
        return siblings

    began = time.perf_counter()
    fitted = attempt(solve, **fold.fit.metadata)
    if isinstance(fitted, Exception):
        return list(_fit_singly(models, fold))
    seconds = (time.perf_counter() - began) / len(models)
    return [Fitted(candidate, fold, model, seconds) for candidate, model in zip(models, fitted)]


@dataclass
class _Prepared:
    data: FoldData
    model: Any
    fold: Fold


def _fit_members(models: dict[int, Any], folds: list[FoldData]) -> Iterator[Fitted]:
    template = clone(next(iter(models.values())))
    template._seed()  # one seed for all folds
    template._n_together = len(models) * len(folds)
    alike: dict[tuple[Plan, Any], list[_Prepared]] = defaultdict(list)
    for data in folds:
        model = template._copy(fitted=True)
        with own_torch_modes():
            prepared = attempt(model._prepare, data.fit.X, data.fit.y, **data.fit.metadata)
        if isinstance(prepared, Exception):
            yield from (Fitted(candidate, data, prepared, 0.0) for candidate in models)
            continue
        fold, plan = prepared
        alike[plan, _layout(fold, plan)].append(_Prepared(data, model, fold))

    candidates = list(models)
    for (plan, _), group in alike.items():
        capacity = _capacity(group[0].fold, plan)
        for chosen in split_evenly(candidates, -(-len(candidates) // capacity)):
            for part in split_evenly(group, -(-len(group) // max(capacity // len(chosen), 1))):
                some = {candidate: models[candidate] for candidate in chosen}
                fitted = attempt(_train, some, part, plan)
                if isinstance(fitted, Exception):  # such as too little memory for all at once
                    fitted = [result for each in part for result in _fit_singly(some, each.data)]
                yield from fitted


def _batch_rows(fold: Fold, plan: Plan) -> tuple[int, int]:
    """Rows per batch, and batches per epoch."""
    longest = max(map(len, fold.train.rows))
    size = longest if plan.batch_size == -1 else min(plan.batch_size, longest)
    return size, -(-longest // size)


def _layout(fold: Fold, plan: Plan) -> tuple[Any, ...]:
    """Folds can share a job if their networks have one shape and their epochs as many steps."""
    shapes = tuple(parameter.shape for parameter in fold.network.parameters())
    return shapes, _batch_rows(fold, plan)[1], type(fold.train.X), fold.train.X.shape[1]


def _capacity(fold: Fold, plan: Plan) -> int:
    """How many models of this size to train at once."""
    network = fold.network
    # Neighbouring members share their input, so it is left out.
    cells = network.row_cells - (0 if network.embedding else network.scaler.width)
    size = Footprint(network.n_members, network.n_parameters, cells)
    room = usable_memory(plan.device) / 8 if plan.device.type == "cuda" else CPU_GROUP_BYTES
    return max(1, int(room / size.n_bytes(_batch_rows(fold, plan)[0])))


def _train(models: dict[int, Any], group: list[_Prepared], plan: Plan) -> list[Fitted]:
    began = time.perf_counter()
    grid = [[_sibling(each.model, model) for model in models.values()] for each in group]
    folds = [
        replace(each.fold, settings=[model._setting(each.fold) for model in row])
        for each, row in zip(group, grid)
    ]
    results = []
    with own_torch_modes():
        for each, fold, row, outcomes in zip(group, folds, grid, train(folds, plan)):
            for candidate, model, setting, outcome in zip(models, row, fold.settings, outcomes):
                failure = attempt(model._finish, fold, plan, outcome, setting.lr, each.data.explain)
                results.append((candidate, each.data, failure or model))
    seconds = (time.perf_counter() - began) / len(results)
    return [Fitted(*result, seconds) for result in results]


def split_evenly(items: list[T], n_parts: int) -> list[list[T]]:
    n_parts = min(n_parts, len(items))
    return [
        items[len(items) * i // n_parts : len(items) * (i + 1) // n_parts] for i in range(n_parts)
    ]
