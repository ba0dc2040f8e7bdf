"""How much curvature is worth its cost, against further passes over the rows.

Costs are rough nanoseconds on a two-core CPU. Only their ratios matter, and they are computed, not
timed, so a fit is repeatable.
"""

import math

import numpy as np
import torch

from .curvature import Request
from .objective import Objective

MAX_DENSE_PARAMETERS = 4096
ROWS_PER_COLUMN = 30
ROWS_PER_PARAMETER = 4
KEPT_FEATURE_CELLS = 2**21


class Budget:
    def __init__(self, objective: Objective) -> None:
        self.objective, rows = objective, objective.rows
        n_logits = objective.n_logits
        if rows.is_sparse:
            per_value = 1.0 * n_logits**0.7
        else:
            per_value = rows.dtype.itemsize / 40 * (1 + n_logits / 5)
        self.pass_cost = 1e5 + rows.n_stored * per_value + rows.n_rows * (4 * n_logits - 2)
        self.sampling_cost = 1e5 + 3 * rows.n_rows
        self.sample_factor = 1.0
        self.dtype = torch.float32
        self.scaling = objective.scaling()

    def _row_cost(self, n_columns: int) -> float:
        size = self.objective.n_logits * (n_columns + 1)
        return (size**2 / 90 + size / 4) * self.dtype.itemsize / 4

    def _sample(self, n_columns: int) -> tuple[float, float]:
        """How many rows a Hessian of so many columns takes, and what they cost."""
        n_rows, row_cost = self.objective.rows.n_rows, self._row_cost(n_columns)
        per_column = max(ROWS_PER_COLUMN, ROWS_PER_PARAMETER * self.objective.n_logits)
        sampled_row_cost = row_cost + n_columns + 20
        # More rows are as good as free while they cost a small part of a pass.
        size = max(per_column * (n_columns + 1), 0.3 * self.pass_cost / sampled_row_cost)
        size *= self.sample_factor
        cost = self.sampling_cost + size * sampled_row_cost
        # All the rows make a better Hessian, and that is worth something.
        return (size, cost) if 1.2 * cost < n_rows * row_cost else (n_rows, n_rows * row_cost)

    def hessian_cost(self, n_columns: int) -> float:
        """A Hessian of so many columns and its factor, in passes."""
        size = self.objective.n_logits * (n_columns + 1)
        if size > MAX_DENSE_PARAMETERS:
            return math.inf
        return (self._sample(n_columns)[1] + size**3 / 200 + 4 * size**2) / self.pass_cost

    def request(self, columns: np.ndarray | None = None) -> Request:
        rows = self.objective.rows
        n_sampled = self._sample(rows.n_columns if columns is None else len(columns))[0]
        rate = None
        if n_sampled < rows.n_rows:
            # Each standardised column, and the constant, has a squared norm of n_rows.
            rate = n_sampled / (rows.n_rows * (np.count_nonzero(self.objective.factor[:-1]) + 1))
        keep = (
            rate is None and columns is None and rows.n_rows * rows.n_columns <= KEPT_FEATURE_CELLS
        )
        chosen = None if columns is None else torch.from_numpy(columns)
        return Request(self.scaling[0], self.scaling[1], chosen, rate, keep, self.dtype)
