"""A block of dense rows."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .blocks import Block, Products
from .device import at_once, device_of, empty_matrix, to_tensor
from .matrix import Matrix, row_slices
from .products import Panels

# Up to this width, products and Hessians are quicker on values that are stored column by column.
NARROW = 32
# A block of up to this many values is copied to the best layout, even if it could be read in place.
SMALL_CELLS = 2**19
# How many values are transposed at a time, and how many are squared or made absolute.
TRANSPOSED_CELLS = 2**16
MAPPED_CELLS = 2**19
# In a block this wide, with less than this share of its coefficients non-zero, it is quicker to
# select their columns than to read all.
MIN_PICKED_WIDTH = 1024
FEW_NONZERO = 0.03


def _with_constant(X: Tensor, shift: np.ndarray | None, dtype: torch.dtype) -> Tensor:
    """A copy of `X - shift` with a column of ones."""
    by_column = X.shape[1] <= NARROW or X.stride(0) < X.stride(1)
    copy = empty_matrix((X.shape[0], X.shape[1] + 1), dtype, X.device, by_column)
    # Transposing is quicker a few rows at a time, which stay in the cache.
    transposes = X.is_cpu and X.stride(1) == 1 and by_column and X.numel() > SMALL_CELLS
    size = TRANSPOSED_CELLS // X.shape[1] if transposes else X.shape[0] + 1
    for start in range(0, X.shape[0], size):
        copy[start : start + size, :-1] = X[start : start + size]
    if shift is not None and shift.any():
        copy[:, :-1] -= to_tensor(shift, X.device, dtype)
    copy[:, -1] = 1
    return copy


def _select(matrix: Tensor, rows: Tensor) -> Tensor:
    """Some rows of a matrix, read along its order in memory."""
    if matrix.stride(1) == 1:
        return matrix.index_select(0, rows)
    return matrix.T.gather(1, rows.expand(matrix.shape[1], -1)).T


class DenseBlock(Block):
    """The column of ones is stored if the values are a copy, and implied if they are the user's."""

    def __init__(self, X: Matrix, shift: np.ndarray | None, *args: Any) -> None:
        super().__init__(*args)
        # Casting to float32 before the transfer halves it, and the device may have no float64.
        casts_first = device_of(X) != self.device and shift is None
        X = to_tensor(X, self.device, self.dtype if casts_first else None)
        is_usable = shift is None and X.dtype == self.dtype and 1 in X.stride()
        self.has_constant = not is_usable or X.numel() <= SMALL_CELLS
        self._hold(_with_constant(X, shift, self.dtype) if self.has_constant else X)

    def _hold(self, X: Tensor) -> Self:
        self.X, self.panels = X, Panels(X)
        return self

    def logits(self, theta: Tensor) -> Tensor:
        if (width := theta.shape[1] - 1) >= MIN_PICKED_WIDTH:
            used = np.flatnonzero(theta.numpy()[:, :-1].any(0))
            if len(used) < min(FEW_NONZERO * width, MIN_PICKED_WIDTH):
                return self._take_columns(used).logits(theta[:, np.append(used, width)])
        theta = to_tensor(theta, self.device)
        if self.has_constant:
            return self.panels.times_transposed(theta)
        return self.panels.times_transposed(theta[:, :-1]).add_(theta[:, -1:])

    def gradient(self, values: Tensor) -> Tensor:
        sums = self.panels.times(values)
        return sums if self.has_constant else torch.cat([sums, values.sum(1, keepdim=True)], dim=1)

    def mapped(self, function: str) -> Products:
        return _Mapped(self, function)

    def features(self, rows: slice, center: np.ndarray) -> Tensor:
        X = self.X[rows]
        if self.has_constant and not center.any():
            return X.T
        return _with_constant(X[:, : len(center)], center, self.dtype).T

    def _take_rows(self, rows: Tensor) -> Self:
        return self._clone()._hold(_select(self.X, rows))

    def _take_columns(self, columns: np.ndarray) -> Self:
        columns = np.append(columns, self.X.shape[1] - 1) if self.has_constant else columns
        return self._clone()._hold(_select(self.X.T, to_tensor(columns, self.device)).T)

    def _converted(self, dtype: torch.dtype) -> Self:
        return self._clone()._hold(self.X.to(dtype))


class _Mapped:
    """A function of a block's values, made a few rows at a time to avoid a large temporary."""

    def __init__(self, block: DenseBlock, function: str) -> None:
        self.block, self.function = block, getattr(torch, function)

    def _parts(self) -> Iterator[tuple[slice, DenseBlock]]:
        X = self.block.X
        for rows in row_slices(X, cells=at_once(MAPPED_CELLS, X.device)):
            yield rows, self.block._clone()._hold(self.function(X[rows]))

    def logits(self, theta: Tensor) -> Tensor:
        return torch.cat([part.logits(theta) for _, part in self._parts()], dim=1)

    def gradient(self, values: Tensor) -> Tensor:
        return reduce(Tensor.add_, (part.gradient(values[:, rows]) for rows, part in self._parts()))
