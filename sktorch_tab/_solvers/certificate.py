"""A duality gap: a proof of how far the objective is above its optimum, at most.

Any probabilities q for the rows give a lower bound on the optimum. Its distance below the objective
is the mean of KL(q, p), plus the penalty's Fenchel gap at the gradient that q gives. Taking q = p
would leave a gradient on the intercept, where the conjugate is infinite. So q is p moved by a
Newton step of the sampled rows, q = p + D X d, which cancels the gradient. The step is only a
proposal: the gradient that q leaves is measured on the rows, so a poor step gives a loose bound and
never a wrong one.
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

# While no logit moves further than this, the loss rises at most by its tangent and this share of
# its curvature term (Bach, "Self-concordant analysis for logistic regression", 2010).
SHORT_MOVE, CURVATURE_SHARE = 0.5, 0.72
MAX_REFINEMENTS = 3


class Certificate(NamedTuple):
    theta: np.ndarray
    gap: float  # as a share of the objective, like the next two
    rounding: float  # the part of the gap that no step can remove
    float32_gap: float  # what rounding the coefficients to float32 would add
    unsettled: np.ndarray  # how far each column would still move the logits
    moves_far: bool  # whether the Newton step moves some row's logit by more than SHORT_MOVE

    def unsettled_columns(self, most: int = 5) -> list[int]:
        sizes = self.unsettled[:-1]
        return [int(j) for j in np.argsort(-sizes)[:most] if sizes[j] > 0.1 * sizes.max()]


class Solution(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    n_iter: int
    certificate: Certificate
    gave_up: bool  # whether it ended with too large a gap

    def in_float32(self) -> "Solution":
        """The solution rounded to float32, unless that would spoil it."""
        proof = self.certificate
        gap = min(add_gaps(proof.gap, proof.float32_gap), 1.0)
        if proof.float32_gap > FLOAT32_GAP:
            return self
        coef, intercept = self.coef.astype(np.float32), self.intercept.astype(np.float32)
        return Solution(coef, intercept, self.n_iter, proof._replace(gap=gap), self.gave_up)


def _dual_terms(
    block: Block, sampling: Sampling, at: Position, steps: list[Tensor]
) -> list[Tensor]:
    sample, loss = block_sample(block, sampling), at.loss
    drawn, proba = sample.block, loss.proba(sample.take(block_residuals(block, at)), sample.target)
    # One product for each step, since a later one corrects the rounding of those before it.
    move = reduce(Tensor.add_, map(drawn.logits, steps)).contiguous()
    n_far = (move.abs().amax() > SHORT_MOVE).to(move.dtype)
    change = sample.boosted(loss.curvature(sample.proba, sample.target, move.clone()))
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


def _measure(
    objective: Objective, model: NewtonModel, point: Point, steps: list[np.ndarray], goal: float
) -> _Dual:
    penalty, face, at = objective.penalty, model.face, point.position
    tensors = [objective.tensor(face.expand(step)) for step in steps]
    sums, change = objective.rows.mean(_dual_terms, model.sampling, at, tensors)
    divergence, curvature, n_far = sums.tolist()
    theta = penalty.project(point.theta + face.expand(reduce(np.add, steps)))
    reached = point.moved(theta, point.gradient + change, penalty)

    def gap_within(error: np.ndarray) -> float:
        """A slope within the gradient's rounding `error` counts as zero; `rounding` pays for it."""
        dual, columns = -reached.gradient, face.columns[-error.shape[1] :]
        dual[:, columns] += reached.slope[:, columns].clip(-error, error)
        # Under L1, moving q towards the labels makes it feasible, and costs that share of the loss.
        share = penalty.feasible_share(dual)
        of_loss = divergence + (1 - share) * point.loss + (at.loss.n_classes - 1) * at.floor
        return of_loss + penalty.fenchel_gap(point.theta, dual if share == 1 else share * dual)

    # An outlier loosens the estimate of a column's error, so a proof that needs one measures it.
    error = gradient_error(objective, model)
    gap = gap_within(error[:, -1:])
    if gap > goal * point.value and gap_within(error) < gap / 2:
        gap = gap_within(gradient_error(objective, model, at))
    return _Dual(gap, divergence, curvature, reached, bool(n_far))


def certify(
    objective: Objective, model: NewtonModel, point: Point, goal: float, is_thorough: bool
) -> Certificate:
    face, theta = model.face, point.theta
    steps = [correction := model.correction(point)]
    best = first = last = _measure(objective, model, point, steps, goal)
    # Iterative refinement, while what stands in the way is the residual and not the divergence.
    for _ in range(MAX_REFINEMENTS if is_thorough else 0):
        if not last.divergence < goal * point.value < best.gap:
            break
        steps.append(model.correction(last.reached))
        last = _measure(objective, model, point, steps, goal)
        best = min(best, last, key=lambda dual: dual.gap)

    if not first.moves_far and model.sampling.share == 1:
        # The Newton step adds correct digits for free. Take it where it cannot raise the objective.
        rise = CURVATURE_SHARE * first.curvature + dot(product(correction, face.l2), correction) / 2
        if dot(correction, face.take(point.slope)) + rise < 0 and face.holds(point, correction):
            theta = first.reached.theta
    rounding, if_float32 = rounding_gaps(objective, model, point)
    gap = add_gaps(best.gap / point.value, rounding)
    unsettled = face.expand(product(np.abs(correction), model.magnitude).max(0, keepdims=True))[0]
    return Certificate(
        theta, gap if gap < 1 else 1.0, rounding, if_float32, unsettled, first.moves_far
    )
