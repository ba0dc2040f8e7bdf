"""How much each input column moves a network's predictions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from .._data.matrix import BLOCK_CELLS, Matrix, to_numpy
from .._data.targets import Targets
from .module_network import ModuleNetwork
from .network import Network
from .scaler import WIDE

MIN_ROWS, MAX_ROWS = 64, 2048  # of the sample, whatever the budget


def column_effects(
    network: Network | ModuleNetwork,
    X: Matrix,
    targets: Targets,
    sources: np.ndarray,
    budget: int,
    donors: Callable[[Matrix], Matrix] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Importance (sources,) and direction (logits, sources), from about `budget` predictions.

    `sources` gives the original column behind each column of X. Importance is the mean divergence
    between predictions before and after shuffling a column: permutation importance for log loss,
    without the noise of labels. Direction is the correlation of the changes in value and logit.
    Each member predicts rows of its own, so that the budget covers more of them. The shuffled
    values come from the sample, or from what `donors` makes of it.
    """
    n_sources, n_members = int(sources.max()) + 1, network.n_members
    feature_sources = sources[network.scaler.feature_columns()]
    wide = X.shape[1] > WIDE
    affordable = MAX_ROWS if wide else np.clip(budget // (n_sources + 1), MIN_ROWS, MAX_ROWS)
    n_rows, rows = -(-int(affordable) // n_members), targets.weighted_rows
    shares = None if targets.weights is None else targets.weights[rows] / targets.weights.sum()
    sample = X[np.random.default_rng(0).choice(rows, n_members * n_rows, p=shares)]
    if wide:
        return _linearised_effects(network, sample, feature_sources)
    direction = np.full((n_sources, network.loss.n_logits), np.nan)
    flat = network.scaler.features(sample, network.dtype)
    donated = network.scaler.features(donors(sample), network.dtype) if donors else flat
    donated = donated.roll(1, 0)
    # (members, width, 1, rows); the empty axis is for the shuffled column.
    features, shuffled = (
        part.view(n_members, n_rows, -1).mT.contiguous()[:, :, None] for part in (flat, donated)
    )
    owner = torch.from_numpy(feature_sources)[:, None, None]
    group = max(1, BLOCK_CELLS // 2 // (n_rows * network.row_cells * n_members))
    parts = []
    # Source -1 owns no feature, and gives the predictions without shuffling.
    for chosen in torch.arange(-1, n_sources, device="cpu").split(group):
        mixed = torch.where(owner == chosen[:, None], shuffled, features)
        parts.append(network.member_logits(mixed.flatten(2)).unflatten(2, (-1, n_rows)))
    logits = torch.cat(parts, dim=2).permute(2, 1, 0, 3).flatten(2)  # (1 + sources, logits, rows)

    log_proba = network.loss.log_proba(logits.double())
    divergence = (log_proba[0].exp() * (log_proba[0] - log_proba[1:])).sum(1).mean(1).clamp(min=0)
    # A source's direction is that of its first numeric feature; a category has none.
    numeric, first = np.unique(feature_sources[: len(network.scaler.numeric)], return_index=True)
    moved = network.loss.centered(logits[numeric + 1] - logits[0])
    step = (donated - flat).T[first, None]
    direction[numeric] = to_numpy(torch.cosine_similarity(moved, step, dim=2))
    return to_numpy(divergence), direction.T


def _linearised_effects(
    network: Network | ModuleNetwork, X: Matrix, feature_sources: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For too many columns to shuffle: each one's mean slope, times its spread."""
    features, n_logits = network.scaler.features(X, network.dtype), network.loss.n_logits
    values = features if sp.issparse(features) else to_numpy(features)
    mean = values.mean(axis=0)
    variance = np.maximum((values**2).mean(axis=0) - mean**2, 0)
    if isinstance(network, Network):
        slopes = _written_slopes(network, features[:MIN_ROWS], mean, np.sqrt(variance))
    else:
        slopes = _autograd_slopes(network, network.scaler.dense_features(X[:MIN_ROWS]))
    effects = network.loss.centered(np.array(slopes))
    importance = np.bincount(feature_sources, (effects**2).sum(0) * variance)
    direction = np.full((n_logits, len(importance)), np.nan)
    numeric = feature_sources[: len(network.scaler.numeric)]
    direction[:, numeric] = np.sign(effects[:, : len(numeric)])
    return importance, direction


def _written_slopes(
    network: Network, features: Any, mean: np.ndarray, spread: np.ndarray
) -> list[np.ndarray]:
    """For each logit, its slopes by feature, summed over some rows."""
    matrix = _first_layer_slopes(network, mean, spread)
    logits, backward = network.trace(network.batch(features))
    slopes = []
    for logit in range(logits.shape[1]):
        grad = torch.zeros_like(logits).index_fill_(1, torch.tensor(logit), 1)
        # The gradient of the first bias is that of the first layer's output.
        of_bias = backward(grad)[2 if network.embedding else 1]
        slopes.append(to_numpy((of_bias[:, None] @ matrix).sum((0, 1))))
    return slopes


@torch.enable_grad()
def _autograd_slopes(network: ModuleNetwork, features: torch.Tensor) -> list[np.ndarray]:
    totals = network.evaluate(features.requires_grad_().clone()).sum(0)
    gradient = partial(torch.autograd.grad, retain_graph=True, materialize_grads=True)
    return [to_numpy(gradient(total, features)[0].sum(0)) for total in totals]


def _first_layer_slopes(network: Network, mean: np.ndarray, spread: np.ndarray) -> torch.Tensor:
    """(M, units, features), with each embedded function as its secant across the usual values."""
    matrix, embedding = network.linears[0].matrix(), network.embedding
    if not embedding:
        return matrix
    n_columns, n_functions = embedding.n_columns, embedding.width
    ends = torch.from_numpy(np.c_[mean - spread, mean + spread][:n_columns]).to(matrix)
    rises = embedding.run(ends[None])[:, :n_functions].diff().view(len(matrix), 1, n_columns, -1)
    secants = (rises / ends.diff()).nan_to_num(0, 0, 0)
    slopes = matrix[:, :, n_functions:].clone()
    slopes[:, :, :n_columns] += (
        matrix[:, :, :n_functions].unflatten(2, (n_columns, -1)) * secants
    ).sum(3)
    return slopes
