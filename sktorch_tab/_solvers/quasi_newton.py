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
MAX_STEPS = 50  # from one Hessian
# A new Hessian is priced at this multiple of its cost, plus the steps it needs. Both are empirical.
RENEWAL_MARKUP = 1.2
STEPS_AFTER_RENEWAL = 2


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
        """`cost` is that of a new Hessian, in passes. `goal` is the absolute gap to reach."""
        self.objective, self.face, self.cost = objective, face, cost
        self.whole_factor = Factor(hessian, face, least_curvature(objective, face, point))
        self.factor = self.whole_factor
        self.sampling, self.mean_curvature = hessian.sampling, hessian.mean_curvature
        # A certificate moves only the sampled rows, so a smaller sample must move each one further.
        self.decrement_share = self.sampling.share
        self.goal = goal * self.decrement_share
        self.corrections = Corrections()
        self.is_careful = is_careful
        self.decrements: list[float] = []

    @property
    def column_rms(self) -> np.ndarray:
        return self.factor.column_rms

    @property
    def inflation(self) -> float:
        return self.factor.inflation

    def step(self, point: Point) -> np.ndarray:
        slope, step = self.face.take(point.slope), None
        if self.corrections.n_added:
            step = -self.corrections.solve(slope, self.factor.solve)
        if step is None or not self.face.contains(point, step):
            step = self.newton_step(point)
        self.decrements.append(max(-dot(step, slope), 1e-300))
        return step

    def newton_step(self, point: Point) -> np.ndarray:
        return proximal_step(self.factor, point, self.is_careful)

    def update(self, old: Point, new: Point) -> bool:
        if self._is_worth_renewing():
            return False
        face, whole = self.face, self.whole_factor
        if not face.penalty.is_smooth:
            # The Hessian can be reused for any face that lies within its own.
            free = choose_face(self.objective, new).within(whole.face)
            if free is None:
                return False
            if not np.array_equal(free, face.free):
                self.factor, self.corrections = whole.restricted_to(free), Corrections()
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
        return math.log(last / self.goal) > rate * (
            RENEWAL_MARKUP * self.cost + STEPS_AFTER_RENEWAL
        )
