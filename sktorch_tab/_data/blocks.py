"""A block of rows on a device: the products that the exact solver needs of it."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .device import empty_like, to_tensor
from .matrix import Matrix, shift_sparse

# BLAS multiplies a vector by a tall matrix on one thread; a batch of shorter ones uses them all.
PANELS = 8
MIN_PANELLED_CELLS = 2**17
MAX_PANELLED_RESULT = 2**14


class Block:
    """Rows with their class codes and weights. Row values are laid out (k, rows)."""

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

    @cached_property
    def signs(self) -> Tensor:
        """Of two classes, +1 for the first and -1 for the second."""
        return self.codes.to(self.dtype).mul_(-2).add_(1)

    def weighted(self, values: Tensor) -> Tensor:
        return values if self.weights is None else values.mul_(self.weights)

    def times(self, coef: Tensor) -> Tensor:
        """coef (k, columns) @ X.T"""
        raise NotImplementedError

    def gather(self, values: Tensor) -> Tensor:
        """values (k, rows) @ X"""
        raise NotImplementedError

    def squared(self) -> "Block":
        """The block with each value squared."""
        raise NotImplementedError

    def take(self, rows: Tensor | slice, columns: Tensor | None) -> Tensor:
        """Some rows and columns, dense."""
        raise NotImplementedError

    def _with(self, **changes: Any) -> Any:
        twin = object.__new__(type(self))
        twin.__dict__ = vars(self) | changes
        return twin


def _panels(matrix: Tensor) -> tuple[Tensor, Tensor] | None:
    """A tall CPU matrix as equal panels (PANELS, rows, columns) and the few rows left over."""
    n_rows, n_columns = matrix.shape
    if n_rows * n_columns < MIN_PANELLED_CELLS or n_rows < 8 * PANELS or not matrix.is_cpu:
        return None
    main = n_rows - n_rows % PANELS
    return matrix[:main].view(PANELS, -1, n_columns), matrix[main:]


def panel_product(wide: Tensor, tall: Tensor) -> Tensor:
    """wide @ tall, where the shared axis is long."""
    if wide.shape[0] * tall.shape[1] > MAX_PANELLED_RESULT or not (parts := _panels(tall)):
        return wide.mm(tall)
    panels, rest = parts
    main = tall.shape[0] - rest.shape[0]
    product = torch.bmm(wide[:, :main].view(wide.shape[0], PANELS, -1).transpose(0, 1), panels).sum(
        0
    )
    return product.addmm_(wide[:, main:], rest) if rest.shape[0] else product


class DenseBlock(Block):
    def __init__(self, X: Matrix, shift: np.ndarray | None, *args: Any) -> None:
        super().__init__(*args)
        self.X = to_tensor(X, self.device)
        if shift is not None:
            self.X = self.X - to_tensor(shift, self.device)
        elif self.X.dtype != self.dtype or 1 not in self.X.stride():
            self.X = empty_like(self.X, self.dtype).copy_(self.X)

    def times(self, coef: Tensor) -> Tensor:
        if coef.shape[0] > 1 or not (parts := _panels(self.X)):
            return coef.mm(self.X.T)
        panels, rest = parts
        product = torch.bmm(coef.expand(PANELS, 1, -1), panels.mT).view(1, -1)
        return torch.cat([product, coef.mm(rest.T)], dim=1) if rest.shape[0] else product

    def gather(self, values: Tensor) -> Tensor:
        return panel_product(values, self.X)

    def squared(self) -> Block:
        return self._with(X=torch.square(self.X, out=empty_like(self.X, self.dtype)))

    def take(self, rows: Tensor | slice, columns: Tensor | None) -> Tensor:
        if isinstance(rows, slice):
            part = self.X[rows]
        elif self.X.stride(1) == 1:
            part = self.X.index_select(0, rows)
        else:
            part = self.X.T.gather(1, rows.expand(self.X.shape[1], -1)).T
        return part if columns is None else part[:, columns]


class SparseBlock(Block):
    def __init__(self, X: sp.csr_array, shift: np.ndarray | None, *args: Any) -> None:
        super().__init__(*args)
        X = X.astype(np.float32 if self.dtype == torch.float32 else np.float64, copy=False)
        self._hold(X if shift is None else shift_sparse(X, shift))

    def _hold(self, X: sp.csr_array) -> None:
        self.X, self.transposed = X, X.T
        # On the CPU, SciPy multiplies by the transpose without the copy that torch needs.
        self.tensors = None if self.device.type == "cpu" else self._on_device()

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
            return (self.tensors[side] @ dense.T).T.contiguous()
        product = (self.transposed if side else self.X) @ dense.numpy().T
        return torch.from_numpy(np.ascontiguousarray(product.T))

    def times(self, coef: Tensor) -> Tensor:
        return self._multiply(0, coef)

    def gather(self, values: Tensor) -> Tensor:
        return self._multiply(1, values)

    @cached_property
    def _squares(self) -> Block:
        twin = self._with()
        twin._hold(sp.csr_array((self.X.data**2, self.X.indices, self.X.indptr), self.X.shape))
        return twin

    def squared(self) -> Block:
        return self._squares

    def take(self, rows: Tensor | slice, columns: Tensor | None) -> Tensor:
        part = self.X[rows if isinstance(rows, slice) else rows.cpu().numpy()]
        part = part if columns is None else part[:, columns.cpu().numpy()]
        return to_tensor(part.toarray(), self.device)
