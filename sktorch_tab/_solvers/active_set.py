"""Active-set methods: Newton steps that pin a parameter where it meets a kink of the penalty."""

import numpy as np
import torch

from .._problem.algebra import dot, times
from .._problem.face import first_kink
from .._problem.objective import Point
from .._problem.penalty import OVERSHOOT
from .cholesky import Factor, half_solve, solve_factored

MAX_ROUNDS = 20
# A round that adds less than this share to the decrease so far is the last.
MIN_GAIN_SHARE = 0.01
# Pinning one by one beats pinning in blocks if at most one in this many parameters meets a kink.
PARAMETERS_PER_KINK = 10
# A new factorisation costs about as much as pinning one in this many parameters, one by one.
PARAMETERS_PER_PIN = 100


def proximal_step(factor: Factor, point: Point, is_careful: bool) -> np.ndarray:
    """Minimise the quadratic model plus the penalty. Each round may free what the last pinned."""
    face, slope = factor.face, factor.face.take(point.slope)
    if face.penalty.is_smooth:
        return -factor.solve(slope)
    penalty = face.local_penalty
    theta, gradient = face.take(point.theta), face.take(point.gradient)
    total, decrease = np.zeros(theta.shape), 0.0
    for _ in range(MAX_ROUNDS):
        step, n_pinned = _pinned_step(factor, slope, penalty.room(theta, slope), is_careful)
        if not (n_pinned or decrease):
            return step
        change = factor.hessian.times(step, face)
        gain = -dot(step, slope + (change + face.l2 * step) / 2)
        if not gain > 0:
            break
        total, decrease = total + step, decrease + gain
        if gain < MIN_GAIN_SHARE * decrease:
            break
        theta, gradient = (theta + step).clip(penalty.low, penalty.high), gradient + change
        slope = penalty.slope(theta, gradient)
        if not slope[face.free & ~penalty.between_kinks(theta)].any():
            break
    return total


def pinned_newton_step(factor: Factor, point: Point) -> np.ndarray:
    """One round of `proximal_step`: a parameter that meets a kink stays pinned there."""
    face, slope = factor.face, factor.face.take(point.slope)
    if face.penalty.is_smooth:
        return -factor.solve(slope)
    return _pinned_step(factor, slope, face.room(point), is_careful=True)[0]


def _pinned_step(
    factor: Factor, slope: np.ndarray, room: tuple[np.ndarray, np.ndarray], is_careful: bool
) -> tuple[np.ndarray, int]:
    """The step with pinning, and the number of kinks that the plain Newton step would cross."""
    down, up = (values[factor.face.free] for values in room)
    gradient = factor.centered(slope)
    whitened = -factor.half_solve(gradient)
    newton = factor.half_solve(whitened, transposed=True)
    n_crossing = int(np.count_nonzero((newton < down) | (newton > up)))
    step = None
    if not is_careful and n_crossing > 1 + len(newton) / PARAMETERS_PER_KINK:
        step = _pin_in_blocks(factor.matrix, gradient, newton, down, up)
    if step is None:
        step = _pin_one_by_one(factor.lower, whitened, newton, down, up) if n_crossing else newton
    return factor.uncentered(step), n_crossing


def _pin_in_blocks(
    matrix: np.ndarray, gradient: np.ndarray, move: np.ndarray, down: np.ndarray, up: np.ndarray
) -> np.ndarray | None:
    """Project the Newton `move`, pin all that it leaves on a kink, and solve for the others again.

    These are the projected searches of Moré and Toraldo (1991). None if a factorisation fails.
    """
    step, slope, is_free = np.zeros(len(move)), gradient, down < up
    while (crossing := np.flatnonzero((move < down - step) | (move > up - step))).size:
        shares = (np.where(move < 0, down, up) - step)[crossing] / move[crossing]
        if shares.min() > 0:
            # The trials end at the 1st, 2nd, 4th... kink, and at the end of the move.
            lengths = np.append(np.sort(shares)[2 ** np.arange(len(shares).bit_length()) - 1], 1)
            trials = (step + lengths[:, None] * (1 + OVERSHOOT) * move).clip(down, up)
            changes = (torch.from_numpy(trials - step) @ torch.from_numpy(matrix)).numpy()
            best = np.vecdot(trials - step, slope + changes / 2).argmin()
            step, slope, shares = trials[best], slope + changes[best], shares - lengths[best]
        pinned = crossing[shares <= 0]
        is_free[pinned], step[pinned] = False, np.where(move < 0, down, up)[pinned]
        free = np.flatnonzero(is_free)
        kept = matrix.take(free, 0).take(free, 1)
        lower, failed = torch.linalg.cholesky_ex(torch.from_numpy(kept.T))
        if failed:
            return None
        if len(pinned) * PARAMETERS_PER_PIN < len(free):
            whitened = -half_solve(lower.numpy(), slope[free])
            newton = half_solve(lower.numpy(), whitened, transposed=True)
            room = (down - step)[free], (up - step)[free]
            step[free] += _pin_one_by_one(lower.numpy(), whitened, newton, *room)
            return step
        move = np.zeros(len(move))
        move[free] = -solve_factored(lower.numpy(), slope[free])
    return step + move


def _pin_one_by_one(
    lower: np.ndarray, whitened: np.ndarray, remaining: np.ndarray, down: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """Follow the Newton step. Pin each parameter that meets a kink, and go on with the others.

    In the coordinates where the Hessian is the identity, pinning takes one direction out of the
    step. So one factorisation serves the whole way, and a singular face loses few digits.
    """
    size = len(remaining)
    taken, removed = np.zeros(size), np.empty((size, size))
    pinned: list[int] = []
    while (kink := first_kink(remaining, down - taken, up - taken))[0] >= 0:
        index, share = kink
        taken = (taken + share * remaining).clip(down, up)
        taken[index] = down[index] if remaining[index] < 0 else up[index]
        normal = half_solve(lower, np.eye(1, size, index)[0])
        earlier = removed[: len(pinned)]
        for _ in range(2):  # Gram-Schmidt twice is orthogonal to working precision
            normal -= times(earlier.T, times(earlier, normal))
        removed[len(pinned)] = normal = normal / np.sqrt(dot(normal, normal))
        whitened = (1 - share) * (whitened - dot(normal, whitened) * normal)
        remaining = half_solve(lower, whitened, transposed=True)
        pinned.append(index)
        remaining[pinned] = 0
    return taken + remaining
