"""L-BFGS steps that start from a guessed diagonal, for smooth problems too wide for a Hessian."""

import numpy as np

from .._problem.algebra import dot, times
from .._problem.face import Face
from .._problem.objective import Objective, Point
from .lbfgs import Corrections
from .model import Model


class DiagonalLBFGS(Model):
    # L-BFGS overestimates the curvature of unexplored directions, so its decrement is too small.
    decrement_share = 0.03

    def __init__(self, objective: Objective, face: Face, max_passes: float) -> None:
        self.face, self.max_passes, self.corrections = face, max_passes, Corrections()
        rows, moments, is_free = objective.rows, objective.moments, objective.intercept.is_free
        shares = rows.totals / rows.totals.sum()
        self.mean_curvature = np.full((len(face.free), 1), (shares * (1 - shares)).mean() / 2)
        self.center = face.take(np.append(moments.mean, 0) - objective.shift) * is_free
        squares = face.take(np.append(moments.variance + moments.mean**2 * (not is_free), 1))
        self.raw_squares = squares + self.center**2
        curvature, l2 = self.mean_curvature[0] * squares, face.l2
        if rows.n_rows < len(l2) - 1 and l2[:-1].all():
            # The loss's Hessian has at most the rank of X, and only the penalty curves the other
            # directions. So scale the penalty up until it dominates most of the diagonal.
            middle = rows.n_rows // 2 + 1
            l2 = l2 * max(1, 1 / np.partition(l2 / curvature, middle)[middle])
        self.inverse = face.free / (curvature + l2)

    @property
    def column_rms(self) -> np.ndarray:
        return np.sqrt(self.mean_curvature * self.raw_squares)

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        step = (gradient - gradient[:, -1:] * self.center) * self.inverse
        step[:, -1] -= times(step, self.center)
        return step

    def step(self, point: Point) -> np.ndarray:
        self.n_passes += 1
        return -self.corrections.solve(self.face.take(point.slope), self._solve)

    def update(self, old: Point, new: Point) -> bool:
        step, change = self.face.take(new.theta - old.theta), self.face.take(new.slope - old.slope)
        if self.corrections.add(step, change):
            self.inverse *= dot(step, change) / dot(change, self._solve(change))
        return self.n_passes < self.max_passes
