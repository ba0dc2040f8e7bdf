"""How far to go along a step."""

from collections.abc import Callable

import numpy as np

from .._problem.algebra import add_scaled, dot
from .._problem.objective import Objective, Point

MAX_TRIALS = 40
SUFFICIENT_DECREASE = 1e-4


def search_line(
    objective: Objective, start: Point, step: np.ndarray, length: float, noise: Callable[[], float]
) -> Point | None:
    """Shorten a step until the objective falls (Armijo's rule), up to its rounding `noise`."""
    penalty, slope = objective.penalty, dot(start.slope, step)
    if not slope < 0:
        return None
    # The objective is positive, so its tangent has stopped being a guide well before this.
    length = min(length, -2 * start.value / slope)
    for _ in range(MAX_TRIALS):
        point = objective.evaluate(penalty.project(add_scaled(start.theta.copy(), step, length)))
        excess = point.value - start.value - length * slope
        shortfall = excess + (1 - SUFFICIENT_DECREASE) * length * slope
        if shortfall <= 0 or shortfall <= noise():
            return point
        # Try where the tangents at both ends cross. That halves a step past a parabola, and it
        # finds the wall where an outlier's loss begins to rise.
        move = point.theta - start.theta
        bend = dot(point.gradient - start.gradient + penalty.l2 * move, move)
        crossing = 1 - excess / bend if bend > excess else 0
        length *= max(crossing, 1e-3)
    return None
