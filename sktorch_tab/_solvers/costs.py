"""What passes and Hessians cost, in rough nanoseconds.

Only their ratios matter, and they are computed, not timed, so a fit is repeatable. They decide how
fast a fit is, and never how close to the optimum it ends. The coefficients in the formulas are
empirical.
"""

import math
from typing import NamedTuple

from .._data.rows import Rows
from .._problem.face import Face

CALL_COST = 2e5  # Python's overhead in any pass
MAX_FACTORED = 10_000  # parameters; their Hessian takes 0.8 GB
# The fewest rows in a sample, for a Hessian and for the columns' correlations.
ROWS_PER_COLUMN = 30
ROWS_PER_PARAMETER = 4
CORRELATION_ROWS_PER_COLUMN = 10
# All rows give a better Hessian than a sample does, so they may cost this many times as much.
ALL_ROWS_PREMIUM = 1.2
# Folds are solved together up to this many multiplications: for each row of a Hessian, or for a
# whole Hessian and its inverse.
MAX_FOLD_ROW_WORK = 200
MAX_FOLD_WORK = 5e7


class Speed(NamedTuple):
    """As multiples of a two-core CPU's. Cholesky factors are always computed on the host."""

    reading: float
    multiplying: float


# An H200 takes 0.18 ms for a product with 1e8 float32 values, where those cores take about 6. Its
# speed at multiplying, and the figures for any other accelerator, are estimates.
SPEEDS = {"cpu": Speed(1, 1), "cuda": Speed(30, 150)}
OTHER_SPEED = Speed(4, 15)


def job_size(n_stored: int, n_columns: int, n_logits: int) -> tuple[float, float]:
    """Estimates of a fit's operations and bytes, by which its device is chosen."""
    return 2000 * n_stored * n_logits**0.5, 8.0 * n_logits * (32 * n_columns + 4 * n_logits)


def suits_fold_paths(rows: Rows, n_logits: int) -> bool:
    """Whether Hessians of all rows cost less than the overhead that batching the folds saves."""
    width = rows.n_columns + 1
    row_work = n_logits * (n_logits + 1) / 2 * width**2  # in multiplications
    work = rows.n_rows * row_work + 3 * (n_logits * width) ** 3
    return row_work <= MAX_FOLD_ROW_WORK or work <= MAX_FOLD_WORK


class Costs:
    def __init__(self, rows: Rows, n_logits: int) -> None:
        dense_value_cost = rows.dtype.itemsize / 40 * (1 + n_logits / 5)
        value_cost = n_logits**0.7 if rows.is_sparse else dense_value_cost
        # The Hessian of sparse rows is made on the host.
        self.speed = SPEEDS.get("cpu" if rows.is_sparse else rows.block_device.type, OTHER_SPEED)
        work = (rows.n_stored * value_cost + rows.n_rows * (4 * n_logits - 2)) / self.speed.reading
        self.rows = rows
        self.of_pass = CALL_COST + work
        # A small fit takes plain Newton steps, since shortcuts would save it nothing.
        self.is_small = work < CALL_COST / 20

    def of_correlation(self, face: Face) -> tuple[float, float]:
        """The same as `of_hessian`, for one matrix of the columns that all classes share."""
        rows, width = self.rows, len(face.columns)
        if rows.is_sparse or len(face.free) == 1 or width > min(rows.n_rows, MAX_FACTORED):
            return math.inf, 1.0
        n_drawn = min(CORRELATION_ROWS_PER_COLUMN * width, rows.n_rows)
        work = 2 * CALL_COST + n_drawn * self._row_cost(width) + width**3 / 30 + 20 * width**2
        return work / self.of_pass, n_drawn / rows.n_rows

    def _row_cost(self, size: int) -> float:
        """What one dense row adds to the cost of a Hessian of `size` parameters."""
        reading, multiplying = self.speed
        in_float32 = size**2 / 90 / multiplying + (size / 4 + 3) / reading
        return in_float32 * self.rows.dtype.itemsize / 4

    def of_hessian(self, face: Face, sample_factor: float) -> tuple[float, float]:
        """The cost in passes of a Hessian and its factor, and the share of rows to sample."""
        rows, size, width = self.rows, face.size, len(face.columns)
        if size > MAX_FACTORED:
            return math.inf, 1.0
        row_cost = self._row_cost(size)
        if rows.is_sparse:
            n_stored = size / width * (min(rows.n_stored / rows.n_rows, width) + 1)
            row_cost = min(row_cost, 4 * n_stored**2 + 30 * n_stored)
        fixed_cost = size**3 / 100 + 8 * size**2 + CALL_COST * (not self.is_small)
        drawn_row_cost = row_cost + (width + 20) / self.speed.reading
        # More rows are as good as free while they cost a small part of a pass.
        n_free = 0.3 * self.of_pass / drawn_row_cost
        n_drawn = sample_factor * max(ROWS_PER_COLUMN * width, ROWS_PER_PARAMETER * size, n_free)
        sample_cost = CALL_COST + 3 * rows.n_rows / self.speed.reading + n_drawn * drawn_row_cost
        if ALL_ROWS_PREMIUM * sample_cost < rows.n_rows * row_cost:
            return (sample_cost + fixed_cost) / self.of_pass, n_drawn / rows.n_rows
        return (rows.n_rows * row_cost + fixed_cost) / self.of_pass, 1.0
