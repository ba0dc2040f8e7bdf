"""The Cholesky factor of the penalised Hessian on a face."""

from functools import cached_property, lru_cache

import numpy as np
import torch
from scipy.linalg.blas import dtrsv

from .._problem.algebra import dot, times
from .._problem.face import Face
from .._problem.hessian import Hessian
from .._problem.objective import Objective, Point

# The share that is added to the diagonal, since a Hessian's own rounding is not much smaller.
DAMPING = 1e-13
MAX_GROWTH = 30  # in one step, of a coefficient or of one standard unit
NO_CURVATURE = 1e-40


def least_curvature(objective: Objective, face: Face, point: Point) -> np.ndarray:
    """A floor for the diagonal, which keeps each parameter's step within a trust region.

    Rows that are confidently wrong, or that a sample has missed, have a gradient but no curvature.
    """
    size = 1 / face.take(objective.scale) + np.abs(face.take(point.theta))
    return (np.abs(face.take(point.slope)) / MAX_GROWTH + NO_CURVATURE / size) / size


class Factor:
    def __init__(self, hessian: Hessian, face: Face, least: np.ndarray) -> None:
        self.face, self.center, matrix = face, hessian.center, hessian.matrix.copy()
        self.hessian, self.least = hessian, least
        of_loss = face.unpack(matrix.diagonal())
        wanted = np.maximum(of_loss + face.l2, least)
        diagonal = np.einsum("ii->i", matrix)  # einsum gives a writeable view
        diagonal[:] = wanted[face.free]
        if len(face.free) > 1:
            _hold_shifts(matrix, face, wanted)
        damping, failed = DAMPING, True
        while failed:
            if damping > 1e6:
                raise FloatingPointError("The curvature of the loss is not finite.")
            diagonal += damping * wanted[face.free]
            lower, failed = torch.linalg.cholesky_ex(torch.from_numpy(matrix.T))
            damping *= 10
        self.matrix, self.lower = matrix, lower.numpy()
        self.of_loss = of_loss

    @cached_property
    def magnitude(self) -> np.ndarray:
        """As in `Model`, like `inflation`."""
        roots = np.sqrt(self.of_loss)
        return roots + roots[:, -1:] * abs(self.center) * self.face.free

    @cached_property
    def inflation(self) -> float:
        """Hutchinson's estimate of a trace."""
        probes = _probes(self.face.size) * self.magnitude[self.face.free]
        images = np.array([self.half_solve(probe) for probe in probes])
        return dot(images, images) / len(probes)

    def on(self, free: np.ndarray) -> "Factor":
        """The factor of those of its parameters that are still `free`."""
        if (kept := free[self.face.free]).all():
            return self
        hessian = self.hessian._replace(matrix=self.hessian.matrix[np.ix_(kept, kept)])
        return Factor(
            hessian, Face(self.face.columns, self.face.free & free, self.face.penalty), self.least
        )

    def half_solve(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        return half_solve(self.lower, vector, transposed)

    def centered(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient on the face as one of the factor's parameters, whose columns are centred."""
        return (gradient - gradient[:, -1:] * self.center)[self.face.free]

    def uncentered(self, packed: np.ndarray) -> np.ndarray:
        """A step of the factor's parameters as one on the face."""
        step = self.face.unpack(packed)
        step[:, -1] -= times(step, self.center)
        return step

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """The inverse Hessian times a `gradient` on the face."""
        return self.uncentered(solve_factored(self.lower, self.centered(gradient)))


def half_solve(lower: np.ndarray, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
    return dtrsv(lower, vector, lower=1, trans=transposed) if len(vector) else vector


def solve_factored(lower: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return half_solve(lower, half_solve(lower, vector), transposed=True)


def _hold_shifts(matrix: np.ndarray, face: Face, diagonal: np.ndarray) -> None:
    """Give curvature to the shift of a column in all classes, which the loss does not see.

    A smooth column is held by its curvature-weighted mean, which suits classes of any size. One
    with kinks is held by its plain mean, on which its penalty depends.
    """
    held = face.free.all(0)
    index = face.unpack(np.arange(face.size))[:, held].T.astype(int)
    diagonal, is_smooth = diagonal[:, held].T, face.shiftable[held, None]
    weights = np.where(is_smooth, diagonal, diagonal.min(1, keepdims=True))
    added = weights[:, :, None] * (weights / weights.sum(1, keepdims=True))[:, None]
    added -= (face.l2[held, None] * is_smooth / len(face.free))[:, None]
    matrix[index[:, :, None], index[:, None]] += added


@lru_cache(maxsize=8)
def _probes(size: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(4, size))
