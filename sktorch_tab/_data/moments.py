"""Weighted column means and variances, exact even where a column's offset dwarfs its spread."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .blocks import Block
from .matrix import column_label
from .rows import Rows

# Where variance / mean² is below this, products with the raw column lose too many digits.
MIN_SPREAD = {torch.float32: 1e-3, torch.float64: 1e-8}
# Mean squares outside this range come too close to float32's underflow or overflow.
FLOAT32_RANGE = (1e-24, 1e24)
# A variance below this share of the mean square, after shifting, is taken for rounding error.
CONSTANT_SPREAD = 1e-10


class Moments(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray  # exactly 0 for a constant column
    fit_float32: bool = False  # whether float32 products with the columns keep enough digits
    shift: np.ndarray | None = None  # to subtract from X, if even float64 products lose too many

    def merged(self, other: "Moments", share: float) -> "Moments":
        """The moments of all rows, where those of `other` have this `share` of the weight."""
        distance = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * distance**2) + share * other.variance
        return self._replace(mean=self.mean + share * distance, variance=variance)

    def standardization(self, may_center: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each column's centre, and its root mean square about that, or 1 if there is none.

        Only a column that is mostly non-zero can have a mean beyond its standard deviation.
        Centring just those keeps sparse columns sparse.
        """
        center = self.mean * ((self.mean**2 > self.variance) & may_center)
        scale = np.sqrt(self.variance + (self.mean - center) ** 2)
        return center, np.where(scale > 0, scale, 1)


def _sums(block: Block) -> list[Tensor]:
    ones = block.weighted(torch.ones(block.codes.shape, dtype=block.dtype, device=block.device))
    return [part.gradient(ones)[0, :-1] for part in (block, block.mapped("square"))]


def _in_float64(rows: Rows, shift: np.ndarray | None) -> list[np.ndarray]:
    view = rows.copy()
    view.set_precision(torch.float64, shift)
    return view.mean(_sums)


def column_moments(rows: Rows, names: Any) -> Moments:
    """Read every value, and refuse any that is not finite."""
    mean, square = rows.mean(_sums)
    used = square[(square != 0) | (mean != 0)]
    in_range = bool(((used > FLOAT32_RANGE[0]) & (used < FLOAT32_RANGE[1])).all())
    if rows.dtype == torch.float32 and not in_range:
        mean, square = _in_float64(rows, None)
    if not np.isfinite(square).all():
        rows.require_finite(names)
        where = column_label(names, int(np.isfinite(square).argmin()))
        raise ValueError(f"Input X has values too large to square in {where}. Rescale it.")

    # Where the mean dwarfs the spread, the variance is lost to cancellation. Subtract the mean and
    # measure again, up to twice, since the first mean may itself be inexact.
    shift, min_spread = np.zeros_like(mean), MIN_SPREAD[rows.dtype]
    for _ in range(2):
        if (offset := square - mean**2 < min_spread * mean**2).any():
            shift, min_spread = shift + mean * offset, MIN_SPREAD[torch.float64]
            mean, square = _in_float64(rows, shift)
    variance = np.where(square - mean**2 > CONSTANT_SPREAD * square, square - mean**2, 0)
    mean = mean + shift

    def keeps_digits(dtype: torch.dtype) -> bool:
        return not ((variance > 0) & (variance < MIN_SPREAD[dtype] * mean**2)).any()

    fit_float32 = in_range and keeps_digits(torch.float32)
    return Moments(mean, variance, fit_float32, None if keeps_digits(torch.float64) else shift)
