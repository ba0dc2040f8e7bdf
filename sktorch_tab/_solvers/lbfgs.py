"""Limited-memory BFGS corrections to an approximate inverse Hessian."""

from collections.abc import Callable

import numpy as np
import torch

from .objective import dot

MEMORY = 10


class Corrections:
    """The last few steps and changes of gradient.

    Each loop of the two-loop recursion is a triangular system. Solving it as one takes a few
    matrix products, whatever the length of the memory.
    """

    def __init__(self) -> None:
        self.n_added = 0

    def add(self, step: np.ndarray, change: np.ndarray) -> float:
        """Keep a pair if it shows positive curvature; return step . change."""
        curvature = dot(step, change)
        if not curvature > 0:
            return curvature
        if not self.n_added:
            self.pairs = np.empty((2, MEMORY, step.size))
            self.products = np.zeros((MEMORY, MEMORY))  # step i . change j, unless i is newer
        slot, self.n_added = self.n_added % MEMORY, self.n_added + 1
        self.pairs[0, slot], self.pairs[1, slot] = step.ravel(), change.ravel()
        self.steps, self.changes = torch.from_numpy(self.pairs[:, : self.n_added]).unbind()
        self.products[slot] = 0
        self.products[: self.n_added, slot] = _times(self.steps, change.ravel())
        self.products[slot, slot] = curvature
        self.inverse = np.linalg.inv(self.products[: self.n_added, : self.n_added])
        return curvature

    def solve(
        self, gradient: np.ndarray, initial: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The inverse Hessian times a flat `gradient`; `initial` applies the uncorrected one."""
        if not self.n_added:
            return initial(gradient)
        alpha = self.inverse @ _times(self.steps, gradient)
        result = initial(gradient - _times(self.changes.T, alpha))
        excess = self.products.diagonal()[: len(alpha)] * alpha - _times(self.changes, result)
        return result + _times(self.steps.T, excess @ self.inverse)


def _times(matrix: torch.Tensor, vector: np.ndarray) -> np.ndarray:
    return matrix.mv(torch.from_numpy(vector)).numpy()
