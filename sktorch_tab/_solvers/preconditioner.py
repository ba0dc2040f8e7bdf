"""An approximate inverse Hessian, for faces that are too large to factor.

It is a Jacobi preconditioner for each class, with the columns centred at their curvature-weighted
means. Dense columns may add one correlation matrix for all classes, much as in K-FAC (Martens and
Grosse, 2015). Some `exact` columns, the intercept among them, may use the Cholesky factor of their
block of the Hessian instead.
"""

from functools import cached_property

import numpy as np
import torch

from .._problem.algebra import add_product, converted, dot, product, row_dots
from .._problem.face import Face
from .._problem.hessian import compute_hessian, within_class_covariance
from .._problem.hessian_operator import HessianOperator
from .._problem.objective import Objective, Point
from .._problem.sample import Sampling
from .cholesky import JITTER, Factor, least_curvature

# Added to the diagonal of a correlation matrix, whose float32 sums may have left it indefinite.
CORRELATION_JITTER = 1e-4


def inverse_correlation(objective: Objective, face: Face, sampling: Sampling) -> np.ndarray | None:
    """The inverse of the classes' mean penalised Hessian, scaled to a unit diagonal, or None."""
    matrix = within_class_covariance(objective, face, sampling)
    scale = np.sqrt(np.maximum(matrix.diagonal() + face.l2, 1e-300))
    matrix /= scale * scale[:, None]
    np.fill_diagonal(matrix, 1 + CORRELATION_JITTER)
    lower, failed = torch.linalg.cholesky_ex(objective.tensor(matrix))
    return None if failed else torch.cholesky_inverse(lower).numpy()


def exact_factor(objective: Objective, point: Point, face: Face, sampling: Sampling) -> Factor:
    hessian = compute_hessian(objective, face, sampling)
    return Factor(hessian, face, least_curvature(objective, face, point))


class Preconditioner:
    def __init__(
        self,
        objective: Objective,
        point: Point,
        operator: HessianOperator,
        exact: Face | None,
        correlation: np.ndarray | None,
    ) -> None:
        """`correlation` is the `inverse_correlation`, if there is one."""
        face, dtype = operator.face, operator.dtype
        self.face = face
        totals, self.squares = operator.column_sums()
        tiny, epsilon = np.finfo(dtype).tiny ** 0.9, np.finfo(operator.product_dtype).eps
        self.mean_curvature = totals[:, -1:].astype(np.float64)
        self.center = product(totals, objective.intercept.is_free / (totals[:, -1:] + tiny))
        self.center[:, -1] = 0
        diagonal = self.squares - product(totals, self.center)
        np.maximum(diagonal, max(JITTER, 8 * epsilon) * self.squares, out=diagonal)
        diagonal += (face.l2 + tiny).astype(dtype)
        if not face.l2[:-1].all():
            np.maximum(diagonal, least_curvature(objective, face, point), out=diagonal)
        self.diagonal, self.inverse = diagonal, np.divide(face.free, diagonal, dtype=dtype)

        self.factor: Factor | None = None
        if exact is not None:
            self.exact = np.searchsorted(face.columns, exact.columns)
            self.factor = exact_factor(objective, point, exact, operator.sampling)
            self.partial_factor = self.factor  # of those parameters that are not pinned
            self.inverse[:, self.exact] = 0
        self.correlation = None if correlation is None else converted(correlation, dtype)

    @cached_property
    def column_rms(self) -> np.ndarray:
        squares = self.squares if self.face.free.all() else self.squares * self.face.free
        return np.sqrt(squares, dtype=np.float64)

    @cached_property
    def inflation(self) -> float:
        """An upper bound: outside the factor, columns may be collinear but for the penalty."""
        squares = self.squares if self.factor is None else self.squares * (self.inverse > 0)
        squares, l2 = squares[:, :-1].sum(0, dtype=np.float64), self.face.l2[:-1]
        outside = dot(squares, 1 / np.maximum(l2, JITTER * squares + 1e-300))
        return outside + (len(self.squares) if self.factor is None else self.factor.inflation)

    @cached_property
    def _class_shares(self) -> np.ndarray:
        inverse_totals = self.face.shiftable / self.diagonal.sum(0)
        return product(self.diagonal, inverse_totals.astype(self.diagonal.dtype))

    def without_shift(self, residual: np.ndarray) -> np.ndarray:
        """Remove a residual's sum over the classes, which is rounding that no step could cancel."""
        if len(residual) == 1:
            return residual
        return add_product(residual, self._class_shares, -residual.sum(0))

    def solve(self, residual: np.ndarray, movable: np.ndarray | None) -> np.ndarray:
        """A step of the `movable` parameters, given a `residual` that is zero for the others."""
        step = add_product(residual.copy(), self.center, -residual[:, -1:])
        if self.correlation is None:
            step = product(step, self.inverse)
        else:
            root = np.sqrt(self.inverse)
            whitened = torch.from_numpy(step * root) @ torch.from_numpy(self.correlation)
            step = whitened.numpy() * root
        if movable is not None:
            step *= movable
        step[:, -1] -= row_dots(step, self.center)
        if self.factor:
            free = self.factor.face.free if movable is None else movable[:, self.exact]
            if not np.array_equal(free, self.partial_factor.face.free):
                self.partial_factor = self.factor.restricted_to(free)
            step[:, self.exact] += self.partial_factor.solve(residual[:, self.exact].astype(float))
        return step
