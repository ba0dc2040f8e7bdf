"""What passes and Hessians cost, in rough nanoseconds.

Only their ratios matter, and they are computed, not timed, so a fit is repeatable. They decide how
fast a fit is, and never how close to the optimum it ends.
"""

import math
from typing import NamedTuple

from .._data.rows import Rows
from .._problem.face import Face

CALL_COST = 2e5  # Python's part of any pass
MAX_FACTORED = 10_000  # parameters; their Hessian takes 0.8 GB
ROWS_PER_COLUMN, ROWS_PER_PARAMETER = 30, 4
CORRELATION_ROWS_PER_COLUMN = 10


class Speed(NamedTuple):
    """As multiples of a two-core CPU's. Factors are always computed on the host."""

    reading: float
    multiplying: float


# An H200 takes 0.18 ms for a product with 1e8 float32 values, where those cores take about 6. Its
# speed at multiplying, and the figures for any other accelerator, are estimates.
SPEEDS, OTHER_SPEED = {"cpu": Speed(1, 1), "cuda": Speed(30, 150)}, Speed(4, 15)


def job_size(n_stored: int, n_columns: int, n_logits: int) -> tuple[float, float]:
    """The operations that a CPU could do in the time of a fit, and the bytes that the fit needs."""
    return 2000 * n_stored * n_logits**0.5, 8.0 * n_logits * (32 * n_columns + 4 * n_logits)


def suits_fold_paths(rows: Rows, n_logits: int) -> bool:
    """Whether a Hessian of all rows costs less than the calls that folds save by sharing them."""
    width = rows.n_columns + 1
    row_work = n_logits * (n_logits + 1) / 2 * width**2  # in multiplications
    return row_work <= 200 or rows.n_rows * row_work + 3 * (n_logits * width) ** 3 <= 5e7


class Costs:
    def __init__(self, rows: Rows, n_logits: int) -> None:
        dense_value_cost = rows.dtype.itemsize / 40 * (1 + n_logits / 5)
        value_cost = n_logits**0.7 if rows.is_sparse else dense_value_cost
        # The Hessian of sparse rows is made on the host.
        self.speed = SPEEDS.get("cpu" if rows.is_sparse else rows.block_device.type, OTHER_SPEED)
        work = (rows.n_stored * value_cost + rows.n_rows * (4 * n_logits - 2)) / self.speed.reading
        self.rows, self.of_pass = rows, CALL_COST + work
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
        reading, multiplying = self.speed
        return (
            (size**2 / 90 / multiplying + (size / 4 + 3) / reading) * self.rows.dtype.itemsize / 4
        )

    def of_hessian(self, face: Face, sample_factor: float) -> tuple[float, float]:
        """A Hessian and its factor, in passes, and the share of the rows that it should take."""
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
        # All the rows make a better Hessian, and that is worth something.
        if 1.2 * sample_cost < rows.n_rows * row_cost:
            return (sample_cost + fixed_cost) / self.of_pass, n_drawn / rows.n_rows
        return (rows.n_rows * row_cost + fixed_cost) / self.of_pass, 1.0
