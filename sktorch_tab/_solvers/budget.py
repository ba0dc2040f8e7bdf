"""Which model of the objective is worth its cost, given how the fit has gone so far."""

import math
from typing import TypeVar

import numpy as np

from .._problem.face import Face, choose_face
from .._problem.hessian import compute_hessian
from .._problem.objective import Objective, Point, dot
from .._problem.sample import sampling_at
from .costs import Costs
from .diagonal_lbfgs import DiagonalLBFGS
from .model import Model, NewtonModel
from .newton_cg import NewtonCG
from .quasi_newton import CHEAP_HESSIAN, QuasiNewton

M = TypeVar("M", bound=Model)
# A Hessian that costs more passes than this has to be earned by slow progress without one.
AFFORDABLE_PASSES = 10
# The most passes of one iteration: of L-BFGS, of conjugate gradients, and of those with a factor.
MAX_LBFGS_PASSES, MAX_CG_PASSES, MAX_REFINING_PASSES = 200, 2000, 50
SETBACKS_TO_SUREST = 3
# Conjugate gradients converge slowly where the penalty is below this share of the curvature.
WEAK_PENALTY = 1e-5
# Decrements, as shares of the objective. Below the first, full steps should succeed. Above the
# second, the loss is far enough from quadratic for them to need adjusting.
NEAR_OPTIMUM, FAR_FROM_OPTIMUM = 1e-2, 1e-3
MAX_DAMPING, MAX_EXTRAPOLATION = 0.3, 0.4


class Budget:
    def __init__(self, objective: Objective, goal: float) -> None:
        self.objective, self.goal = objective, goal
        self.costs = Costs(objective.rows, objective.loss.n_logits)
        self.last: Model | None = None
        self.n_spent = 0  # passes, for want of a factored Hessian
        self.sample_factor = 1.0

    def start(self) -> None:
        """Begin the fit under a new penalty."""
        self.n_setbacks, self.damping, self.step_scale = 0, 0.0, 1.0

    def set_back(self) -> None:
        self.n_setbacks += 1
        self.sample_factor *= 2

    def observe(self, start: Point, end: Point, decrement: float, keeps_model: bool) -> None:
        """Adjust the next step to how this one went."""
        self.damping, self.step_scale = 0.0, 1.0
        move = end.theta - start.theta
        if decrement < NEAR_OPTIMUM * start.value:
            # So close to the optimum, only a sample that has missed important rows overshoots.
            self.sample_factor *= 2 if -dot(move, start.slope) < 0.9 * decrement else 1
        is_far = decrement >= FAR_FROM_OPTIMUM * start.value
        if is_far and not self.costs.is_small and end is not start:
            # Newton's steps overshoot for rare classes, and otherwise fall short by about as much.
            self.damping = min(decrement / start.value / 2, MAX_DAMPING) * (len(move) > 1)
            if not keeps_model and self.objective.penalty.is_smooth:
                shortfall = dot(move, end.slope) / min(dot(move, start.slope), -1e-300)
                self.step_scale += min(max(shortfall, 0), MAX_EXTRAPOLATION)

    def model(self, point: Point) -> Model:
        objective, face = self.objective, self._face(point)
        cost = self._hessian_cost(face)[0]
        is_wide = not (isinstance(self.last, QuasiNewton) or self._is_affordable(cost))
        if is_wide and face.penalty.is_smooth and self._is_new_penalty():
            n_passes = min(2 * cost, MAX_LBFGS_PASSES)
            return self._adopt(DiagonalLBFGS(objective, face, n_passes))
        return self.newton_model(point, face)

    def newton_model(self, point: Point, face: Face | None = None) -> NewtonModel:
        objective, face, last = self.objective, face or self._face(point), self.last
        (cost, share), goal = self._hessian_cost(face), self.goal * point.value
        was_factored = isinstance(last, QuasiNewton) and face.size <= last.face.size
        if not (was_factored or self._is_affordable(cost)):
            exact, n_passes = self._weakly_penalised(face), min(2 * cost, MAX_CG_PASSES)
        elif self.n_setbacks >= SETBACKS_TO_SUREST:
            exact, n_passes = face, MAX_REFINING_PASSES
        else:
            # Along a path only the penalty has changed, so a costly Hessian is still the best.
            reuses = self._is_new_penalty() and cost > CHEAP_HESSIAN
            if reuses and isinstance(last, QuasiNewton) and face.equals(last.face):
                hessian = last.factor.hessian
            else:
                sampling = sampling_at(objective, point, share, self.damping)
                hessian = compute_hessian(objective, face, sampling)
            return self._adopt(QuasiNewton(objective, point, face, hessian, cost, goal))
        is_strict = self.n_setbacks > 0
        return self._adopt(NewtonCG(objective, point, face, exact, n_passes, goal, is_strict))

    def _adopt(self, model: M) -> M:
        self.n_spent, self.last = self._passes_spent(), model
        return model

    def _passes_spent(self) -> int:
        return self.n_spent + (self.last.n_passes if self.last else 0)

    def _is_new_penalty(self) -> bool:
        return self.last is None or self.last.face.penalty is not self.objective.penalty

    def _face(self, point: Point) -> Face:
        if self.last and not self._is_new_penalty() and self.objective.penalty.is_smooth:
            return self.last.face
        return choose_face(self.objective, point)

    def _hessian_cost(self, face: Face) -> tuple[float, float]:
        is_surest = self.n_setbacks >= SETBACKS_TO_SUREST
        return self.costs.of_hessian(face, math.inf if is_surest else self.sample_factor)

    def _is_affordable(self, cost: float) -> bool:
        allowed = AFFORDABLE_PASSES * 2 ** min(self.n_setbacks, 30)
        return cost <= max(allowed, self._passes_spent() / 2)

    def _weakly_penalised(self, face: Face) -> Face:
        """The intercept, and as many of the most weakly penalised columns as are affordable."""
        scale = face.take(self.objective.scale)[:-1]
        strength = (face.l2[:-1] / scale + face.take(face.penalty.l1)[:-1]) / scale
        weak = np.flatnonzero(strength < WEAK_PENALTY)
        weak = weak[np.lexsort((-scale[weak], strength[weak]))]
        while True:
            chosen = np.append(np.sort(weak), len(strength))
            exact = Face(face.columns[chosen], face.free[:, chosen], face.penalty)
            cost = self.costs.of_hessian(exact, math.inf)[0]
            if not len(weak) or cost <= max(3, self._passes_spent() / 20):
                return exact
            weak = weak[: len(weak) // 2]
