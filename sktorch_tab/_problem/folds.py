"""The losses of many folds at many parameters, all in one pass. Folds are row weights.

Parameters are laid out (penalties, folds, logits, columns + 1). To `Loss`, the copies of a block's
rows for each penalty and fold are just more rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._data.blocks import Block
from .._data.device import to_tensor
from .._data.rows import LocalRows
from .hessian import chunk_rows
from .loss import Loss
from .objective import PROBABILITY_FLOOR, Objective, Position, new_key


class _Request(NamedTuple):
    counts: np.ndarray  # how often each fold has each row of X
    key: int
    at: Position


def _weights(block: Block, request: _Request) -> Tensor:
    def make() -> Tensor:
        counts = to_tensor(request.counts[:, block.positions], block.device)
        return block.weighted(counts.to(block.dtype))

    return block.cached("folds", request.key, make)


def _target(block: Block, loss: Loss, n_copies: int) -> Tensor:
    return block.cached(
        "targets", n_copies, lambda: loss.target(block.codes.repeat(1, n_copies), block.dtype)
    )


def _logits(block: Block, loss: Loss, theta: Tensor) -> tuple[Tensor, Tensor]:
    """Logits (logits, all copies of the rows), and their targets."""
    logits = block.logits(theta).reshape(loss.n_logits, -1)
    return logits, _target(block, loss, theta.shape[0] // loss.n_logits)


def _weighted(block: Block, request: _Request, values: Tensor) -> Tensor:
    """Apply the folds' weights. The result is (values * penalties * folds, rows)."""
    weights = _weights(block, request)
    return (values.view(-1, *weights.shape) * weights).flatten(0, 1)


def _evaluate(block: Block, at: Position) -> tuple[Tensor, Tensor]:
    return at.loss.evaluate(*_logits(block, at.loss, at.theta), at.floor)


def _residuals(block: Block, at: Position) -> Tensor:
    return block.cached("residuals", at.key, lambda: _evaluate(block, at)[1])


def _proba(block: Block, at: Position) -> Tensor:
    n_copies = at.theta.shape[0] // at.loss.n_logits
    return at.loss.proba(_residuals(block, at), _target(block, at.loss, n_copies))


def _gradient_terms(block: Block, request: _Request) -> list[Tensor]:
    values, residuals = _evaluate(block, request.at)
    block.cached("residuals", request.at.key, lambda: residuals)
    gradient = block.gradient(_weighted(block, request, residuals))
    return [_weighted(block, request, values).sum(1), gradient]


def _hessian_terms(block: Block, request: _Request) -> list[Tensor]:
    """The Hessian's blocks: one for each class, and then one for each pair of classes."""
    at = request.at
    curvatures = at.loss.variance(_residuals(block, at))
    proba = block.cached("anchor", at.key, lambda: _proba(block, at))
    if len(proba) > 1:
        pairs = [proba[k + 1 :] * -proba[k] for k in range(len(proba) - 1)]
        curvatures = torch.cat([curvatures, *pairs])
    curvatures = _weighted(block, request, curvatures)
    n_matrices, n_rows = curvatures.shape
    width = at.theta.shape[1]
    size = chunk_rows(width * min(width, n_matrices), block.device)
    total = curvatures.new_zeros(n_matrices, width * width)
    for rows in (slice(start, start + size) for start in range(0, n_rows, size)):
        features = block.features(rows, np.zeros(width - 1)).contiguous()
        # Both orders give the same product. Take the one with the smaller intermediate.
        if n_matrices < width:
            scaled = (curvatures[:, None, rows] * features).flatten(0, 1)
            total.view(-1, width).addmm_(scaled, features.T)
        else:
            total.addmm_(curvatures[:, rows], (features[:, None] * features).flatten(0, 1).T)
    return [total]


def _dual_terms(block: Block, request: _Request, anchor: Position, step: Tensor) -> list[Tensor]:
    loss = anchor.loss
    proba = _proba(block, request.at)
    move, target = _logits(block, loss, step)
    anchor_proba = block.cached("anchor", anchor.key, lambda: _proba(block, anchor))
    change = loss.curvature(anchor_proba, target, move)
    change, divergence = loss.dual_step(proba, change)
    gradient = block.gradient(_weighted(block, request, change))
    return [_weighted(block, request, divergence).sum(1), gradient]


class FoldLosses:
    """Each method returns means over the rows of each fold."""

    def __init__(self, objective: Objective, rows: LocalRows, counts: np.ndarray) -> None:
        """`counts` (folds, rows) says how often each fold has each row."""
        self.objective, self.rows, self.counts = objective, rows, counts
        self.key = new_key()
        targets = rows.targets
        self.totals = np.array([targets.totals_of(each) for each in counts])  # (folds, classes)
        self.row_share = rows.mean_weight / self.totals.sum(1)

    def _tensor(self, theta: np.ndarray) -> Tensor:
        return self.objective.tensor(theta.transpose(2, 0, 1, 3).reshape(-1, theta.shape[-1]))

    def _means(
        self, function: Callable[..., list[Tensor]], at: Position, *args: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        values, gradient = self.rows.sum(function, _Request(self.counts, self.key, at), *args)
        values = values.reshape(-1, len(self.counts)) * self.row_share
        gradient = gradient.reshape(at.loss.n_logits, *values.shape, -1).transpose(1, 2, 0, 3)
        return values, gradient * self.row_share[:, None, None]

    def position(self, theta: np.ndarray) -> Position:
        floor = PROBABILITY_FLOOR[self.rows.dtype]
        return Position(self.objective.loss, self._tensor(theta), floor, new_key())

    def evaluate(self, at: Position) -> tuple[np.ndarray, np.ndarray]:
        """The losses and their gradients."""
        return self._means(_gradient_terms, at)

    def dual(
        self, at: Position, anchor: Position, step: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The divergence of q = p + D X step, with D as at `anchor`, and the gradient it adds."""
        return self._means(_dual_terms, at, anchor, self._tensor(step))

    def hessians(self, at: Position) -> np.ndarray:
        """(penalties, folds, logits, columns + 1, logits, columns + 1)"""
        [blocks] = self.rows.sum(_hessian_terms, _Request(self.counts, self.key, at))
        n_logits, width = self.objective.shape
        which = np.diag(np.arange(n_logits))
        first, second = np.triu_indices(n_logits, 1)
        which[first, second] = which[second, first] = n_logits + np.arange(len(first))
        blocks = blocks.reshape(which.max() + 1, -1, len(self.counts), width, width)
        blocks = blocks * self.row_share[:, None, None]
        return blocks[which].transpose(2, 3, 0, 4, 1, 5)
