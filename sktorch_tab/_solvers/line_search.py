"""A backtracking line search."""

from collections.abc import Callable

import numpy as np

from .._problem.algebra import add_scaled, dot
from .._problem.objective import Objective, Point

MAX_TRIALS = 40
SUFFICIENT_DECREASE = 1e-4  # Armijo's constant, at its customary value
# Each trial is at least this share of the last, in case the interpolation fails.
MIN_SHRINK = 1e-3


def search_line(
    objective: Objective, start: Point, step: np.ndarray, length: float, noise: Callable[[], float]
) -> Point | None:
    """Shorten a step until the objective falls (Armijo's rule), up to its rounding `noise`."""
    penalty, slope = objective.penalty, dot(start.slope, step)
    if not slope < 0:
        return None
    # The objective is positive, so do not go far beyond the point where its tangent reaches zero.
    length = min(length, -2 * start.value / slope)
    for _ in range(MAX_TRIALS):
        point = objective.evaluate(penalty.project(add_scaled(start.theta.copy(), step, length)))
        excess = point.value - start.value - length * slope
        violation = excess + (1 - SUFFICIENT_DECREASE) * length * slope
        if violation <= 0 or violation <= noise():
            return point
        # Next try where the tangents at both ends cross. On a parabola that halves the step, and
        # where an outlier's loss suddenly rises, it finds the start of the rise.
        move = point.theta - start.theta
        curvature = dot(point.gradient - start.gradient + penalty.l2 * move, move)
        crossing = 1 - excess / curvature if curvature > excess else 0
        length *= max(crossing, MIN_SHRINK)
    return None
