"""The minimum of a quadratic plus an L1 penalty, by an active-set method."""

import numpy as np
import torch

from .cholesky import damped_cholesky
from .objective import dot

MAX_ROUNDS = 30
DAMPING = 1e-12
# A round that adds less than this share to the decrease so far is the last.
ENOUGH = 1e-2


def steepest_slope(gradient: np.ndarray, x: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The smallest subgradient of the penalised function: zero exactly at the optimum."""
    return gradient + np.where(x == 0, -np.clip(gradient, -l1, l1), l1 * np.sign(x))


def solve_lasso(
    hessian: torch.Tensor, gradient: np.ndarray, start: np.ndarray, l1: np.ndarray
) -> np.ndarray:
    """Minimise gradient . s + s . hessian . s / 2 + l1 . |x| over x = start + s."""
    x, decrease = start, 0.0
    for _ in range(MAX_ROUNDS):
        slope = steepest_slope(gradient, x, l1)
        if not len(free := np.flatnonzero((x != 0) | (slope != 0))):
            break
        signs = np.sign(np.where(x == 0, -slope, x)) * (l1 > 0)
        face = hessian.numpy()[free].take(free, axis=1)
        inverse = torch.cholesky_inverse(damped_cholesky(face, DAMPING)[0]).numpy().T
        moved = x.copy()
        moved[free] = _descend_face(
            inverse, -np.einsum("ij,j", inverse, slope[free]), x[free], signs[free]
        )
        change = hessian.mv(torch.from_numpy(moved - x)).numpy()
        gain = -dot(moved - x, slope + change / 2)
        if not gain > 0:
            break
        x, gradient, decrease = moved, gradient + change, decrease + gain
        if gain <= ENOUGH * decrease:
            break
    return x


def _descend_face(
    inverse: np.ndarray, step: np.ndarray, x: np.ndarray, signs: np.ndarray
) -> np.ndarray:
    """Follow the Newton step. Pin each value that reaches zero, and bend the step to suit.

    Pinning is a rank-one change of the inverse, so one factorisation serves the whole way.
    """
    x, signs = x.copy(), signs.copy()
    removed = np.empty_like(inverse)
    pinned: list[int] = []
    while len(crossing := np.flatnonzero((x + step) * signs < 0)):
        reach = -x[crossing] / step[crossing]
        index, fraction = int(crossing[reach.argmin()]), max(reach.min(), 0.0)
        x += fraction * step
        step *= 1 - fraction
        earlier = removed[: len(pinned)]
        column = inverse[index] - np.einsum("i,ij->j", earlier[:, index], earlier)
        pivot = max(column[index], 1e-14 * inverse[index, index])
        step -= column * (step[index] / pivot)
        removed[len(pinned)] = column / np.sqrt(pivot)
        pinned.append(index)
        signs[index] = 0
    x += step
    x[pinned] = 0
    return x
