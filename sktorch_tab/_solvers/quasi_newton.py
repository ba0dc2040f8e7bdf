"""Steps from a factored Hessian: Newton's first, then L-BFGS until a new Hessian would pay."""

import math

import numpy as np

from .._problem.algebra import dot
from .._problem.face import Face, choose_face
from .._problem.hessian import Hessian
from .._problem.objective import Objective, Point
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
        is_careful: bool,
    ) -> None:
        """A new Hessian would `cost` so many passes, and steps aim at a gap of `goal`."""
        self.objective, self.face, self.cost = objective, face, cost
        self.whole_factor = Factor(hessian, face, least_curvature(objective, face, point))
        self.factor = self.whole_factor
        self.sampling, self.mean_curvature = hessian.sampling, hessian.mean_curvature
        # The fewer the rows that a proof may move, the further it must move each.
        self.tightness = self.sampling.share
        self.goal, self.corrections = goal * self.tightness, Corrections()
        self.is_careful = is_careful
        self.decrements: list[float] = []

    @property
    def magnitude(self) -> np.ndarray:
        return self.factor.magnitude

    @property
    def inflation(self) -> float:
        return self.factor.inflation

    def step(self, point: Point) -> np.ndarray:
        slope, step = self.face.take(point.slope), None
        if self.corrections.n_added:
            step = -self.corrections.solve(slope, self.factor.solve)
        if step is None or not self.face.holds(point, step):
            step = self.correction(point)
        self.decrements.append(max(-dot(step, slope), 1e-300))
        return step

    def correction(self, point: Point) -> np.ndarray:
        return proximal_step(self.factor, point, self.is_careful)

    def follow(self, old: Point, new: Point) -> bool:
        if self._is_worth_renewing():
            return False
        face, whole = self.face, self.whole_factor
        if not face.penalty.is_smooth:
            # The Hessian serves every face that lies within its own.
            free = choose_face(self.objective, new).within(whole.face)
            if free is None:
                return False
            if not np.array_equal(free, face.free):
                self.factor, self.corrections = whole.on(free), Corrections()
                self.face = self.factor.face
                return True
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
