"""Steps from a factored Hessian: Newton's first, then L-BFGS until a new Hessian would pay."""

import math

import numpy as np

from .._problem.face import Face, choose_face
from .._problem.hessian import Hessian
from .._problem.objective import Objective, Point, dot
from .active_set import proximal_step
from .cholesky import Factor, least_curvature
from .lbfgs import Corrections
from .model import NewtonModel

# A Hessian that costs fewer passes than this is renewed at every step.
CHEAP_HESSIAN = 0.8
MAX_STEPS = 50


class QuasiNewton(NewtonModel):
    factor: Factor

    def __init__(
        self,
        objective: Objective,
        point: Point,
        face: Face,
        hessian: Hessian,
        cost: float,
        goal: float,
    ) -> None:
        """A new Hessian would `cost` so many passes, and steps aim at a gap of `goal`."""
        self.objective, self.face, self.cost = objective, face, cost
        self.factor = Factor(hessian, face, least_curvature(objective, face, point))
        self.magnitude, self.inflation = self.factor.magnitude, self.factor.inflation
        self.sampling, self.mean_curvature = hessian.sampling, hessian.mean_curvature
        # The fewer the rows that a proof may move, the further it must move each.
        self.tightness = 1.4 * self.sampling.share
        self.goal, self.corrections = goal * self.tightness, Corrections()
        self.decrements: list[float] = []

    def step(self, point: Point) -> np.ndarray:
        slope = self.face.take(point.slope)
        step = -self.corrections.solve(slope, self.factor.solve)
        if not self.face.holds(point, step):
            step = self.correction(point)
        self.decrements.append(max(-dot(step, slope), 1e-300))
        return step

    def correction(self, point: Point) -> np.ndarray:
        return proximal_step(self.factor, point)

    def follow(self, old: Point, new: Point) -> bool:
        face = self.face
        if self._is_worth_renewing():
            return False
        if not (face.penalty.is_smooth or face.equals(choose_face(self.objective, new))):
            return False
        step = face.take(new.theta - old.theta)
        change = (face.take(new.gradient - old.gradient) + face.l2 * step) * face.free
        self.corrections.add(step, change)
        return True

    def _is_worth_renewing(self) -> bool:
        """Whether the steps that remain, at the present rate, would cost more than a Hessian."""
        age, last = len(self.decrements), self.decrements[-1]
        if self.cost < CHEAP_HESSIAN or age >= MAX_STEPS:
            return True
        if age < max(2, self.cost / 4):
            return False
        span = age // 2
        rate = math.log(self.decrements[-1 - span] / last) / span
        return math.log(last / self.goal) > rate * (1.2 * self.cost + 2)
