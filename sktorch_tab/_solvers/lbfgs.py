"""Limited-memory BFGS corrections to an approximate inverse Hessian."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dgesv

from .._problem.algebra import dot, times

MEMORY = 10


class Corrections:
    """The last few steps and changes of gradient.

    Each loop of the two-loop recursion is a triangular system. Solving it as one takes a few
    matrix products, whatever the length of the memory.
    """

    def __init__(self) -> None:
        self.n_added = 0

    def add(self, step: np.ndarray, change: np.ndarray) -> bool:
        """Keep a pair if it shows positive curvature, and return whether it does."""
        curvature = dot(step, change)
        if not curvature > 0:
            return False
        if not self.n_added:
            self.pairs = np.empty((2, MEMORY, step.size))
            self.products = np.zeros((MEMORY, MEMORY))  # step i . change j, or 0 if i is newer
        slot = self.n_added % MEMORY
        self.n_added += 1
        self.pairs[0, slot], self.pairs[1, slot] = step.ravel(), change.ravel()
        self.steps, self.changes = self.pairs[:, : self.n_added]
        self.products[slot] = 0
        self.products[: self.n_added, slot] = times(self.steps, change.ravel())
        self.products[slot, slot] = curvature
        return True

    def solve(
        self, gradient: np.ndarray, initial: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The inverse Hessian times `gradient`; `initial` applies the uncorrected one."""
        if not self.n_added:
            return initial(gradient)
        shape, flat = gradient.shape, gradient.ravel()
        products = self.products[: self.n_added, : self.n_added]
        alpha = dgesv(products, times(self.steps, flat))[2]
        result = initial((flat - times(self.changes.T, alpha)).reshape(shape)).ravel()
        excess = products.diagonal() * alpha - times(self.changes, result)
        return (result + times(self.steps.T, dgesv(products.T, excess)[2])).reshape(shape)
