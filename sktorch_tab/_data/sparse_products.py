"""Products with a sparse matrix, by the quickest kernel for their size and type."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .device import to_tensor
from .matrix import with_values

# Below this many multiplications, SciPy's one thread is the quicker.
MIN_THREADED_WORK = 2**17
# Torch's threads need the matrix by row. A copy in that layout pays off after this many products.
PRODUCTS_PER_COPY = 16


class SparseOperand:
    """A sparse matrix in CSR or CSC format, which may convert itself to CSR for faster products."""

    def __init__(
        self, X: Any, device: torch.device, may_copy: bool, has_spare_memory: bool
    ) -> None:
        self.X, self.device = X, device
        self.may_copy, self.has_spare_memory = may_copy, has_spare_memory
        self.tensor: Tensor | None = None
        self.n_products = 0

    def by_row(self) -> sp.csr_array:
        if self.may_copy:
            self.X = self.X.tocsr()
        return self.X.tocsr()

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Any:
        """The matrix with a function of each stored value."""
        return with_values(self.X, function(self.X.data))

    def times(self, dense: Tensor) -> Tensor:
        """dense @ X.T"""
        n_results = dense.shape[0]
        self.n_products += n_results
        if self.tensor is None:
            if dense.is_cpu and not self._threads_pay(n_results):
                return torch.from_numpy((self.X @ dense.numpy().T).T)
            self.tensor = _to_torch(self.by_row(), self.device)
        if n_results == 1:
            return self.tensor.mv(dense[0])[None]
        X, table = self.tensor, dense.T.contiguous()
        if not (dense.is_cpu and dense.dtype == torch.float32):
            return (X @ table).T
        # A weighted `embedding_bag` is the same product, and has by far the fastest kernel.
        return embedding_bag(
            X.col_indices(),
            table,
            X.crow_indices(),
            mode="sum",
            per_sample_weights=X.values(),
            include_last_offset=True,
        ).T

    def _threads_pay(self, n_results: int) -> bool:
        can_copy = self.may_copy and self.has_spare_memory
        has_earned_copy = can_copy and self.n_products >= PRODUCTS_PER_COPY
        is_large = self.X.data.size * n_results >= MIN_THREADED_WORK
        return is_large and (self.X.format == "csr" or has_earned_copy)


def _to_torch(X: sp.csr_array, device: torch.device) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        bounds, columns, values = (
            to_tensor(each, device).contiguous() for each in (X.indptr, X.indices, X.data)
        )
        return torch.sparse_csr_tensor(bounds, columns, values, X.shape, check_invariants=False)
