"""Minimise the objective in few passes over the rows."""

import math

import numpy as np
import torch

from .budget import Budget
from .doubt import held_by_outlier, may_miss_a_valley
from .lasso import steepest_slope
from .models import CholeskyModel, DiagonalModel, LassoModel, Model
from .objective import Objective, Point, dot
from .progress import Progress

# A Hessian that costs more passes than this has to be earned by slow progress without one.
AFFORDABLE_PASSES = 10
MIN_WORKING_COLUMNS = 128
MAX_STEPS_PER_ITERATION = 50
MAX_BACKTRACKS = 30
MIN_RADIUS = 0.5
# Smaller problems take plain Newton steps in their own dtype: shortcuts would save them nothing.
LARGE_CELLS = 2**14
# Float32 cannot resolve the losses of rows that are this well classified.
MIN_FLOAT32_LOSS = 1e-3
MIN_FLOAT32_GAIN = 1e-10


class Solver:
    """An iteration is one model of the curvature, and the steps that use it.

    After `set_penalty` the solver goes on from its last pass, which makes a path cheap.
    """

    def __init__(self, objective: Objective, theta: np.ndarray, tol: float, precise: bool) -> None:
        self.objective, self.theta, self.tol = objective, theta, tol
        self.budget = Budget(objective)
        self.point: Point | None = None
        self.hessian: np.ndarray | None = None
        self.dense = self._hessian_cost() <= AFFORDABLE_PASSES
        self.stretch = 1.0
        self.large = objective.rows.n_stored >= LARGE_CELLS
        # The longest move of any parameter. Newton's first steps overshoot for rare classes.
        self.radius = 1.5 if objective.n_logits > 1 and self.large else math.inf
        if precise:
            self._use_float64()
        elif not self.large:
            self.budget.dtype = objective.rows.dtype

    def set_penalty(self, l2: float, l1: float) -> None:
        self.objective.set_penalty(l2, l1)
        self.progress = Progress(self.tol)
        self.diagonal: DiagonalModel | None = None
        self.stuck, self.pure_l2, self.n_doubts = False, l2 > 0 and not l1, 0
        # Only the penalty has changed, so an expensive Hessian is still the best that there is.
        self.reuse_hessian = self.hessian is not None and not l1

    def _use_float64(self) -> None:
        self.budget.dtype, rows = torch.float64, self.objective.rows
        if rows.dtype != torch.float64:
            rows.refine(rows.shift)
            self.point = None

    def _hessian_cost(self) -> float:
        return self.budget.hessian_cost(self.objective.rows.n_columns)

    def iterate(self) -> bool:
        """Take one iteration, and return whether `theta` is now the optimum."""
        objective, smooth = self.objective, self.objective.l1 is None
        point, model, cost = self._smooth_model() if smooth else self._l1_model()
        self.theta = point.theta
        value, gradient = objective.value(point), objective.smooth_gradient(point)
        if value > 2 * math.log(len(objective.rows.totals)) and not self.progress.gains:
            # A warm start that is far worse than guessing is no help.
            self.theta, self.point, self.diagonal = objective.base_rates(), None, None
            self.progress.record(value, value)
            return self.iterate()
        if model is not self.diagonal:
            self.progress.start_model()
        for _ in range(MAX_STEPS_PER_ITERATION):
            step, slope = model.propose(point.theta, gradient)
            self.progress.record(abs(slope) / 2, value)
            if self.progress.converged(model.sees_all_directions):
                if self._accept(model, gradient, step, value, cost):
                    return True
                if self.point is None or (
                    self.dense and model is self.diagonal and cost < math.inf
                ):
                    break
            outgrown = not model.sees_all_directions and model is not self.diagonal
            renew = outgrown or self.progress.worth_renewing(cost)
            self.dense |= renew and model is self.diagonal
            found = self._search(
                model, point, value, step, slope, cost if renew and smooth else math.inf
            )
            if found is None:
                return self._recover()
            step, (point, value) = found[0].theta - point.theta, found
            self.point, self.theta = point, point.theta
            previous, gradient = gradient, objective.smooth_gradient(point)
            self.stretch = 1.0
            if renew and smooth and self.large and not self.progress.within(1e-5):
                # Far out the loss flattens, so Newton steps fall short, each by about as much.
                self.stretch += min(max(dot(gradient, step) / dot(previous, step), 0), 0.4)
            if renew:
                break
            model.learn(step, gradient - previous)
        if value < MIN_FLOAT32_LOSS or abs(slope) < MIN_FLOAT32_GAIN * value:
            self._use_float64()
        return False

    def _accept(
        self, model: Model, gradient: np.ndarray, step: np.ndarray, value: float, cost: float
    ) -> bool:
        """Take the last step if the estimated gap can be trusted, or else prepare to go on."""
        objective = self.objective
        if model is self.diagonal and not self.pure_l2 and cost < math.inf:
            self.dense = True  # nothing bounds the gap, so a Hessian must confirm the optimum
            return False
        if self._in_doubt(model, gradient, step, value):
            self.radius, self.n_doubts = math.inf, self.n_doubts + 1
            if self.n_doubts % 6 == 0 and model is not self.diagonal and objective.free_intercept:
                self._recenter()
            return False
        # The last step is too small to need checking, unless it is along a flat valley.
        if model.sees_all_directions and np.abs(step).max() < 0.1:
            self.theta = model.move(self.theta, step)
        return True

    def _in_doubt(self, model: Model, gradient: np.ndarray, step: np.ndarray, value: float) -> bool:
        objective, allowed = self.objective, self.progress.gap * value
        # Each doubt ends at the relative gain below which rounding keeps steps from settling it.
        gain = self.progress.gains[-1]
        if model is self.diagonal and objective.l1 is None:
            return gain > 1e-13 and may_miss_a_valley(objective, gradient, allowed)
        return gain > 1e-15 and held_by_outlier(objective, gradient, step, 10 * allowed)

    def _recenter(self) -> None:
        """An outlier drags its column's mean so far that the column mimics the intercept."""
        self._use_float64()
        self.theta = self.objective.recenter(self.theta)
        self.budget.scaling = self.objective.scaling()
        self.point = self.hessian = None
        self.reuse_hessian = False

    def _smooth_model(self) -> tuple[Point, Model, float]:
        """The current point, a model there, and the cost of a better one in passes."""
        objective, cost = self.objective, self._hessian_cost()
        if not self.dense:
            self.point = self.point or objective.evaluate(self.theta)
            self.diagonal = self.diagonal or DiagonalModel(objective)
            return self.point, self.diagonal, cost
        if not self.point or (self.point.hessian is None and not self.reuse_hessian):
            self.point = objective.evaluate(self.theta, self.budget.request())
        self.hessian = self.hessian if self.point.hessian is None else self.point.hessian
        self.reuse_hessian = False
        assert self.hessian is not None
        model = CholeskyModel(objective, self.hessian, self.budget.dtype)
        # Nearly collinear columns need float64: first in the Hessian, and if worse, in the passes.
        if self.budget.dtype == torch.float32:
            if model.smallest_eigenvalue() < 2 * model.damping:
                self.budget.dtype, self.point = torch.float64, None
        elif objective.rows.dtype == torch.float32 and model.smallest_eigenvalue() < 1e-7:
            self._use_float64()
        return (self.point, model, cost) if self.point else self._smooth_model()

    def _l1_model(self) -> tuple[Point, Model, float]:
        """Like `_smooth_model`, on the columns in use and those that most want to be."""
        objective, columns = self.objective, np.arange(self.objective.rows.n_columns)
        assert objective.l1 is not None
        if len(columns) * objective.n_logits > MIN_WORKING_COLUMNS:
            self.point = point = self.point or objective.evaluate(self.theta)
            slope = steepest_slope(objective.smooth_gradient(point), point.theta, objective.l1)
            used = point.theta[:, :-1].any(0)
            urge = np.where(used, np.inf, np.abs(slope[:, :-1]).max(0))
            size = max(2 * used.sum(), MIN_WORKING_COLUMNS)
            columns = np.sort(np.argsort(-urge)[: min(size, np.count_nonzero(urge) + 8)])
        cost = self.budget.hessian_cost(len(columns))
        if cost == math.inf or not (self.dense or cost <= 3 * AFFORDABLE_PASSES):
            self.diagonal = self.diagonal or DiagonalModel(objective)
            return self.point or objective.evaluate(self.theta), self.diagonal, cost
        self.point = objective.evaluate(self.theta, self.budget.request(columns))
        hessian, self.point.hessian = self.point.hessian, None
        assert hessian is not None
        return self.point, LassoModel(objective, hessian, columns), min(cost + 1, 3)

    def _search(
        self, model: Model, start: Point, value: float, step: np.ndarray, slope: float, cost: float
    ) -> tuple[Point, float] | None:
        """Shorten the step until the objective falls, as far as rounding lets that be seen."""
        noise = 8 * torch.finfo(self.objective.rows.dtype).eps * max(value, MIN_FLOAT32_LOSS * 10)
        size = np.abs(step).max()
        length = 1.0 if model is self.diagonal else min(self.stretch, self.radius / size)
        for attempt in range(MAX_BACKTRACKS if slope < 0 else 0):
            # The next Hessian rides on this pass, unless its `cost` is too much to risk.
            request = self.budget.request() if cost < (1 if attempt else 4) else None
            point = self.objective.evaluate(model.move(start.theta, length * step), request)
            reached = self.objective.value(point)
            if reached <= value + 1e-4 * length * slope + noise:
                if attempt and model is not self.diagonal and self.large:
                    self.radius = max(length * size, MIN_RADIUS)
                elif length < 1:
                    self.radius *= 1.5
                return point, reached
            if attempt == 0 and model is not self.diagonal and -slope < 1e-3 * value:
                # So close to the optimum, only a sample that missed important rows overshoots.
                self.budget.sample_factor *= 1.5
            parabola_minimum = -slope * length / (2 * (reached - value - length * slope))
            length *= min(parabola_minimum, 0.5) if parabola_minimum > 0.1 else 0.1
        return None

    def _recover(self) -> bool:
        """After a failed step, drop every shortcut. A second failure is the limit of float64."""
        if self.stuck:
            return self.progress.within(1e-12)
        self._use_float64()
        self.stuck, self.point, self.diagonal = True, None, None
        self.budget.sample_factor *= 4
        return False
