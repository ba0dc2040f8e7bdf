"""Signs that a small predicted decrease hides a large one."""

import numpy as np

from .objective import Objective

# The rigorous bound is loose. It counts against an estimate only from this many times the goal.
BOUND_SLACK = 1e3


def _column_bounds(objective: Objective, gradient: np.ndarray) -> np.ndarray:
    """The most that each parameter could gain if only the L2 penalty held it back."""
    return gradient**2 / np.maximum(2 * objective.l2, 1e-280)


def may_miss_a_valley(objective: Objective, gradient: np.ndarray, allowed: float) -> bool:
    """Whether steps without a Hessian may have overlooked nearly collinear columns."""
    bound = (_column_bounds(objective, gradient) * (objective.l2 > 0)).sum()
    return bool(bound > BOUND_SLACK * allowed)


def held_by_outlier(
    objective: Objective, gradient: np.ndarray, step: np.ndarray, allowed: float
) -> bool:
    """Whether one extreme row may be what keeps a step short.

    Such a row supplies all of its column's curvature, and each step moves its logit by about 1
    until that has faded. No standardised value exceeds the root of the number of rows.
    """
    reach = np.abs(step[0]) if len(step) == 1 else np.ptp(step, axis=0)
    moving = reach > 0.3 / objective.rows.n_rows**0.5
    return bool(moving.any() and (_column_bounds(objective, gradient)[:, moving] > allowed).any())
