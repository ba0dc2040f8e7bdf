"""A block of sparse rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .blocks import Block
from .device import to_tensor
from .matrix import shift_sparse, transposed_view, with_values
from .sparse_products import SparseOperand

# Below this share of stored values, SciPy's sparse product beats a dense one.
THIN_DENSITY = 0.04


class SparseBlock(Block):
    def __init__(
        self,
        X: sp.csr_array,
        shift: np.ndarray | None,
        *args: Any,
        may_copy: bool,
        has_spare_memory: bool = True,
    ) -> None:
        """`may_copy` allows a copy of X by column, and `has_spare_memory` others that save time."""
        super().__init__(*args)
        self.may_copy, self.has_spare_memory = may_copy, has_spare_memory
        X = with_values(X, X.data.astype(f"f{self.dtype.itemsize}", copy=False))
        self._hold(X if shift is None else shift_sparse(X, shift))

    def _hold(self, X: Any, transposed: Any = None) -> Self:
        self.shape = X.shape
        self.is_thin = X.nnz < THIN_DENSITY * X.shape[0] * X.shape[1]
        transposed = transposed_view(X) if transposed is None else transposed
        self.rows = SparseOperand(X, self.device, self.may_copy, self.has_spare_memory)
        self.columns = SparseOperand(transposed, self.device, self.may_copy, self.has_spare_memory)
        return self

    def logits(self, theta: Tensor) -> Tensor:
        theta = to_tensor(theta, self.device)
        return self.rows.times(theta[:, :-1]).add_(theta[:, -1:].contiguous())

    def gradient(self, values: Tensor) -> Tensor:
        return torch.cat([self.columns.times(values), values.sum(1, keepdim=True)], dim=1)

    def like_logits(self, values: Tensor) -> Tensor:
        return values.T.contiguous().T

    def _with_values(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        is_copied = self.rows.X.format == self.columns.X.format
        transposed = self.columns.mapped(function) if is_copied else None
        return self._clone()._hold(self.rows.mapped(function), transposed)

    def mapped(self, function: str) -> Self:
        make = partial(self._with_values, getattr(np, function))
        return self.cached("mapped", function, make) if self.has_spare_memory else make()

    def _converted(self, dtype: torch.dtype) -> Self:
        return self._with_values(lambda values: values.astype(f"f{dtype.itemsize}"))

    def features(self, rows: slice, center: np.ndarray) -> Tensor:
        is_all = rows.indices(self.shape[0])[:2] == (0, self.shape[0])
        X = self.columns.X if is_all else self.rows.by_row()[rows].T
        dense = np.empty((X.shape[0] + 1, X.shape[1]), X.dtype)
        X.toarray(out=dense[:-1])
        dense[-1] = 1
        if (centered := np.flatnonzero(center)).size:
            dense[centered] -= center[centered, None].astype(X.dtype)
        return to_tensor(dense, self.device)

    def sparse_features(self, center: np.ndarray) -> sp.csr_array:
        """`features` of all rows, if `is_thin`. Only well-filled columns have a centre."""
        X = shift_sparse(self.rows.X, center).T.tocsr() if center.any() else self.columns.by_row()
        n_rows, n_columns = self.shape
        indices = np.append(X.indices, np.arange(n_rows, dtype=X.indices.dtype))
        bounds = np.append(X.indptr, X.indptr[-1:] + n_rows)
        parts = np.append(X.data, np.ones(n_rows)), indices, bounds
        return sp.csr_array(parts, (n_columns + 1, n_rows))

    def _take_rows(self, rows: Tensor) -> Self:
        clone = self._clone()
        clone.may_copy = False  # a sample is used too few times to repay a copy
        return clone._hold(self.rows.by_row()[rows.cpu().numpy()])

    def _take_columns(self, columns: np.ndarray) -> Self:
        if not len(columns):
            return self._clone()._hold(sp.csr_array((self.shape[0], 0), dtype=self.rows.X.dtype))
        if not self.may_copy:
            return self._clone()._hold(self.rows.X[:, columns])
        transposed = self.columns.by_row()[columns]
        clone = self._clone()
        clone.has_spare_memory = True  # a few columns take little memory
        return clone._hold(transposed.T, transposed)
