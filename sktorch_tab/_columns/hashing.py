"""A random-looking integer for each row, which depends on its values alone."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._data.device import at_once, device_of, float64_device, to_tensor
from .._data.matrix import Matrix, row_slices, to_numpy

GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64  # the usual multiplier, as a signed integer
HASHED_CELLS = 2**17  # in one block on the CPU


def scramble(bits: Tensor, odd: Tensor | int = GOLDEN_RATIO) -> Tensor:
    """A multiply-and-shift hash of int64 that leaves zero as it is."""
    bits = (bits ^ (bits >> 32)).mul_(odd).bitwise_xor_(bits >> 47).mul_(odd)
    return bits.bitwise_xor_(bits >> 29)


def hash_rows(X: Matrix) -> np.ndarray:
    """Sums of the cells' hashes, which are the same for sparse rows as for dense ones."""
    factors = scramble(torch.arange(1, X.shape[1] + 1, device="cpu")) | 1
    # Small results that outlive their block would fragment the heap, by twice the size of X.
    hashes = np.empty(X.shape[0], np.int64)
    for rows in row_slices(X, cells=at_once(HASHED_CELLS, device_of(X))):
        hashes[rows] = _hash_block(X[rows], factors)
    return hashes


def _hash_block(X: Matrix, factors: Tensor) -> np.ndarray:
    values = to_tensor(X.data) if sp.issparse(X) else to_tensor(X, float64_device(device_of(X)))
    # All NaNs become infinity, which no input holds. Adding zero gives -0.0 the bits of 0.0.
    bits = values.double().nan_to_num(np.inf).add_(0.0).view(torch.int64)
    if not sp.issparse(X):
        return to_numpy(scramble(bits, factors.to(bits.device)).sum(1))
    hashes = scramble(bits, factors[to_tensor(X.indices)]).numpy()
    return np.diff(np.append(0, hashes.cumsum())[X.indptr])
