"""The middle of a sandwich covariance: the covariance of the scores, by row or by cluster."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from .._data.blocks import Block
from .._data.device import CPU, to_tensor
from .._data.memory import require_memory
from .._problem.hessian import CHUNK_CELLS
from .._problem.objective import Objective, Position, block_residuals


class _Request(NamedTuple):
    at: Position
    center: np.ndarray
    estimated: np.ndarray  # a mask (logits, columns + 1)
    clusters: np.ndarray | None  # each row's cluster, numbered from 0


def _score_terms(block: Block, request: _Request) -> list[Tensor]:
    """The sum of the scores' outer products, or with clusters, the sum of scores in each."""
    residuals, device = block_residuals(block, request.at), block.device
    logits, columns = (to_tensor(each, device) for each in np.nonzero(request.estimated))
    clusters = request.clusters
    size = max(CHUNK_CELLS // len(logits), 1)
    width = len(logits) if clusters is None else clusters.max() + 1
    total = residuals.new_zeros(len(logits), width)
    weighted = block.weighted(residuals)
    for start in range(0, residuals.shape[1], size):
        rows = slice(start, start + size)
        features = block.features(rows, request.center)[columns]
        scores = features * weighted[logits, rows]
        if clusters is None:
            total.addmm_(scores, (features * residuals[logits, rows]).T)
        else:
            total.index_add_(1, to_tensor(clusters[block.positions][rows], device), scores)
    return [total]


def score_covariance(
    objective: Objective,
    at: Position,
    center: np.ndarray,
    estimated: np.ndarray,
    clusters: np.ndarray | None,
) -> np.ndarray:
    """Per unit of weight: White's HC0, or clustered with the usual small-sample correction."""
    rows, n_parameters = objective.rows, int(estimated.sum())
    if clusters is not None:
        require_memory(24.0 * n_parameters * (clusters.max() + 1), CPU, "Use fewer groups.")
    [total] = rows.mean(_score_terms, _Request(at, center[:-1], estimated, clusters))
    if clusters is None:
        return total
    weight, n_clusters = rows.totals.sum(), np.count_nonzero(total.any(0))
    if n_clusters < 2:
        raise ValueError("Clustered errors need at least 2 groups, and are reliable from about 50.")
    # Weights that have been normalised do not make the sample smaller.
    n_rows = max(weight, rows.n_rows)
    newton_step = n_clusters / (n_clusters - 1) * (n_rows - 1) / (n_rows - n_parameters)
    return newton_step * weight * total @ total.T
