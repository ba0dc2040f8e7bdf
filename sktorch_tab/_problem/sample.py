"""Importance sampling of the rows from which a Hessian is computed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._data.blocks import Block
from .algebra import dot
from .loss import Loss
from .objective import Objective, Point, Position, block_residuals, block_target

# Added to each row's residual, scaled to a mean of 1, so that well-fitted rows can be drawn too.
UNIFORM_SHARE = 1.0
MIN_ROWS_PER_BLOCK = 8
FIXED_POINT_ONE = 2**32


class Sampling(NamedTuple):
    """Where the curvature is taken, and how its rows are drawn. The draw is deterministic."""

    at: Position
    share: float  # of the rows
    # Moving the probabilities this far towards the labels gives misclassified rows some curvature.
    damping: float
    center: np.ndarray  # these two standardise the rows
    scale: np.ndarray

    @property
    def key(self) -> tuple[int, float, float]:
        return self.at.key, self.share, self.damping


def sampling_at(
    objective: Objective, point: Point, share: float = 1.0, damping: float = 0.0
) -> Sampling:
    return Sampling(point.position, share, damping, *objective.standardization)


class Sample:
    def __init__(
        self,
        block: Block,
        loss: Loss,
        residuals: Tensor,
        rows: Tensor | None,
        inverse_chance: Tensor | None,
    ) -> None:
        """`rows` is None for all rows. `inverse_chance` is 1 / each one's chance of being drawn."""
        # Always a new object, or the block's cache would hold a cycle that outlives the fit.
        self.block = block.with_rows(rows)
        self.loss, self.rows, self.inverse_chance = loss, rows, inverse_chance
        self.residuals = self.take(residuals)
        self.target = block_target(block if rows is None else self.block, loss)

    @cached_property
    def proba(self) -> Tensor:
        return self.loss.proba(self.residuals, self.target)

    def take(self, values: Tensor) -> Tensor:
        return values if self.rows is None else values.index_select(1, self.rows)

    def columns(self, columns: np.ndarray | None) -> Block:
        return self.block if columns is None else self.block.with_columns(columns)

    def reweighted(self, values: Tensor) -> Tensor:
        """Weight the drawn rows' values in place, so that their sum estimates the block's."""
        return values if self.inverse_chance is None else values.mul_(self.inverse_chance)


def block_sample(block: Block, sampling: Sampling) -> Sample:
    return block.cached("sample", sampling.key, lambda: _draw(block, sampling))


def _draw(block: Block, sampling: Sampling) -> Sample:
    """Draw rows in proportion to residual times squared norm, by systematic sampling."""
    loss, residuals = sampling.at.loss, block_residuals(block, sampling.at)
    residuals = residuals * (1 - sampling.damping) if sampling.damping else residuals
    if sampling.share == 1:
        return Sample(block, loss, residuals, None, None)
    norms, total_norm = _row_norms(block, sampling)
    sizes = block.weighted(residuals.abs())
    # Each class counts alike, however little curvature it has.
    class_factors = sizes.sum(1).add_(1e-30).reciprocal_().mul_(len(norms) / len(sizes))
    score = (class_factors @ sizes).add_(UNIFORM_SHARE).mul_(norms)
    quota = max(sampling.share * total_norm, MIN_ROWS_PER_BLOCK)
    chance = score.div_(score.sum()).mul_(quota).clamp_(max=1)
    # A row is taken where the running total passes a half. Integers add up exactly on any device.
    running_total = (chance * FIXED_POINT_ONE).long().cumsum(0)
    half = FIXED_POINT_ONE // 2
    marks = torch.arange(
        half, max(int(running_total[-1]), half), FIXED_POINT_ONE, device=block.device
    )
    rows = torch.searchsorted(running_total, marks)
    return Sample(block, loss, residuals, rows, chance.index_select(0, rows).reciprocal_())


def _row_norms(block: Block, sampling: Sampling) -> tuple[Tensor, float]:
    """Mean squares of the standardised rows, and their sum. Rare categories have large ones."""
    if "norms" not in block.memo:
        center, weights = sampling.center, sampling.scale**-2.0
        weights /= np.count_nonzero(weights)
        linear = np.append(-2 * (center * weights)[:-1], dot(center * weights, center))
        of_squares, of_values = (
            torch.from_numpy(v[None]).to(block.dtype) for v in (weights, linear)
        )
        norms = block.mapped("square").logits(of_squares)[0]
        if center.any():
            norms.add_(block.logits(of_values)[0]).clamp_(min=weights[-1])
        block.memo["norms"] = norms, float(block.weighted(norms).sum())
    return block.memo["norms"]
