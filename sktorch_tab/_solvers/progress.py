"""From the decreases that steps predict: when to stop, and when a new Hessian would pay."""

import math
from itertools import pairwise

# The estimated relative gap to stop at is this times tol²: 1e-7 by default.
GAP_PER_SQUARED_TOL = 10
# Separable classes have no optimum; a loss this small is as good as none.
NEGLIGIBLE_LOSS = 1e-10


class Progress:
    def __init__(self, tol: float) -> None:
        self.gap = max(GAP_PER_SQUARED_TOL * tol**2, 1e-26)
        self.gains: list[float] = []  # relative to the objective
        self.age = 0  # proposals of the current model

    def start_model(self) -> None:
        self.age = 0

    def record(self, gain: float, value: float) -> None:
        self.gains.append(gain / value if value > NEGLIGIBLE_LOSS else 0.0)
        self.age += 1

    def within(self, gap: float) -> bool:
        return self.gains[-1] <= max(gap, self.gap)

    def converged(self, sees_all_directions: bool) -> bool:
        gains = self.gains
        if gains[-1] == 0:
            return sees_all_directions or self.age > 1 or len(gains) == 1
        # Rounding has the last word once a tiny gain stops shrinking.
        if gains[-1] < 1e-16 and len(gains) > 10 and min(gains[-5:]) > min(gains[:-5]):
            return True
        if sees_all_directions:
            # Slow progress shows a model that overrates the curvature, and underrates what is left.
            recent = gains[-2 - self.age // 4 :]
            slowness = max((new / (old or new) for old, new in pairwise(recent)), default=1)
            return gains[-1] * (1 + 20 * min(slowness, 1)) <= 3 * self.gap
        # Convergence is linear, so the last sixth of the steps gain more than all that remain.
        return len(gains) > 2 and sum(gains[-max(2, len(gains) // 6) :]) <= 2 * self.gap

    def worth_renewing(self, cost: float) -> bool:
        """Whether a Hessian that costs so many passes would save more than that."""
        gains, age = self.gains, self.age
        if self.gap < gains[-1] < 1000 * self.gap and age == 1:
            return False  # one more step may well be the last
        if cost < 0.8:
            return True
        if age < max(2, cost / 4):
            return False
        span = max(1, age // 2)
        rate = math.log(max(gains[-1 - span], 1e-300) / gains[-1]) / span
        # Below the goal, steps go on only because the estimate is in doubt.
        to_go = gains[-1] / self.gap if gains[-1] > self.gap else 100
        return math.log(to_go) > rate * (1.2 * cost + 2)
