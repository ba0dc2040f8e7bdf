"""The certificate: a duality gap, which bounds how far the objective is above its optimum.

By Fenchel duality, any probabilities q for the rows give a lower bound on the optimum. With p the
predicted probabilities, the gap is the mean of KL(q, p), plus the penalty's Fenchel gap at the
gradient that q gives.

Taking q = p would leave a gradient on the intercept, where the penalty's conjugate is infinite. So
the dual point is q = p + D X d, where D is each sampled row's curvature and d is the Newton step,
which cancels the gradient. The gradient that q leaves is measured on the rows, so an inexact step
gives a loose bound and never a wrong one.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._data.blocks import Block
from .._problem.algebra import dot, product
from .._problem.objective import Objective, Point, Position, block_residuals
from .._problem.sample import Sampling, block_sample
from .model import NewtonModel
from .precision import FLOAT32_GAP, add_gaps, gradient_error, rounding_gaps

# If a step d moves no logit by more than SHORT_MOVE, the loss changes by at most
# g'd + CURVATURE_SHARE * d'Hd (Bach, "Self-concordant analysis for logistic regression", 2010).
SHORT_MOVE = 0.5
CURVATURE_SHARE = 0.72
MAX_REFINEMENTS = 3
# A warning names at most this many columns, each with this share of the largest move or more.
MAX_NAMED_COLUMNS = 5
NAMED_SHARE = 0.1


class Certificate(NamedTuple):
    theta: np.ndarray
    gap: float  # as a share of the objective, like the next two
    rounding: float  # the part of the gap that no step can remove
    float32_gap: float  # what rounding the coefficients to float32 would add
    unsettled: np.ndarray  # how far each column would still move the logits
    moves_far: bool  # whether the Newton step moves some row's logit by more than SHORT_MOVE

    def unsettled_columns(self) -> list[int]:
        """The columns whose coefficients are furthest from having converged."""
        sizes = self.unsettled[:-1]
        largest = np.argsort(-sizes)[:MAX_NAMED_COLUMNS]
        return [int(j) for j in largest if sizes[j] > NAMED_SHARE * sizes.max()]


class Solution(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    n_iter: int
    certificate: Certificate
    gave_up: bool  # whether it ended with too large a gap

    def in_float32(self) -> "Solution":
        """The solution rounded to float32, unless that would add too much to its gap."""
        certificate = self.certificate
        if certificate.float32_gap > FLOAT32_GAP:
            return self
        gap = min(add_gaps(certificate.gap, certificate.float32_gap), 1.0)
        coef, intercept = self.coef.astype(np.float32), self.intercept.astype(np.float32)
        return self._replace(
            coef=coef, intercept=intercept, certificate=certificate._replace(gap=gap)
        )


def _dual_terms(
    block: Block, sampling: Sampling, at: Position, steps: list[Tensor]
) -> list[Tensor]:
    sample, loss = block_sample(block, sampling), at.loss
    drawn = sample.block
    proba = loss.proba(sample.take(block_residuals(block, at)), sample.target)
    # Multiply each step separately, since a later one corrects the rounding of those before it.
    move = reduce(Tensor.add_, map(drawn.logits, steps)).contiguous()
    n_far = (move.abs().amax() > SHORT_MOVE).to(move.dtype)
    change = sample.reweighted(loss.curvature(sample.proba, sample.target, move.clone()))
    change, divergence = loss.dual_step(proba, change)
    curvature = loss.curvature(proba, sample.target, move.clone()).mul_(move)
    sums = torch.stack([drawn.weighted(divergence).sum(), drawn.weighted(curvature).sum(), n_far])
    return [sums, drawn.gradient(drawn.weighted(change))]


class _Dual(NamedTuple):
    gap: float
    divergence: float
    curvature: float  # of the sampled rows' loss along the steps
    reached: Point  # where the steps lead, with the gradient that the dual point gives
    moves_far: bool


def _measure_dual(
    objective: Objective, model: NewtonModel, point: Point, steps: list[np.ndarray], goal: float
) -> _Dual:
    """Build the dual point of the sum of `steps`, and measure its absolute gap in one pass."""
    penalty, face, at = objective.penalty, model.face, point.position
    tensors = [objective.tensor(face.expand(step)) for step in steps]
    sums, change = objective.rows.mean(_dual_terms, model.sampling, at, tensors)
    divergence, curvature, n_far = sums.tolist()
    theta = penalty.project(point.theta + face.expand(reduce(np.add, steps)))
    reached = point.moved(theta, point.gradient + change, penalty)

    def gap_within(error: np.ndarray) -> float:
        """The gap, if slopes within the rounding `error` of the face's last columns count as zero.

        `rounding_gaps` adds what that can hide.
        """
        dual = -reached.gradient
        columns = face.columns[-error.shape[1] :]
        dual[:, columns] += reached.slope[:, columns].clip(-error, error)
        # Under L1, scaling the residuals q - y by `share` makes q feasible. By convexity, that adds
        # at most the remaining share of the loss to the gap.
        share = penalty.feasible_share(dual)
        of_loss = divergence + (1 - share) * point.loss + (at.loss.n_classes - 1) * at.floor
        return of_loss + penalty.fenchel_gap(point.theta, dual if share == 1 else share * dual)

    # First allow for rounding in the intercept only. An outlier inflates the cheap bound on the
    # other columns' errors, so it only decides whether to spend a pass on measuring them.
    error = gradient_error(objective, model)
    gap = gap_within(error[:, -1:])
    if gap > goal * point.value and gap_within(error) < gap / 2:
        gap = gap_within(gradient_error(objective, model, at))
    return _Dual(gap, divergence, curvature, reached, bool(n_far))


def certify(
    objective: Objective, model: NewtonModel, point: Point, goal: float, is_careful: bool
) -> Certificate:
    """Bound the relative gap at `point`. `is_careful` allows more passes to tighten the bound."""
    face, theta = model.face, point.theta
    steps = [newton_step := model.newton_step(point)]
    best = first = last = _measure_dual(objective, model, point, steps, goal)
    # Iterative refinement shrinks the gradient that q leaves. It cannot shrink the divergence.
    for _ in range(MAX_REFINEMENTS if is_careful else 0):
        if not last.divergence < goal * point.value < best.gap:
            break
        steps.append(model.newton_step(last.reached))
        last = _measure_dual(objective, model, point, steps, goal)
        best = min(best, last, key=lambda dual: dual.gap)

    if not first.moves_far and model.sampling.share == 1:
        # The Newton step adds correct digits at no cost. Take it if it provably lowers the value.
        rise = (
            CURVATURE_SHARE * first.curvature + dot(product(newton_step, face.l2), newton_step) / 2
        )
        if dot(newton_step, face.take(point.slope)) + rise < 0 and face.contains(
            point, newton_step
        ):
            theta = first.reached.theta
    rounding, float32_gap = rounding_gaps(objective, model, point)
    gap = add_gaps(best.gap / point.value, rounding)
    unsettled = face.expand(product(np.abs(newton_step), model.column_rms).max(0, keepdims=True))[0]
    gap = gap if gap < 1 else 1.0  # also replaces NaN
    return Certificate(theta, gap, rounding, float32_gap, unsettled, first.moves_far)
