"""Arithmetic on arrays of parameters, which may have ten entries or ten million.

NumPy is the quickest for small arrays. Large ones go to torch, which needs no temporaries and uses
every core. NumPy's BLAS would give them to threads of its own, which fight with torch's.
"""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import from_numpy

# The empirical sizes from which torch takes over dot products, and elementwise operations.
MIN_TORCH_DOT = 4096
MIN_TORCH_ELEMENTWISE = 2**15


def dot(a: np.ndarray, b: np.ndarray) -> float:
    if a.size < MIN_TORCH_DOT:
        return float(np.vdot(a, b))
    return float(from_numpy(a.ravel()).dot(from_numpy(b.ravel())))


def times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    if matrix.size < MIN_TORCH_DOT:
        return matrix.dot(vector)
    return from_numpy(matrix).mv(from_numpy(vector)).numpy()


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a * b, in the shape and type of a."""
    if a.size < MIN_TORCH_ELEMENTWISE:
        return np.multiply(a, b, dtype=a.dtype)
    return torch.mul(from_numpy(a), from_numpy(b), out=from_numpy(np.empty_like(a))).numpy()


def add_scaled(target: np.ndarray, values: np.ndarray, factor: float) -> np.ndarray:
    """target += values * factor"""
    if target.size < MIN_TORCH_ELEMENTWISE:
        target += values * factor
    else:
        from_numpy(target).add_(from_numpy(values), alpha=factor)
    return target


def add_product(target: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """target += a * b"""
    if target.size < MIN_TORCH_ELEMENTWISE:
        target += a * b
    else:
        from_numpy(target).addcmul_(from_numpy(a), from_numpy(b))
    return target


def converted(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The values in a float type, copied only if that is a change."""
    if values.size < MIN_TORCH_ELEMENTWISE or values.dtype == dtype:
        return values.astype(dtype, copy=False)
    return from_numpy(np.empty(values.shape, dtype)).copy_(from_numpy(values)).numpy()


def row_dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The dot product of each row of a with the same row of b."""
    if a.shape[1] < MIN_TORCH_DOT:
        return np.vecdot(a, b)
    return torch.bmm(from_numpy(a)[:, None], from_numpy(b)[:, None].mT).numpy().ravel()
