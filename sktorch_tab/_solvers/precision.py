"""The precision of the passes, and what rounding in that precision can hide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._data.blocks import Block
from .._data.matrix import column_label
from .._data.moments import Moments, column_moments
from .._data.rows import Rows
from .._problem.algebra import dot, product, times
from .._problem.face import Face
from .._problem.objective import Intercept, Objective, Point, Position, block_residuals
from .._problem.penalty import ElasticNet
from .model import Model

# Float32 is used only while the relative gap that its rounding can hide is below this.
FLOAT32_GAP = 2.5e-8
# Above this variance inflation, a float32 Hessian cannot be told from a singular one.
FLOAT32_INFLATION = 1e6
# Below this objective, the rows are classified too well for float32 to resolve their loss.
FLOAT32_LOSS = 1e-3
SMALLEST_SQUARE = 1e-300
EPSILON = {torch.float32: 2.0**-23, torch.float64: 2.0**-52}


def choose_precision(
    rows: Rows,
    names: list[str] | None,
    intercept: Intercept,
    penalties: Sequence[ElasticNet],
    goal: float,
) -> Moments:
    """Set the precision of the first passes, and measure the columns."""
    # Only an L2 penalty limits what float32's rounding can hide.
    may_use_float32 = goal >= FLOAT32_GAP and all(n.strength and not n.l1_ratio for n in penalties)
    may_use_float32 &= all(np.all((n.factor > 0) | (n.low == n.high)) for n in penalties)
    if rows.is_sparse:
        # Sparse products add a column's terms one by one, which is too inexact in float32.
        may_use_float32 = False
        rows.set_precision(torch.float64, None)
    if may_use_float32 and rows.float32_is_faster():
        rows.set_precision(torch.float32, None)
    moments = column_moments(rows, names)
    _refuse_underflow(moments, names, penalties)
    if not (may_use_float32 and moments.fit_float32):
        rows.set_precision(torch.float64, moments.shift if intercept.is_free else None)
    return moments


def _refuse_underflow(
    moments: Moments, names: list[str] | None, penalties: Sequence[ElasticNet]
) -> None:
    """A column whose squares underflow looks constant. Only a penalty makes that harmless."""
    is_tiny = (moments.mean != 0) & (moments.variance + moments.mean**2 < SMALLEST_SQUARE)
    for penalty in penalties if is_tiny.any() else ():
        if (is_lost := is_tiny & (penalty.strength * penalty.factor == 0)).any():
            where = column_label(names, int(is_lost.argmax()))
            raise ValueError(f"Input X has values too small to square in {where}. Rescale it.")


def product_precision(objective: Objective, face: Face, exact: Face | None) -> torch.dtype:
    """The type of Hessian-vector products. They only propose steps, so float32 is often enough.

    Rounding to it saves time for sparse rows and many classes.
    """
    is_ridge = face.penalty.is_smooth and face.l2[:-1].all() and exact is None
    pays = objective.rows.is_sparse and len(face.free) > 1
    is_safe = is_ridge and objective.moments.fit_float32
    return torch.float32 if pays and is_safe else objective.rows.dtype


def use_float64(rows: Rows) -> bool:
    """Switch the passes to float64, and return whether they were in float32."""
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


def relative_error(rows: Rows) -> float:
    """The relative rounding error of a sum over the rows.

    Float64 has digits to spare, so it takes a margin for long sums of sorted rows.
    """
    margin = 1 if rows.dtype == torch.float32 else 8 + rows.n_rows**0.5 / 4
    return margin * EPSILON[rows.dtype]


def _absolute_terms(block: Block, at: Position) -> list[Tensor]:
    variance = at.loss.variance(block_residuals(block, at))
    return [block.mapped("abs").gradient(block.weighted(variance))]


def gradient_error(objective: Objective, model: Model, at: Position | None = None) -> np.ndarray:
    """The rounding error of each entry of the gradient, in the shape of the face.

    An entry is a mean of residuals times values, and near the optimum the residuals are about as
    large as the curvatures. Given a position `at`, one pass measures the size of those terms.
    Otherwise the Cauchy-Schwarz inequality bounds it at no cost, but loosely if there are outliers.
    """
    free = model.face.free
    if at is None:
        size = model.mean_curvature**0.5 * model.column_rms
    else:
        size = 2 * model.face.take(objective.rows.mean(_absolute_terms, at)[0]) * free
    if len(size) > 1 and not free.all():
        # A column's gradients sum to zero over the classes. So if only one class is not free, its
        # error is the sum of the others'.
        size += ~free * (free.sum(0) == len(free) - 1) * size.sum(0)
    size *= relative_error(objective.rows)
    return size


def gradient_noise(objective: Objective, model: Model) -> float:
    """The decrease of the objective that the gradient's rounding errors could hide."""
    return relative_error(objective.rows) ** 2 * model.mean_curvature.mean() * model.inflation


def _logit_terms(objective: Objective, model: Model, point: Point) -> np.ndarray:
    """The size of each term of the logits as the user computes them, weighted by curvature."""
    column_rms = model.column_rms
    if objective.rows.shift is not None:
        column_rms = (
            column_rms + np.abs(model.face.take(objective.shift)) * model.mean_curvature**0.5
        )
    return product(np.abs(model.face.take(point.theta)), column_rms)


def _value_noise(terms: np.ndarray, model: Model, point: Point) -> float:
    """`value_noise`, in units of machine epsilon."""
    return 8 * (point.value + dot(terms.sum(1), model.mean_curvature**0.5))


def value_noise(objective: Objective, model: Model, point: Point) -> float:
    """The rounding error of the objective's value."""
    terms = _logit_terms(objective, model, point)
    return EPSILON[objective.rows.dtype] * _value_noise(terms, model, point)


def rounding_gaps(objective: Objective, model: Model, point: Point) -> tuple[float, float]:
    """The relative gap that no step can remove, and what float32 coefficients would add to it.

    The first is from the rounding of the gradient, the coefficients and the value.
    """
    terms, n_rows = _logit_terms(objective, model, point), objective.rows.n_rows
    epsilon, epsilon32 = EPSILON[torch.float64], EPSILON[torch.float32]
    # The relative rise of the objective when each term is rounded, for an epsilon of 1.
    stored = (dot(terms, terms) / point.value + 1) / 4
    # Errors in the rows' losses have random signs, so most of them cancel.
    measured = epsilon * (4 + _value_noise(terms, model, point) / n_rows**0.5 / point.value)
    gap = add_gaps(gradient_noise(objective, model) / point.value, epsilon**2 * stored) + measured

    # The estimate above is weighted by curvature, so it misses a confidently classified outlier.
    # Rule out float32 coefficients if rounding them could change any row's logit by 1.
    moments = objective.moments
    largest_values = np.sqrt((moments.variance + moments.mean**2) * n_rows)
    largest_logit = times(np.abs(point.theta[:, :-1]), largest_values).max()
    return gap, np.inf if largest_logit * epsilon32 > 1 else epsilon32**2 * stored


def add_gaps(*gaps: Any) -> Any:
    """Combine the gaps of several errors. A gap is a squared distance, so their roots add."""
    return sum(gap**0.5 for gap in gaps) ** 2
