"""The penalised mean log loss, in standardised coordinates."""

from dataclasses import dataclass

import numpy as np
import torch

from .._data.moments import Moments
from .._data.rows import Rows
from .._data.targets import base_rate_logits, count_logits
from .curvature import Request
from .loss import block_terms


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The sum of products. einsum stays off NumPy's BLAS, whose threads would fight torch's."""
    return float(np.einsum("i,i", a.ravel(), b.ravel()))


@dataclass
class Point:
    """The unpenalised loss at some parameters (logits, columns + 1); the last is the intercept."""

    theta: np.ndarray
    loss: float
    gradient: np.ndarray
    hessian: np.ndarray | None


class Objective:
    """Standardising only changes coordinates: the penalty stays in the user's units."""

    def __init__(
        self, rows: Rows, moments: Moments, fit_intercept: bool, intercept_scaling: float | None
    ) -> None:
        """With `intercept_scaling`, the intercept is a penalised column of that value."""
        self.rows, self.fit_intercept = rows, fit_intercept
        self.n_logits = count_logits(len(rows.totals))
        self.free_intercept = fit_intercept and intercept_scaling is None
        self.center = moments.mean * self.free_intercept
        scale = np.sqrt(moments.variance + (moments.mean - self.center) ** 2)
        # The user's coefficient per parameter. It is 0 for a column that says nothing.
        self.factor = np.zeros(rows.n_columns + 1)
        np.divide(1, scale, out=self.factor[:-1], where=scale > 0)
        self.penalised = self.factor.copy()
        self.factor[-1] = fit_intercept
        self.penalised[-1] = fit_intercept / (intercept_scaling or np.inf)
        # The centre of the columns as the blocks hold them.
        self.block_center = self.center if rows.shift is None else self.center - rows.shift
        self.shape = (self.n_logits, len(self.factor))

    def set_penalty(self, l2: float, l1: float) -> None:
        # An unused parameter gets unit curvature, which holds it at 0.
        self.l2 = np.minimum(l2**0.5 * self.penalised, 1e100) ** 2 + (self.factor == 0)
        self.l1 = l1 * self.penalised if l1 else None

    def value(self, point: Point) -> float:
        value = point.loss + dot(point.theta * self.l2, point.theta) / 2
        return value if self.l1 is None else value + float((np.abs(point.theta) * self.l1).sum())

    def smooth_gradient(self, point: Point) -> np.ndarray:
        return point.gradient + point.theta * self.l2

    def coefficients(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients (logits, columns) and intercepts (logits,) in the user's units."""
        coef, intercept = self._unscale(theta, self.center)
        if self.n_logits > 1 and self.free_intercept:
            intercept -= intercept.mean()
        return coef, intercept

    def _unscale(self, theta: np.ndarray, center: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raw = theta * self.factor
        return raw[:, :-1], raw[:, -1] - np.einsum("kj,j", raw[:, :-1], center)

    def from_user(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        raw = np.column_stack([coef, intercept + np.einsum("kj,j", coef, self.center)])
        return np.divide(raw, self.factor, out=np.zeros(self.shape), where=self.factor > 0)

    def scaling(self) -> list[torch.Tensor]:
        """The centre and factor (columns, 1) that standardise a block."""
        return [torch.from_numpy(v[:, None]) for v in (self.block_center, self.factor[:-1])]

    def recenter(self, theta: np.ndarray) -> np.ndarray:
        """Centre the columns on the rows that have curvature; return theta in those coordinates."""
        nudged = theta.copy()
        nudged[0, -1] += 0.01
        change = (self.evaluate(nudged).gradient - self.evaluate(theta).gradient)[0]
        means = change[:-1] / change[-1] if change[-1] > 0 else 0 * change[:-1]
        move = np.divide(means, self.factor[:-1], out=0 * means, where=self.factor[:-1] > 0)
        self.center, self.block_center = self.center + move, self.block_center + move
        self.rows.refine(self.rows.shift)  # drops what the blocks remember of the old centre
        return np.column_stack(
            [theta[:, :-1], theta[:, -1] + np.einsum("kj,j", theta[:, :-1], means)]
        )

    def base_rates(self) -> np.ndarray:
        """The best model without coefficients."""
        theta = np.zeros(self.shape)
        if self.free_intercept:
            theta[:, -1] = base_rate_logits(self.rows.totals, self.rows.n_rows)
        return theta

    def evaluate(self, theta: np.ndarray, request: Request | None = None) -> Point:
        """One pass over the rows."""
        rows, dtype = self.rows, np.float32 if self.rows.dtype == torch.float32 else np.float64
        coef, bias = self._unscale(theta, self.block_center)
        arguments = (torch.from_numpy(part.astype(dtype)) for part in (coef, bias[:, None]))
        loss, coef_sum, bias_sum, *rest = rows.sum(block_terms, *arguments, request)
        gradient = np.concatenate([coef_sum - bias_sum * self.block_center, bias_sum], axis=1)
        gradient *= self.factor / rows.n_rows
        hessian = rest[0] / rows.n_rows if rest else None
        if hessian is not None and not self.fit_intercept:
            width = len(hessian) // self.n_logits
            hessian[width - 1 :: width] = hessian[:, width - 1 :: width] = 0
        return Point(theta, float(loss) / rows.n_rows, gradient, hessian)
