"""The Hessian of the mean loss on a face, as a matrix."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._data.blocks import Block
from .._data.device import at_once, to_tensor
from .._data.products import gram
from .._data.sparse_block import SparseBlock
from .algebra import times
from .face import Face
from .objective import Objective
from .sample import Sampling, block_sample

# Hessians are summed over chunks of about this many values, which bounds their temporaries.
CHUNK_CELLS = 2**19
MIN_CHUNK_ROWS = 1024
# A column is centred anew once its mean makes up this share of its mean square.
OFF_CENTER = 0.99


class HessianRequest(NamedTuple):
    sampling: Sampling
    columns: np.ndarray | None  # None for all
    center: np.ndarray  # of those columns
    free: np.ndarray  # (logits, columns + 1)


class Hessian(NamedTuple):
    """`matrix` covers the face's free parameters, packed flat, with `center` subtracted from X."""

    matrix: np.ndarray
    center: np.ndarray
    mean_curvature: np.ndarray  # of each logit, (logits, 1)
    sampling: Sampling

    def times(self, step: np.ndarray, face: Face) -> np.ndarray:
        """The product with a step on the face, for uncentred columns."""
        centered = step.copy()
        centered[:, -1] += times(step, self.center)
        product = face.unpack(times(self.matrix, centered[face.free]))
        return (product + product[:, -1:] * self.center) * face.free


def chunk_rows(cells_per_row: int, device: torch.device) -> int:
    return max(at_once(CHUNK_CELLS, device) // cells_per_row // 64 * 64, MIN_CHUNK_ROWS)


def compute_hessian(objective: Objective, face: Face, sampling: Sampling) -> Hessian:
    """The Hessian about `objective.center`. It also moves that centre for the next call."""
    center = face.take(objective.center).copy()
    request = HessianRequest(sampling, face.columns_of_X, center[:-1], face.free)
    matrix, mean_curvature = objective.rows.mean(_hessian_terms, request)
    if objective.intercept.is_free:
        objective.center[face.columns] += _center_drift(matrix, face)
    return Hessian(matrix, center, mean_curvature, sampling)


def _center_drift(matrix: np.ndarray, face: Face) -> np.ndarray:
    """Each column's curvature-weighted mean, where that dwarfs its spread.

    An outlier drags the plain mean far from the other rows. Once it is classified confidently it
    has no curvature, and the rows that still have some are badly centred.
    """
    diagonal = matrix.diagonal()
    if len(face.free) == 1:
        is_off_center = matrix[-1, :-1] ** 2 > OFF_CENTER * diagonal[-1] * diagonal[:-1]
        if not is_off_center.any():
            return np.zeros(1)
    classes, columns = np.nonzero(face.free)
    intercepts = np.flatnonzero(columns == len(face.columns) - 1)[classes]
    weight = np.bincount(columns, diagonal[intercepts])
    total = np.bincount(columns, matrix[np.arange(len(matrix)), intercepts])
    square = np.bincount(columns, diagonal)
    mean = total / np.maximum(weight, 1e-300)
    mean[-1] = 0
    return mean * (mean * total > OFF_CENTER * square)


def _hessian_terms(block: Block, request: HessianRequest) -> list[Tensor]:
    sample = block_sample(block, request.sampling)
    drawn, n_rows = sample.block, sample.residuals.shape[1]
    variance = sample.reweighted(drawn.weighted(sample.loss.variance(sample.residuals)))
    row_values = [variance]
    curvature = variance.sum(1, keepdim=True)
    if len(variance) > 1:
        weights = sample.reweighted(drawn.weighted(torch.ones_like(variance[:1])))
        row_values.append(sample.proba * weights.sqrt_())
    part = sample.columns(request.columns)
    if isinstance(part, SparseBlock) and part.is_thin:
        features = part.sparse_features(request.center)
        arrays = (values.cpu().numpy() for values in row_values)
        return [_sparse_hessian(features, request.free, *arrays).to(curvature), curvature]
    size = chunk_rows(int(request.free.sum()) + 1, block.device)
    size = n_rows if n_rows < 2 * size else size
    total: Any = 0
    for rows in (slice(start, start + size) for start in range(0, n_rows, size)):
        features = part.features(rows, request.center)
        total += _dense_hessian(features, request.free, *(v[:, rows] for v in row_values))
    return [total, curvature]


def _dense_hessian(
    features: Tensor, free: np.ndarray, variance: Tensor, roots: Tensor | None = None
) -> Tensor:
    """The Hessian of some rows, given their `features` (columns + 1, rows).

    `variance` is weight * p(1 - p). `roots` is sqrt(weight) * p, or None for two classes.
    """
    if roots is None:
        features = features[: np.count_nonzero(free)]
        return gram(features * variance, features)
    features = features.contiguous()
    classes, columns = (to_tensor(i, features.device) for i in np.nonzero(free))

    def per_parameter(values: Tensor) -> Tensor:
        if free.all():
            return (values[:, None] * features).flatten(0, 1)
        return values.index_select(0, classes).mul_(features.index_select(0, columns))

    # Each class's own block comes from p(1 - p) directly, since p - p² would cancel.
    own, outer = per_parameter(variance) @ features.T, per_parameter(roots)
    return torch.where(classes[:, None] == classes, own[:, columns], gram(outer, outer).neg_())


def _sparse_hessian(
    features: sp.csr_array, free: np.ndarray, variance: np.ndarray, roots: np.ndarray | None = None
) -> Tensor:
    """`_dense_hessian` for features that are mostly zero."""
    classes, columns = np.nonzero(free)

    def per_parameter(values: np.ndarray) -> sp.csr_array:
        scaled = features[columns]
        scaled.data *= values[classes.repeat(np.diff(scaled.indptr)), scaled.indices]
        return scaled

    own = (per_parameter(variance) @ features.T).toarray()[:, columns]
    if roots is not None:
        outer = per_parameter(roots)
        own = np.where(classes[:, None] == classes, own, -(outer @ outer.T).toarray())
    return torch.from_numpy(own)


def _covariance_terms(block: Block, request: HessianRequest) -> list[Tensor]:
    sample = block_sample(block, request.sampling)
    variance = sample.reweighted(sample.block.weighted(sample.loss.variance(sample.residuals)))
    features = sample.columns(request.columns).features(slice(None), request.center)
    return [gram(features * variance.mean(0), features), variance @ features.T]


def within_class_covariance(objective: Objective, face: Face, sampling: Sampling) -> np.ndarray:
    """The mean of the classes' own blocks of the Hessian, each about its own centre."""
    center = face.take(objective.center)[:-1]
    request = HessianRequest(sampling, face.columns_of_X, center, face.free)
    matrix, totals = objective.rows.mean(_covariance_terms, request)
    if objective.intercept.is_free:
        between = torch.from_numpy(totals / np.sqrt(len(totals) * totals[:, -1:] + 1e-300))
        torch.from_numpy(matrix).addmm_(between.T, between, alpha=-1)
    matrix[-1] = matrix[:, -1] = 0
    return matrix
