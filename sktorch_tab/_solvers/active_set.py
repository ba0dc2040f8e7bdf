"""Newton steps that bend at the penalty's kinks: an active-set method."""

import numpy as np

from .._problem.face import first_kink
from .._problem.objective import Point, dot, times
from .cholesky import Factor

MAX_ROUNDS = 20
# A round that adds less than this share to the decrease so far is the last.
ENOUGH = 0.01


def proximal_step(factor: Factor, point: Point) -> np.ndarray:
    """Minimise the quadratic model and the penalty, in rounds that may free what was pinned."""
    face, total, decrease = factor.face, np.zeros(factor.face.free.shape), 0.0
    for _ in range(MAX_ROUNDS):
        step = newton_path(factor, point)
        if face.penalty.is_smooth:
            return step
        change = factor.hessian.times(step, face)
        gain = -dot(step, face.take(point.slope) + (change + face.l2 * step) / 2)
        if not gain > 0:
            break
        total, decrease = total + step, decrease + gain
        if gain < ENOUGH * decrease:
            break
        theta = (point.theta + face.expand(step)).clip(face.penalty.low, face.penalty.high)
        point = point.moved(theta, point.gradient + face.expand(change), face.penalty)
    return total


def newton_path(factor: Factor, point: Point) -> np.ndarray:
    """Follow the Newton step. Pin each parameter that meets a kink, and go on with the others.

    In the coordinates where the Hessian is the identity, pinning takes one direction out of the
    step. So one factorisation serves the whole way, and a singular face loses few digits.
    """
    face = factor.face
    if face.penalty.is_smooth:
        return -factor.solve(face.take(point.slope))
    down, up = (values[face.free] for values in face.room(point))
    whitened = -factor.half_solve(factor.centered(face.take(point.slope)))
    remaining = factor.half_solve(whitened, transposed=True)
    taken, removed = np.zeros(face.size), np.empty((face.size, face.size))
    pinned: list[int] = []
    while (kink := first_kink(remaining, down - taken, up - taken))[0] >= 0:
        index, share = kink
        taken = (taken + share * remaining).clip(down, up)
        taken[index] = down[index] if remaining[index] < 0 else up[index]
        normal, earlier = factor.half_solve(np.eye(1, face.size, index)[0]), removed[: len(pinned)]
        for _ in range(2):  # Gram-Schmidt twice is orthogonal to working precision
            normal -= times(earlier.T, times(earlier, normal))
        removed[len(pinned)] = normal = normal / np.sqrt(dot(normal, normal))
        whitened = (1 - share) * (whitened - dot(normal, whitened) * normal)
        remaining = factor.half_solve(whitened, transposed=True)
        pinned.append(index)
        remaining[pinned] = 0
    return factor.uncentered(taken + remaining)
