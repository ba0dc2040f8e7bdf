"""From a linear estimator's parameters to the exact solver, and from its solutions to states."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from .._columns.frames import read_numbers
from .._data.device import CPU, choose_device
from .._data.matrix import Matrix, column_label, comes_from, count_stored
from .._data.memory import require_memory
from .._data.modes import own_torch_modes
from .._data.rows import LocalRows, Rows
from .._data.targets import Targets
from .._problem.loss import loss_of
from .._problem.objective import Intercept
from .._problem.penalty import ElasticNet
from .._solvers.certificate import Solution
from .._solvers.costs import job_size
from .._solvers.solve import Coefficients, Report, Solver
from .batch import Fit, FitInput, attempt
from .columns import with_columns
from .linear import LinearClassifier, LinearState
from .parameters import given

# scikit-learn's tol bounds a gradient, and near the optimum the gap goes with its square.
GAP_PER_SQUARED_TOL = 10


def read_rows(model: LinearClassifier, state: Any, data: FitInput) -> tuple[Any, Rows]:
    if not comes_from(data.X, "dask"):
        state, X, targets = model._read_training(state, data, on_device=True)
        return state, local_rows(X, targets, model.device)
    from .._data.dask_rows import DaskRows

    rows = DaskRows(
        read_numbers, data.X, data.y, data.sample_weight, model.class_weight, model.device
    )
    state = with_columns(model, state, rows.header, rows.n_columns)
    return model._with_classes(state, rows.classes), rows


def local_rows(X: Matrix, targets: Targets, device: Any) -> LocalRows:
    flops, n_bytes = job_size(count_stored(X), X.shape[1], loss_of(targets).n_logits)
    require_memory(n_bytes, CPU, "Use fewer columns or classes.")
    return LocalRows(X, targets, choose_device(device, X, flops, n_bytes))


def goal_of(model: LinearClassifier) -> float:
    return GAP_PER_SQUARED_TOL * model.tol**2


def intercept_of(model: LinearClassifier) -> Intercept:
    scaling = given(model.intercept_scaling, 1) if model.solver == "liblinear" else None
    return Intercept(model.fit_intercept, scaling)


def reporter(model: Any, task: Any, at_begin: dict[str, Any], at_end: dict[str, Any]) -> Report:
    """Show each iteration to the progress bar, and to scikit-learn's callbacks as a subtask."""
    bar = tqdm(desc="Exact solver", unit="iteration") if model.verbose else None

    def fitted_with(coefficients: Callable[[], Coefficients]) -> dict[str, Any]:
        def attributes() -> dict[str, np.ndarray]:
            return dict(zip(("coef_", "intercept_"), coefficients()))

        return {"estimator": model, "reconstruction_attributes": attributes}

    def report(before: Callable[[], Coefficients], after: Callable[[], Coefficients]) -> bool:
        if bar is not None:
            bar.update()
        step = task.subcontext(task_name="iteration")
        step.call_on_fit_task_begin(**fitted_with(before), **at_begin)
        return step.call_on_fit_task_end(**fitted_with(after), **at_end)

    return report


def solver_name(model: LinearClassifier) -> str:
    return "exact" if model.solver == "auto" else model.solver


def solve(
    model: LinearClassifier,
    state: Any,
    rows: Rows,
    penalties: Sequence[ElasticNet],
    start: Coefficients | None = None,
    report: Report | None = None,
    goal: float | None = None,
) -> list[Any]:
    """The fitted state under each penalty, within a relative gap of `goal` or what `tol` says."""
    state, solutions = _solve(model, state, rows, penalties, start, report, goal)
    return [_with_solution(model, state, solution) for solution in solutions]


def _solve(
    model: LinearClassifier,
    state: LinearState,
    rows: Rows,
    penalties: Sequence[ElasticNet],
    start: Coefficients | None = None,
    report: Report | None = None,
    goal: float | None = None,
) -> tuple[LinearState, list[Solution]]:
    goal = goal or goal_of(model)
    solver = Solver(rows, state.names, intercept_of(model), penalties, goal, model.max_iter)
    moments = solver.objective.moments
    state = replace(state.with_moments(moments, rows), device_=str(rows.device))
    keeps_float32 = model._keeps_float32(rows, moments)
    solutions = solver.solve(start, report)
    return state, [each.in_float32() if keeps_float32 else each for each in solutions]


def solve_many(models: Sequence[Any], data: Sequence[FitInput]) -> Iterator[Fit]:
    """`Batchable._fit_many` along one path of penalties for each data set."""

    def solve_path(each: FitInput) -> tuple[LinearState, list[Solution]]:
        with own_torch_modes():
            state, rows = models[0]._read_exact(LinearState(), each)
            penalties = [model._penalty(state, rows.totals.sum()) for model in models]
            return _solve(models[0], state, rows, penalties)

    for index, each in enumerate(data):
        began, path = time.perf_counter(), attempt(solve_path, each)
        seconds = (time.perf_counter() - began) / len(models)
        for candidate, model in enumerate(models):
            result: Any = path
            if not isinstance(path, Exception):
                state, solutions = path
                result = attempt(_with_solution, model, state, solutions[candidate])
            fitted = result if isinstance(result, Exception) else model._with(result)
            yield Fit(candidate, index, fitted, seconds)


def _failure_message(model: LinearClassifier, state: LinearState, solution: Solution) -> str:
    certificate = solution.certificate
    name = "The exact solver" if model.solver == "auto" else model.solver
    columns = ", ".join(
        column_label(state.names, index) for index in certificate.unsettled_columns()
    )
    limit, remedy = "before float64's rounding stopped it", ""
    if solution.n_iter >= model.max_iter:
        limit = f"in max_iter={model.max_iter} iterations"
        remedy = "Increase the number of iterations. "
    return (
        f"{name} failed to converge {limit}: the relative gap to the optimum is only proven to be "
        f"at most {certificate.gap:.1e}. Least settled: {columns or 'the intercept'}. {remedy}"
        "Strengthen the penalty, or check those columns for near copies and for huge codes that "
        "stand for missing values."
    )


def _with_solution(model: LinearClassifier, state: LinearState, solution: Solution) -> LinearState:
    certificate = solution.certificate
    if solution.gave_up:
        warnings.warn(_failure_message(model, state, solution), ConvergenceWarning, stacklevel=2)
    return replace(
        state,
        coef_=np.array(solution.coef, order="C"),
        intercept_=solution.intercept,
        n_iter_=np.array([solution.n_iter], np.int32),
        dual_gap_=float(certificate.gap),
        solver_=solver_name(model),
    )
