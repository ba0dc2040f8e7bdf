"""The Cholesky factor of the penalised Hessian on a face."""

from functools import cached_property, lru_cache

import numpy as np
import torch
from scipy.linalg.blas import dtrsv

from .._problem.algebra import dot, times
from .._problem.face import Face
from .._problem.hessian import Hessian
from .._problem.objective import Objective, Point

# This share of the diagonal is added to it, since a Hessian's own rounding is not much smaller.
JITTER = 1e-13
# The jitter grows tenfold after each failure. Only a non-finite matrix needs more than this.
MAX_JITTER = 1e6
# The trust region: a step is at most this multiple of the coefficient plus one standard unit.
MAX_GROWTH = 30
# Keeps the diagonal positive where the gradient is zero too.
MIN_CURVATURE = 1e-40


def least_curvature(objective: Objective, face: Face, point: Point) -> np.ndarray:
    """A floor for the diagonal, which keeps each parameter's step within a trust region.

    Rows that are confidently wrong, or that a sample has missed, have a gradient but no curvature.
    """
    size = 1 / face.take(objective.scale) + np.abs(face.take(point.theta))
    return (np.abs(face.take(point.slope)) / MAX_GROWTH + MIN_CURVATURE / size) / size


class Factor:
    """Its parameters are the face's free entries, packed flat, with the columns centred."""

    def __init__(self, hessian: Hessian, face: Face, least: np.ndarray) -> None:
        """`least` is the `least_curvature`."""
        self.hessian, self.face, self.least = hessian, face, least
        self.center = hessian.center
        matrix = hessian.matrix.copy()
        loss_diagonal = face.unpack(matrix.diagonal())
        penalised = np.maximum(loss_diagonal + face.l2, least)
        diagonal = np.einsum("ii->i", matrix)  # einsum gives a writeable view
        diagonal[:] = penalised[face.free]
        if len(face.free) > 1:
            _penalise_class_shifts(matrix, face, penalised)
        jitter, failed = JITTER, True
        while failed:
            if jitter > MAX_JITTER:
                raise FloatingPointError("The curvature of the loss is not finite.")
            diagonal += jitter * penalised[face.free]
            lower, failed = torch.linalg.cholesky_ex(torch.from_numpy(matrix.T))
            jitter *= 10
        self.matrix, self.lower = matrix, lower.numpy()
        self.loss_diagonal = loss_diagonal

    @cached_property
    def column_rms(self) -> np.ndarray:
        """See `Model.column_rms`."""
        roots = np.sqrt(self.loss_diagonal)
        return roots + roots[:, -1:] * abs(self.center) * self.face.free

    @cached_property
    def inflation(self) -> float:
        """`Model.inflation`, by Hutchinson's estimator of the trace of the scaled inverse."""
        probes = _probes(self.face.size) * self.column_rms[self.face.free]
        images = np.array([self.half_solve(probe) for probe in probes])
        return dot(images, images) / len(probes)

    def restricted_to(self, free: np.ndarray) -> "Factor":
        """The factor of the smaller face on which only `free` parameters move."""
        if (kept := free[self.face.free]).all():
            return self
        hessian = self.hessian._replace(matrix=self.hessian.matrix[np.ix_(kept, kept)])
        face = Face(self.face.columns, self.face.free & free, self.face.penalty)
        return Factor(hessian, face, self.least)

    def half_solve(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        return half_solve(self.lower, vector, transposed)

    def centered(self, gradient: np.ndarray) -> np.ndarray:
        """Convert a gradient on the face to the factor's parameters."""
        return (gradient - gradient[:, -1:] * self.center)[self.face.free]

    def uncentered(self, packed: np.ndarray) -> np.ndarray:
        """Convert a step of the factor's parameters to one on the face."""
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


def _penalise_class_shifts(matrix: np.ndarray, face: Face, diagonal: np.ndarray) -> None:
    """Add curvature along each column's class shift, where the loss's Hessian is singular.

    For a smooth column this penalises the curvature-weighted mean over the classes, which suits
    classes of any size. For one with kinks it takes the plain mean, on which its penalty depends.
    """
    columns = face.free.all(0)
    index = face.unpack(np.arange(face.size))[:, columns].T.astype(int)
    diagonal, is_smooth = diagonal[:, columns].T, face.shiftable[columns, None]
    weights = np.where(is_smooth, diagonal, diagonal.min(1, keepdims=True))
    added = weights[:, :, None] * (weights / weights.sum(1, keepdims=True))[:, None]
    added -= (face.l2[columns, None] * is_smooth / len(face.free))[:, None]
    matrix[index[:, :, None], index[:, None]] += added


@lru_cache(maxsize=8)
def _probes(size: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(4, size))
