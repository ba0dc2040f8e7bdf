"""How much each input column moves a network's predictions."""

import numpy as np
import torch
from torch import Tensor

from .._data.matrix import BLOCK_CELLS, Matrix, to_numpy
from .._data.targets import Targets
from .network import Network
from .scaler import WIDE

MIN_ROWS, MAX_ROWS = 64, 2048


def column_effects(
    network: Network, X: Matrix, targets: Targets, sources: np.ndarray, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Importance (sources,) and direction (logits, sources), from about `budget` predictions.

    `sources` gives the original column behind each column of X. Importance is the mean divergence
    between predictions before and after shuffling a column: permutation importance for log loss,
    without the noise of labels. Direction is the correlation of the changes in value and logit.
    Each member predicts rows of its own, so that the budget covers more of them.
    """
    n_sources, n_members = int(sources.max()) + 1, network.n_members
    feature_sources = sources[network.scaler.feature_columns()]
    direction = np.full((n_sources, network.widths[-1]), np.nan)
    if X.shape[1] > WIDE:
        # Too many columns to shuffle. With so many, what they start with is next to nothing.
        squares = to_numpy(network.linears[0].weight.square().sum((0, 1)))
        return np.bincount(feature_sources, squares, n_sources), direction.T

    n_rows = -(-int(np.clip(budget // (n_sources + 1), MIN_ROWS, MAX_ROWS)) // n_members)
    rows = targets.weighted_rows
    shares = None if targets.weights is None else targets.weights[rows] / targets.weights.sum()
    sample = np.random.default_rng(0).choice(rows, n_members * n_rows, p=shares)
    flat = network.scaler.features(X[sample], network.linears[0].weight.dtype)
    # (members, width, 1, rows); the empty axis is for the shuffled column.
    features, shuffled = (
        part.view(n_members, n_rows, -1).mT.contiguous()[:, :, None]
        for part in (flat, flat.roll(1, 0))
    )
    owner = torch.from_numpy(feature_sources)[:, None, None]
    group = max(1, BLOCK_CELLS // 2 // (n_rows * network.row_cells * n_members))
    parts = []
    # Source -1 owns no feature, and gives the predictions without shuffling.
    for chosen in torch.arange(-1, n_sources, device="cpu").split(group):
        mixed = torch.where(owner == chosen[:, None], shuffled, features)
        parts.append(network.trace(mixed.flatten(2))[0].unflatten(2, (-1, n_rows)))
    logits = torch.cat(parts, dim=2).permute(2, 1, 0, 3).flatten(2)  # (1 + sources, logits, rows)

    log_proba = _log_proba(logits)
    divergence = (log_proba[0].exp() * (log_proba[0] - log_proba[1:])).sum(1).mean(1).clamp(min=0)
    # A source's direction is that of its first numeric feature; a category has none.
    numeric, first = np.unique(feature_sources[: len(network.scaler.numeric)], return_index=True)
    moved = logits[numeric + 1] - logits[0]
    moved = moved - moved.mean(1, keepdim=True) if moved.shape[1] > 1 else moved
    step = (flat.roll(1, 0) - flat).T[first, None]
    direction[numeric] = to_numpy(torch.cosine_similarity(moved, step, dim=2))
    return to_numpy(divergence), direction.T


def _log_proba(logits: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
    return logits.double().log_softmax(1)
