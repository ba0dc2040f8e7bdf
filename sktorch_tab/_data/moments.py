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
FLOAT32_RANGE = (1e-24, 1e24)


class Moments(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray  # exactly 0 for a constant column


def _sums(block: Block) -> list[Tensor]:
    ones = block.weighted(torch.ones(block.codes.shape, dtype=block.dtype, device=block.device))
    return [block.gather(ones)[0], block.squared().gather(ones)[0]]


def _raw_moments(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    mean, square = rows.sum(_sums)
    return mean / rows.n_rows, square / rows.n_rows


def column_moments(rows: Rows, names: Any) -> Moments:
    """Read every value, refuse any that is not finite, and refine `rows` if it needs that."""
    mean, square = _raw_moments(rows)
    if rows.dtype == torch.float32:
        used = square[(square != 0) | (mean != 0)]
        if not ((used > FLOAT32_RANGE[0]) & (used < FLOAT32_RANGE[1])).all():
            rows.refine(None)
            mean, square = _raw_moments(rows)
    if not np.isfinite(square).all():
        rows.require_finite(names)
        where = column_label(names, int(np.isfinite(square).argmin()))
        raise ValueError(f"Input X has values too large to square in {where}. Rescale it.")

    variance = square - mean**2
    if (offset := variance < MIN_SPREAD[rows.dtype] * mean**2).any():
        # Look again, in float64 and from close by. Often these columns are just constant.
        shift, shifted = np.where(offset, mean, 0), rows.copy()
        shifted.refine(shift)
        mean, square = _raw_moments(shifted)
        variance = np.where(square - mean**2 > 1e-10 * square, square - mean**2, 0)
        mean += shift
        if (varying := offset & (variance > 0)).any():
            needs_shift = (variance < MIN_SPREAD[torch.float64] * mean**2)[varying].any()
            rows.refine(shift if needs_shift else None)
    return Moments(mean, variance)
