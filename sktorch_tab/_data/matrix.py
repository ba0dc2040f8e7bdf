"""Numeric input as an array, a CSR matrix or a device tensor."""

import mmap
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils import check_array

from .device import at_once, device_of

Matrix: TypeAlias = Any  # np.ndarray | sp.csr_array | torch.Tensor off the CPU
BLOCK_CELLS = 2**20


def comes_from(value: Any, package: str) -> bool:
    """Whether the value's class is from a package, without importing that package."""
    return type(value).__module__.partition(".")[0] == package


def column_label(names: Any, index: int) -> str:
    return f"column {index}" if names is None else f"column {names[index]!r}"


def as_matrix(X: Any) -> Matrix:
    """Check the shape of numeric X. Arrays are not copied, and values are not yet read."""
    if isinstance(X, torch.Tensor):
        X = _from_tensor(X.detach())
        if isinstance(X, torch.Tensor):
            return X
    if sp.issparse(X):
        return _as_csr(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    array = np.asarray(X)
    if array.ndim != 2 or not array.size or array.dtype.kind == "c":
        check_array(array, dtype=None, ensure_all_finite=False)  # raises, in familiar words
    return array


def _from_tensor(X: torch.Tensor) -> Matrix:
    if X.dtype == torch.bfloat16:
        X = X.float()
    if X.layout != torch.strided:
        coo = X.to_sparse_coo().coalesce().cpu()
        return sp.coo_array((coo.values().numpy(), tuple(coo.indices().numpy())), shape=X.shape)
    usable = X.ndim == 2 and X.numel() and not X.is_complex()
    return X if usable and X.device.type != "cpu" else X.cpu().numpy()


def _as_csr(X: Any) -> sp.csr_array:
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind == "c":
        check_array(X, accept_sparse=True)
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    X = X.astype(dtype, copy=False)
    # A new wrapper would forget whether the format is known to be canonical.
    matrix = X if isinstance(X, sp.csr_array) else sp.csr_array(X)
    if not (X if X.format == "csr" else matrix).has_canonical_format:
        # Transposing twice sorts the indices in linear time.
        matrix = matrix.tocsc().tocsr() if matrix.nnz > X.shape[1] else matrix.copy()
        matrix.sum_duplicates()
    return matrix


def index_type(n_rows: int) -> type:
    """The type for row indices. Torch takes uint8 for a mask, and refuses other short types."""
    return np.int32 if n_rows < 2**31 else np.int64


def count_stored(X: Matrix) -> int:
    return X.nnz if sp.issparse(X) else X.shape[0] * X.shape[1]


def row_slices(X: Matrix, extra_width: int = 0, cells: int = BLOCK_CELLS) -> Iterator[slice]:
    """Cut X into even runs of rows of about `cells` values, with `extra_width` more per row."""
    n_rows = X.shape[0]
    n_blocks = max(1, round((count_stored(X) + n_rows * extra_width) / cells))
    size = -(-n_rows // n_blocks)
    size += -size % min(size, 64)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def sparse_rows(X: sp.csr_array, rows: slice) -> sp.csr_array:
    """`X[rows]` without a copy of the values."""
    bounds = X.indptr[rows.start : rows.stop + 1]
    if len(bounds) == len(X.indptr):
        return X
    span = slice(bounds[0], bounds[-1])
    parts = (X.data[span], X.indices[span], bounds - bounds[0])
    return _compressed(sp.csr_array, (len(bounds) - 1, X.shape[1]), *parts)


def transposed_view(X: Any) -> Any:
    kind = sp.csc_array if X.format == "csr" else sp.csr_array
    return _compressed(kind, X.shape[::-1], X.data, X.indices, X.indptr)


def with_values(X: Any, values: np.ndarray) -> Any:
    """A compressed matrix with other stored values, which shares X's indices."""
    return _compressed(type(X), X.shape, values, X.indices, X.indptr)


def _compressed(kind: Any, shape: tuple[int, ...], *parts: np.ndarray) -> Any:
    """Wrap `parts` without SciPy's constructor, which copies a short view of a long array."""
    matrix = kind(shape, dtype=parts[0].dtype)
    matrix.data, matrix.indices, matrix.indptr = parts
    return matrix


def shift_sparse(X: sp.csr_array, shift: np.ndarray) -> sp.csr_array:
    """`X - shift` in float64. It stays sparse if only well-filled columns are shifted."""
    shifted = np.flatnonzero(shift)
    columns, bounds = np.tile(shifted, X.shape[0]), np.arange(X.shape[0] + 1) * len(shifted)
    return X.astype(np.float64) - sp.csr_array((shift[columns], columns, bounds), X.shape)


def is_mapped(array: Any) -> bool:
    """Whether an array is backed by a memory-mapped file."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def to_numpy(X: Any) -> np.ndarray:
    """A dense host array of a matrix, or of a small part of one."""
    if sp.issparse(X):
        return X.toarray()
    if not isinstance(X, torch.Tensor):
        return np.asarray(X)
    return (X.float() if X.dtype == torch.bfloat16 else X).detach().cpu().numpy()


def codes_in(X: Matrix, column: int) -> np.ndarray:
    return to_numpy(X[:, [column]])[:, 0].astype(np.int64)


def require_finite(X: Matrix, names: Any, allow_nan: bool = False) -> None:
    """Raise an error that names the first column with an infinity or a NaN."""
    for rows in row_slices(X, cells=at_once(BLOCK_CELLS, device_of(X))):
        block = X[rows]
        if isinstance(block, torch.Tensor):
            # Check on the device, so that only a block with a bad value is fetched.
            is_bad = block.isinf() if allow_nan else ~block.isfinite()
            if not is_bad.any():
                continue
        values = block.data if sp.issparse(block) else to_numpy(block)
        bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
        if not bad.any():
            continue
        column = block.indices[bad][0] if sp.issparse(block) else np.nonzero(bad)[1][0]
        where = column_label(names, int(column))
        if np.isnan(values[bad][0]):
            raise ValueError(
                f"Input X contains NaN, in {where}. Fill missing values first (SimpleImputer in "
                "a Pipeline or ColumnTransformer, or skrub's tabular_pipeline), drop those rows, "
                "or use MLPClassifier, which accepts them."
            )
        raise ValueError(f"Input X contains infinity, in {where}. Replace it or drop those rows.")
