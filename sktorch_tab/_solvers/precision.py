"""The precision of the passes, and what rounding in that precision can hide."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .._data.blocks import Block
from .._data.moments import Moments, column_moments
from .._data.rows import Rows
from .._problem.objective import Intercept, Objective, Point, Position, block_residuals, dot
from .._problem.penalty import ElasticNet
from .model import Model

# Float32 serves while the gap that its rounding can hide is below this.
FLOAT32_GAP = 2.5e-8
# A float32 Hessian cannot tell a direction that is flatter than this from a flat one.
FLOAT32_INFLATION = 1e6
# It cannot resolve the loss of rows that are this well classified either.
FLOAT32_LOSS = 1e-3


def choose_precision(
    rows: Rows,
    names: list[str] | None,
    intercept: Intercept,
    penalties: Sequence[ElasticNet],
    goal: float,
) -> Moments:
    """Set the precision of the first passes, and measure the columns."""
    # Only an L2 penalty limits what float32's rounding can hide.
    may_round = goal >= FLOAT32_GAP and all(n.strength and not n.l1_ratio for n in penalties)
    may_round &= all(np.all((n.factor > 0) | (n.low == n.high)) for n in penalties)
    if may_round and rows.float32_is_faster():
        rows.set_precision(torch.float32, None)
    moments = column_moments(rows, names)
    if not (may_round and moments.fit_float32):
        rows.set_precision(torch.float64, moments.shift if intercept.is_free else None)
    return moments


def use_float64(rows: Rows) -> bool:
    """Returns whether that is a change."""
    was_coarse = rows.dtype != torch.float64
    rows.set_precision(torch.float64, rows.shift)
    return was_coarse


def is_too_coarse(objective: Objective, model: Model, point: Point) -> bool:
    if objective.rows.dtype == torch.float64:
        return False
    return (
        point.value < FLOAT32_LOSS
        or (model.factor is not None and model.factor.inflation > FLOAT32_INFLATION)
        or gradient_noise(objective, model) > FLOAT32_GAP * point.value
    )


def _relative_error(rows: Rows) -> float:
    """Of a sum over the rows. Float64 has the digits to allow for long sums of sorted rows."""
    margin = 1 if rows.dtype == torch.float32 else 8 + rows.n_rows**0.5 / 4
    return margin * torch.finfo(rows.dtype).eps


def _absolute_terms(block: Block, at: Position) -> list[Tensor]:
    variance = at.loss.variance(block_residuals(block, at))
    return [block.mapped("abs").gradient(block.weighted(variance))]


def gradient_error(objective: Objective, model: Model, at: Position | None = None) -> np.ndarray:
    """The rounding error of each entry of the gradient, in the shape of the face.

    An entry is a mean of residuals times values, and near the optimum the residuals are as large as
    the curvatures. The size of its terms is measured `at` a position if one is given. Otherwise it
    is bounded by the Cauchy-Schwarz inequality, which is free, but loose where a row is an outlier.
    """
    free = model.face.free
    if at is None:
        size = model.mean_curvature**0.5 * model.magnitude
    else:
        size = 2 * model.face.take(objective.rows.mean(_absolute_terms, at)[0]) * free
    if len(size) > 1:
        # A column's gradients sum to zero, so the one that is held has the errors of the others.
        size += ~free * (free.sum(0) == len(free) - 1) * size.sum(0)
    return _relative_error(objective.rows) * size


def gradient_noise(objective: Objective, model: Model) -> float:
    """The decrease that errors of that size could hide."""
    return _relative_error(objective.rows) ** 2 * model.mean_curvature.mean() * model.inflation


def _terms(objective: Objective, model: Model, point: Point) -> np.ndarray:
    """The size of each term of the logits as the user computes them, weighted by curvature."""
    shift = np.abs(model.face.take(objective.shift)) * model.mean_curvature**0.5
    return np.abs(model.face.take(point.theta)) * (model.magnitude + shift)


def _storage_gap(objective: Objective, model: Model, point: Point, dtype: type) -> float:
    """The relative rise of the objective when those terms are rounded to `dtype`."""
    terms = _terms(objective, model, point)
    return float(np.finfo(dtype).epsneg) ** 2 * (dot(terms, terms) / point.value + 1)


def float32_gap(objective: Objective, model: Model, point: Point) -> float:
    """What it would add to the gap to keep the coefficients in float32."""
    moments = objective.moments
    largest_values = np.sqrt((moments.variance + moments.mean**2) * objective.rows.n_rows)
    largest_logit = np.einsum("kj,j", np.abs(point.theta[:, :-1]), largest_values).max()
    # An outlier has no curvature to show for it, yet rounding could move it across the boundary.
    if largest_logit * np.finfo(np.float32).eps > 1:
        return np.inf
    return _storage_gap(objective, model, point, np.float32)


def value_noise(objective: Objective, model: Model, point: Point) -> float:
    """The rounding error of the objective's value."""
    terms = dot(_terms(objective, model, point).sum(1), model.mean_curvature**0.5)
    return 8 * torch.finfo(objective.rows.dtype).eps * (point.value + terms)


def rounding_gap(objective: Objective, model: Model, point: Point) -> float:
    """The relative gap that no step can remove: of the gradient, the coefficients and the value."""
    epsilon = np.finfo(np.float64).eps
    stored = _storage_gap(objective, model, point, np.float64)
    # Errors in the rows' losses have random signs, so most of them cancel.
    in_float64 = (
        value_noise(objective, model, point) * epsilon / torch.finfo(objective.rows.dtype).eps
    )
    measured = 4 * epsilon + in_float64 / objective.rows.n_rows**0.5 / point.value
    return add_gaps(gradient_noise(objective, model) / point.value, stored) + measured


def add_gaps(*gaps: float) -> float:
    """The gap of several errors together. A gap is a squared distance, so their roots add."""
    return sum(gap**0.5 for gap in gaps) ** 2
