"""A block of rows on a device: the products that the exact solver needs of it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .device import empty_matrix, to_tensor
from .matrix import Matrix, shift_sparse
from .products import Panels

T = TypeVar("T")
# Up to this width, products and Hessians are quicker on values that are stored column by column.
NARROW = 32
# So few values are worth a copy in the best layout, even where they could be read in place.
SMALL_CELLS = 2**19
# Below this share of stored values, SciPy's sparse product beats a dense one.
THIN_DENSITY = 0.04


class Block(ABC):
    """Rows with their class codes and weights, and a last column of ones for the intercept.

    Parameters are laid out (k, columns + 1), and values for the rows (k, rows).
    """

    def __init__(
        self,
        codes: np.ndarray,
        weights: np.ndarray | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.device, self.dtype = device, dtype
        self.codes = to_tensor(codes, device)[None]
        self.weights = None if weights is None else to_tensor(weights, device).to(dtype)
        self.memo: dict[str, Any] = {}  # outlives the block; anything in it can be made again
        self.cache: dict[str, tuple[Any, Any]] | None = {}  # None where memory is short

    @abstractmethod
    def logits(self, theta: Tensor) -> Tensor:
        """theta @ X.T"""

    @abstractmethod
    def gradient(self, values: Tensor) -> Tensor:
        """values @ X"""

    @abstractmethod
    def mapped(self, function: str) -> Self:
        """The block of the values' 'square' or 'abs'."""

    @abstractmethod
    def features(self, rows: slice, center: np.ndarray) -> Tensor:
        """Some rows less `center`, as a dense (columns + 1, rows) that must not be changed."""

    @abstractmethod
    def _subset(self, rows: Tensor | None, columns: np.ndarray | None) -> Self: ...

    def cached(self, name: str, key: Any, make: Callable[[], T]) -> T:
        """`make()`, or its result if the last call under this name had the same key."""
        if self.cache is None:
            return make()
        if name not in self.cache or self.cache[name][0] != key:
            self.cache[name] = key, make()
        return self.cache[name][1]

    def weighted(self, values: Tensor) -> Tensor:
        return values if self.weights is None else values * self.weights

    def with_rows(self, rows: Tensor | None) -> Self:
        if rows is None:
            return self._twin()
        twin = self._subset(rows, None)
        twin.codes = self.codes.index_select(1, rows)
        twin.weights = None if self.weights is None else self.weights.index_select(0, rows)
        return twin

    def with_columns(self, columns: np.ndarray | None) -> Self:
        return self if columns is None else self._subset(None, columns)

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self) | {"cache": {}, "memo": {}}
        return twin


def _with_constant(X: Tensor, shift: np.ndarray | None, dtype: torch.dtype) -> Tensor:
    """A copy of `X - shift` with a column of ones."""
    by_column = X.shape[1] <= NARROW or X.stride(0) < X.stride(1)
    copy = empty_matrix((X.shape[0], X.shape[1] + 1), dtype, X.device, by_column)
    copy[:, :-1] = X
    if shift is not None and shift.any():
        copy[:, :-1] -= to_tensor(shift, X.device).to(dtype)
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
        X = to_tensor(X, self.device)
        is_usable = shift is None and X.dtype == self.dtype and 1 in X.stride()
        self.has_constant = not is_usable or X.numel() <= SMALL_CELLS
        self._hold(_with_constant(X, shift, self.dtype) if self.has_constant else X)

    def _hold(self, X: Tensor) -> Self:
        self.X, self.panels = X, Panels(X)
        return self

    def logits(self, theta: Tensor) -> Tensor:
        theta = theta.to(self.device)
        if self.has_constant:
            return self.panels.across(theta)
        return self.panels.across(theta[:, :-1]).add_(theta[:, -1:])

    def gradient(self, values: Tensor) -> Tensor:
        sums = self.panels.along(values)
        return sums if self.has_constant else torch.cat([sums, values.sum(1, keepdim=True)], dim=1)

    def mapped(self, function: str) -> Self:
        X = self.X
        result = empty_matrix(X.shape, self.dtype, self.device, X.stride(0) < X.stride(1))
        return self._twin()._hold(getattr(torch, function)(X, out=result))

    def features(self, rows: slice, center: np.ndarray) -> Tensor:
        X = self.X[rows]
        if self.has_constant and not center.any():
            return X.T
        return _with_constant(X[:, : len(center)], center, self.dtype).T

    def _subset(self, rows: Tensor | None, columns: np.ndarray | None) -> Self:
        X = self.X
        if columns is not None:
            columns = np.append(columns, X.shape[1] - 1) if self.has_constant else columns
            X = _select(X.T, to_tensor(columns, self.device)).T
        return self._twin()._hold(X if rows is None else _select(X, rows))


class SparseBlock(Block):
    def __init__(self, X: sp.csr_array, shift: np.ndarray | None, *args: Any) -> None:
        super().__init__(*args)
        X = X.astype(np.float32 if self.dtype == torch.float32 else np.float64, copy=False)
        self._hold(X if shift is None else shift_sparse(X, shift))

    def _hold(self, X: sp.csr_array) -> Self:
        self.X, self.transposed = X, X.T
        self.is_thin = X.nnz < THIN_DENSITY * X.shape[0] * X.shape[1]
        # On the CPU, SciPy multiplies by the transpose without the copy that torch needs.
        self.tensors = None if self.device.type == "cpu" else self._on_device()
        return self

    def _on_device(self) -> list[Tensor]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return [
                torch.sparse_csr_tensor(
                    to_tensor(X.indptr, self.device),
                    to_tensor(X.indices, self.device),
                    to_tensor(X.data, self.device),
                    size=X.shape,
                    check_invariants=False,
                )
                for X in (self.X, self.transposed.tocsr())
            ]

    def _multiply(self, side: int, dense: Tensor) -> Tensor:
        if self.tensors:
            return (self.tensors[side] @ dense.T).T
        return torch.from_numpy(((self.transposed if side else self.X) @ dense.numpy().T).T)

    def logits(self, theta: Tensor) -> Tensor:
        theta = theta.to(self.device)
        return self._multiply(0, theta[:, :-1]).contiguous().add_(theta[:, -1:])

    def gradient(self, values: Tensor) -> Tensor:
        return torch.cat([self._multiply(1, values), values.sum(1, keepdim=True)], dim=1)

    def mapped(self, function: str) -> Self:
        def make() -> Any:
            parts = getattr(np, function)(self.X.data), self.X.indices, self.X.indptr
            return self._twin()._hold(sp.csr_array(parts, self.X.shape))

        return self.cached("mapped", function, make)

    def features(self, rows: slice, center: np.ndarray) -> Tensor:
        return _with_constant(to_tensor(self.X[rows].toarray(), self.device), center, self.dtype).T

    def sparse_features(self, center: np.ndarray) -> sp.csr_array:
        """`features` of all rows, if `is_thin`. Only well-filled columns have a centre."""
        constant = sp.csr_array(np.ones((1, self.X.shape[0])))
        centered = shift_sparse(self.X, center) if center.any() else self.X
        return sp.vstack([centered.T.tocsr(), constant], format="csr")

    def _subset(self, rows: Tensor | None, columns: np.ndarray | None) -> Self:
        X = self.X if rows is None else self.X[rows.cpu().numpy()]
        if columns is not None:
            X = X[:, columns] if len(columns) else sp.csr_array((X.shape[0], 0), dtype=X.dtype)
        return self._twin()._hold(X)
