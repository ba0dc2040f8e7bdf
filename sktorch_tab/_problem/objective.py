"""The mean loss of some rows as a function of the parameters, one pass at a time."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._data.blocks import Block
from .._data.moments import Moments
from .._data.rows import Rows
from .algebra import converted, dot
from .loss import Loss, log_loss
from .penalty import ElasticNet, Penalty

# Smaller probabilities count as zero, which keeps slow denormal floats out of the products.
PROBABILITY_FLOOR = {torch.float32: 1e-13, torch.float64: 1e-80}
# A start is dropped if its objective is above this multiple of the loss of guessing.
RESTART_MARGIN = 1.01
new_key = itertools.count().__next__


class Intercept(NamedTuple):
    is_fitted: bool
    scaling: float | None = None  # as in liblinear: the value of a column that is penalised too

    @property
    def is_free(self) -> bool:
        return self.is_fitted and self.scaling is None


class Position(NamedTuple):
    """What a block needs to compute its residuals, which it caches under `key`."""

    loss: Loss
    theta: Tensor
    floor: float
    key: int


def block_target(block: Block, loss: Loss) -> Tensor:
    return block.cached("target", None, lambda: loss.target(block.codes, block.dtype))


def _evaluate(block: Block, at: Position) -> tuple[Tensor, ...]:
    logits = block.logits(at.theta).contiguous()
    return at.loss.evaluate(logits, block_target(block, at.loss), at.floor)


def block_residuals(block: Block, at: Position) -> Tensor:
    return block.cached("residuals", at.key, lambda: _evaluate(block, at)[1])


def _gradient_terms(block: Block, at: Position) -> list[Tensor]:
    values, residuals = _evaluate(block, at)
    block.cached("residuals", at.key, lambda: residuals)
    return [block.weighted(values).sum(), block.gradient(block.weighted(residuals))]


@dataclass(frozen=True)
class Point:
    """Parameters (logits, columns + 1) with the intercepts last, and the objective there."""

    theta: np.ndarray
    position: Position
    loss: float
    gradient: np.ndarray  # of the loss alone
    value: float  # with the penalty
    slope: np.ndarray  # the minimum-norm subgradient of `value`

    def moved(self, theta: np.ndarray, gradient: np.ndarray, penalty: Penalty) -> "Point":
        """The point at `theta` with a predicted `gradient`. Its loss and value are not updated."""
        return replace(self, theta=theta, gradient=gradient, slope=penalty.slope(theta, gradient))


def _point(
    theta: np.ndarray, position: Position, loss: float, gradient: np.ndarray, penalty: Penalty
) -> Point:
    value, slope = loss + penalty.value(theta), penalty.slope(theta, gradient)
    return Point(theta, position, loss, gradient, value, slope)


class Objective:
    """Coefficients are in the user's units. Intercepts apply to the shifted rows, X - `shift`."""

    def __init__(self, rows: Rows, moments: Moments, intercept: Intercept) -> None:
        self.rows, self.moments, self.intercept = rows, moments, intercept
        self.loss = log_loss(len(rows.totals))
        self.shape = (self.loss.n_logits, rows.n_columns + 1)
        self.shift = np.zeros(self.shape[1])
        self.shift[:-1] = 0 if rows.shift is None else rows.shift
        center, scale = moments.standardization(self.intercept.is_free)
        self.scale = np.append(scale, 1)
        # Hessians are taken about this point, so no column is nearly collinear with the intercept.
        self.center = np.append(center, 0) - self.shift
        # A column is fixed if it is all zero, or constant beside a free intercept.
        constant = (moments.variance == 0) & ((moments.mean == 0) | self.intercept.is_free)
        self.unused = np.append(constant, not intercept.is_fitted)
        scale = np.append(np.where(constant, np.inf, scale), 1)
        self.standardization = self.center.copy(), scale
        self.set_penalty(ElasticNet())

    def set_penalty(self, net: ElasticNet) -> None:
        l2, l1, low, high = fields = np.empty((4, self.shape[1]))
        for field, given, unpenalised in zip(fields, net.on_columns.fields, Penalty().fields):
            field[:-1], field[-1] = given, unpenalised
        if scaling := self.intercept.scaling:
            on_intercept = ElasticNet(net.strength, net.l1_ratio).on_columns.in_units(scaling)
            l2[-1], l1[-1] = on_intercept.l2, on_intercept.l1
        low[self.unused] = high[self.unused] = np.clip(0, low, high)[self.unused]
        self.penalty = Penalty(l2, l1, low, high)

    def coefficients(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients (logits, columns) and intercepts (logits,) of the unshifted rows."""
        intercept = theta[:, -1] - np.einsum("kj,j", theta, self.shift)
        if len(theta) > 1 and self.intercept.is_free:
            intercept -= intercept.mean()
        return theta[:, :-1], intercept

    def parameters(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        theta = np.empty(self.shape)
        theta[:, :-1], theta[:, -1] = coef, intercept + np.einsum("kj,j", coef, self.shift[:-1])
        return theta

    def base_rates(self) -> np.ndarray:
        """The parameters of the best intercept-only model."""
        theta = np.zeros(self.shape)
        if self.intercept.is_free:
            theta[:, -1] = self.loss.base_rates(self.rows.totals, self.rows.n_rows)
        return theta

    def start(self, theta: np.ndarray, known: Point | None, may_restart: bool) -> Point:
        """The first point of a fit from `theta`, where the loss may be `known` already."""
        penalty = self.penalty
        if known:
            # Projecting only applies a class shift here, which leaves the loss as it was.
            theta = penalty.project(theta)
            point = _point(theta, known.position, known.loss, known.gradient, penalty)
        else:
            point = self.evaluate(self._within_bounds(theta))
        if not may_restart or point.value <= RESTART_MARGIN * self.loss.of_guessing:
            return point
        # A warm start that is worse than guessing is no help.
        return self.evaluate(self._within_bounds(self.base_rates()))

    def _within_bounds(self, theta: np.ndarray) -> np.ndarray:
        """Clip the coefficients to their bounds. A free intercept keeps the mean row's logit."""
        moved = self.penalty.best_shift(theta).clip(self.penalty.low, self.penalty.high)
        if self.intercept.is_free and len(theta) == 1:
            moved[0, -1] -= dot((moved - theta)[0, :-1], self.moments.mean - self.shift[:-1])
        return moved

    def tensor(self, values: np.ndarray) -> Tensor:
        """Values in the precision of the blocks."""
        return torch.from_numpy(converted(values, f"f{self.rows.dtype.itemsize}"))

    def evaluate(self, theta: np.ndarray, floor: float | None = None) -> Point:
        rows = self.rows
        floor = floor or PROBABILITY_FLOOR[rows.dtype]
        position = Position(self.loss, self.tensor(theta), floor, new_key())
        loss, gradient = rows.mean(_gradient_terms, position)
        return _point(theta, position, float(loss) + floor, gradient, self.penalty)
