"""Newton's method for all folds of a narrow L2 path at once, so they share Python's overhead.

Each fit is certified by the dual point of `certificate.py`. Fits that are not certified within
MAX_ITERATIONS are left to `Solver`. Folds share no coefficients or curvature, since that would leak
their held-out rows. Arrays are (penalties, folds, ...), which are "sf" in einsum's subscripts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .._data.rows import LocalRows
from .._problem.folds import FoldLosses
from .._problem.objective import Intercept, Objective, Position
from .._problem.penalty import ElasticNet
from .costs import suits_fold_paths
from .line_search import SUFFICIENT_DECREASE
from .model import Model
from .precision import (
    FLOAT32_INFLATION,
    FLOAT32_LOSS,
    add_gaps,
    choose_precision,
    relative_error,
    use_float64,
)
from .solve import LOOSEST_GAP

# The values below are empirical.
MAX_ITERATIONS = 25
MAX_HALVINGS = 12
# Penalties are solved in groups whose logits and Hessians have about this many entries.
GROUP_CELLS = 2**16
# Hessians are renewed after a step whose relative Newton decrement is above this,
RENEWAL_DECREMENT = 1e-2
# or above this share of the previous step's.
RENEWAL_RATE = 0.05
# The line search allows the objective to rise by this share, which covers its rounding.
VALUE_NOISE = 1e-6


class Paths(NamedTuple):
    parameters: np.ndarray  # (penalties, folds, logits, columns + 1), with the intercepts last
    n_iter: np.ndarray  # 0 where the fit is not certified


class _Points(NamedTuple):
    theta: np.ndarray
    position: Position
    loss: np.ndarray
    gradient: np.ndarray


def suits(rows: LocalRows, n_logits: int, penalty: ElasticNet) -> bool:
    is_ridge = penalty.strength > 0 and not penalty.l1_ratio and np.all(penalty.factor)
    is_unbounded = np.all(penalty.low == -np.inf) and np.all(penalty.high == np.inf)
    return bool(is_ridge and is_unbounded and suits_fold_paths(rows, n_logits))


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("sfkj,sfkj->sf", a, b)


class FoldPaths:
    def __init__(
        self,
        rows: LocalRows,
        names: list[str] | None,
        intercept: Intercept,
        penalties: Sequence[ElasticNet],
        goal: float,
    ) -> None:
        """Strengths are on the sum of the losses, since each fold has its own weight."""
        self.rows, self.penalties, self.goal = rows, penalties, min(goal, LOOSEST_GAP)
        moments = choose_precision(rows, names, intercept, penalties, goal)
        self.objective = Objective(rows, moments, intercept)
        self.free = ~self.objective.unused
        self.objective.set_penalty(penalties[0]._replace(strength=1.0))
        self.unit_l2 = self.objective.penalty.l2

    @np.errstate(all="ignore")
    @torch.inference_mode()
    def solve(self, counts: np.ndarray) -> Paths:
        """`counts` (folds, rows) says how often each fold has each row."""
        objective = self.objective
        strengths = np.array([each.strength for each in self.penalties])
        self.losses = losses = FoldLosses(objective, self.rows, counts)
        shape = (len(strengths), len(counts))
        paths = Paths(np.zeros((*shape, *objective.shape)), np.zeros(shape, int))
        if not losses.totals.all():
            return paths  # a fold that lacks a class has no optimum

        theta = np.zeros((1, len(counts), *objective.shape))
        if objective.intercept.is_free:
            theta[0, :, :, -1] = [objective.loss.base_rates(each, 0) for each in losses.totals]
        cells = counts.size * objective.shape[0] + theta.size * theta[0, 0].size
        per_group = max(GROUP_CELLS // cells, 1)
        groups = np.array_split(np.argsort(-strengths), -(-len(strengths) // per_group))
        for index, group in enumerate(groups):
            # The losses and Hessians carry over only between groups of a single penalty.
            is_fresh = index == 0 or len(group) > 1 or len(theta) > 1
            if is_fresh:
                self.points = self._evaluate(theta[[-1] * len(group)])
            self.l2 = (strengths[group, None] / losses.totals.sum(1))[
                ..., None, None
            ] * self.unit_l2
            paths.parameters[group], paths.n_iter[group] = self._minimize(renews=is_fresh)
            if not paths.n_iter[group].all():
                break
            theta = self.points.theta
        for theta in paths.parameters.reshape(-1, *objective.shape):
            theta[:, -1] = objective.coefficients(theta)[1]
        return paths

    def _evaluate(self, theta: np.ndarray) -> _Points:
        position = self.losses.position(theta)
        return _Points(theta, position, *self.losses.evaluate(position))

    def _value(self, points: _Points) -> np.ndarray:
        return points.loss + _dots(points.theta, self.l2 * points.theta) / 2

    def _minimize(self, renews: bool) -> Paths:
        found = Paths(np.zeros(self.points.theta.shape), np.zeros(self.points.loss.shape, int))
        previous = np.inf
        for n_iter in range(1, MAX_ITERATIONS + 1):
            if (renews or n_iter == 1) and not self._invert(renews):
                break
            points, value = self.points, self._value(self.points)
            slope = (points.gradient + self.l2 * points.theta) * self.free
            step = -(self.inverse @ slope.reshape(*value.shape, -1, 1)).reshape(slope.shape)
            decrement = -_dots(step, slope)
            largest = (decrement / value).max()
            if may_be_done := largest <= Model.decrement_share * self.goal:
                is_new = (self._gaps(step, slope, value) <= self.goal) & (found.n_iter == 0)
                found.parameters[is_new], found.n_iter[is_new] = points.theta[is_new], n_iter
                if found.n_iter.all():
                    break
            if not self._search_line(step, value, decrement):
                break
            is_slow = not renews and largest > RENEWAL_RATE * previous
            renews = is_slow or largest > RENEWAL_DECREMENT or may_be_done
            previous = largest
        return found

    def _invert(self, renews: bool) -> bool:
        """Invert the penalised Hessians. Return False if even float64 is too coarse for them."""
        if renews:
            self.hessians_at = self.points.position
            self.hessians = self.losses.hessians(self.hessians_at)
        *batch, n_logits, width = self.points.theta.shape
        matrix = self.hessians * (self.free[:, None, None] & self.free)
        loss_diagonal = np.einsum("sfkjkj->sfkj", matrix).copy()
        np.einsum("sfkjkj->sfkj", matrix)[:] += self.l2 + ~self.free
        if n_logits > 1:
            # The gradient is zero along a class shift, so curvature there only adds stability.
            weights = np.where(self.l2 > 0, loss_diagonal.min(2, keepdims=True), loss_diagonal)
            shares = weights / (weights.sum(2, keepdims=True) + 1e-300)
            np.einsum("sfkjlj->sfklj", matrix)[:] += weights[:, :, :, None] * shares[:, :, None]
        square = matrix.reshape(*batch, n_logits * width, -1)
        lower, failed = torch.linalg.cholesky_ex(torch.from_numpy(square))
        is_sound = not failed.any()
        if is_sound:
            self.inverse = torch.cholesky_inverse(lower).numpy()
            inflation = _dots(
                np.einsum("sfii->sfi", self.inverse).reshape(loss_diagonal.shape), loss_diagonal
            )
            curvature = np.einsum("sfkk->sfk", self.hessians[..., -1, :, -1])
            # The gradient's rounding, and the gap that it can hide, as in `precision.py`.
            error, value = relative_error(self.rows), self._value(self.points)
            self.intercept_error = error * curvature
            self.rounding = error**2 * curvature.mean(2) * inflation / value
            is_sound = self.rounding.max() <= self.goal / 4
            if self.rows.dtype == torch.float32:
                is_sound &= inflation.max() <= FLOAT32_INFLATION and value.min() >= FLOAT32_LOSS
        if is_sound or not use_float64(self.rows):
            return bool(is_sound)
        self.points = self._evaluate(self.points.theta)
        return self._invert(renews=True)

    def _gaps(self, step: np.ndarray, slope: np.ndarray, value: np.ndarray) -> np.ndarray:
        """The relative duality gaps, from the dual points of a Newton `step`."""
        divergence, change = self.losses.dual(self.points.position, self.hessians_at, step)
        remaining = (slope + change) * self.free
        gap = divergence + _dots(remaining, np.where(self.l2 > 0, remaining / self.l2, 0)) / 2
        if self.objective.intercept.is_free:
            gap[(np.abs(remaining[..., -1]) > self.intercept_error).any(2)] = np.inf
        return add_gaps(gap / value, self.rounding)

    def _search_line(self, step: np.ndarray, value: np.ndarray, decrement: np.ndarray) -> bool:
        lengths = np.minimum(1, 2 * value / np.abs(decrement))
        for _ in range(MAX_HALVINGS):
            points = self._evaluate(self.points.theta + lengths[..., None, None] * step)
            allowed = value * (1 + VALUE_NOISE) - SUFFICIENT_DECREASE * lengths * decrement
            if (has_fallen := self._value(points) <= allowed).all():
                self.points = points
                return True
            lengths[~has_fallen] /= 2
        return False
