"""Newton steps by preconditioned conjugate gradients, which need only products with the Hessian.

Where the preconditioner factors all parameters, the products restore the digits that forming the
Hessian has lost. Near kinks, each move is projected before its product, so one product can pin many
parameters, and the next move is made conjugate to the projected one.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._problem.algebra import add_scaled, converted, dot, product
from .._problem.hessian_operator import HessianOperator
from .._problem.objective import Objective, Point
from .active_set import pinned_newton_step
from .box import Box
from .model import NewtonModel
from .precision import gradient_error
from .preconditioner import Preconditioner, exact_factor

# The forcing term of inexact Newton: a solve ends once the squared residual has shrunk by this
# factor, or by a smaller one near the optimum.
FORCING = 0.03
# This share of the diagonal is added to it, or rounding would send steps far along flat directions.
MIN_RELATIVE_CURVATURE = 1e-22
SETUP_PASSES = 3  # counted for building the preconditioner
# Rounding errors have random signs, so they add up to about this share of their bound.
NOISE_SHARE = 0.1
# A Newton step lowers the model by half its decrement. The extra 0.01 is a margin.
DECREASE_PER_DECREMENT = 0.51
# Near kinks, making a direction conjugate may cost at most this share of its descent.
MAX_DESCENT_LOST = 0.9


class _Move(NamedTuple):
    move: np.ndarray
    change: np.ndarray  # of the gradient
    curvature: float


def _conjugate(
    direction: np.ndarray,
    last: _Move,
    residual: np.ndarray,
    gain: float,
    movable: np.ndarray | None,
) -> None:
    """Make `direction` conjugate to the `last` move in place, unless that spoils its descent.

    This is the Hestenes-Stiefel formula, which also holds if the last move was projected.
    """
    share = -dot(direction, last.change) / last.curvature
    if movable is None:
        add_scaled(direction, last.move, max(share, 0))
    elif share > 0 and share * dot(last.move, residual) > -MAX_DESCENT_LOST * gain:
        add_scaled(direction, last.move * movable, share)


class NewtonCG(NewtonModel):
    def __init__(
        self,
        objective: Objective,
        point: Point,
        operator: HessianOperator,
        preconditioner: Preconditioner,
        max_passes: float,
        goal: float,
        is_careful: bool,
    ) -> None:
        """`goal` is the absolute gap to reach. `is_careful` spends a pass to measure rounding."""
        self.objective, self.operator, self.preconditioner = objective, operator, preconditioner
        self.face = face = preconditioner.face
        self.max_passes, self.goal = max_passes, goal
        self.n_passes = SETUP_PASSES
        self.sampling, self.factor = operator.sampling, preconditioner.factor
        self.mean_curvature = preconditioner.mean_curvature
        self.is_fully_factored = self.factor is not None and self.factor.face is face
        self.measured_at = point.position if is_careful else None
        self.ridge = face.l2.astype(operator.dtype)
        if operator.dtype == np.float64:
            self.ridge = self.ridge + MIN_RELATIVE_CURVATURE * preconditioner.squares
        self.solved: tuple[Point, np.ndarray, np.ndarray] | None = None

    @property
    def column_rms(self) -> np.ndarray:
        return self.preconditioner.column_rms

    @property
    def inflation(self) -> float:
        return self.preconditioner.inflation

    @cached_property
    def error(self) -> np.ndarray:
        return gradient_error(self.objective, self, self.measured_at)

    def can_precondition(self, operator: HessianOperator) -> bool:
        """Whether its preconditioner could serve another operator."""
        is_alike = operator.face is self.face and operator.dtype == self.operator.dtype
        return is_alike and self.factor is None

    def _times(self, direction: np.ndarray) -> np.ndarray:
        self.n_passes += 1
        of_penalty = product(direction, self.ridge)
        if len(direction) > 1:
            # `best_shift` follows each step, so only its spread over the classes is penalised.
            pull = direction.sum(0) * (self.face.l2 * self.face.shiftable / len(direction))
            add_scaled(of_penalty, pull.astype(direction.dtype), -1)
        return self.operator.add_product(of_penalty, direction)

    def _residual_weights(self, point: Point) -> np.ndarray:
        """Weights under which a residual of norm 1 adds a quarter of the goal to the gap."""
        face = self.face
        l1_share = face.local_penalty.l1 * self.goal / 4 / point.loss
        allowed = np.where(face.l2 > 0, face.l2 * self.goal / 2, l1_share**2)
        if self._has_exact_finish:
            allowed[self.preconditioner.exact if self.factor else -1] = np.inf
        if self.operator.dtype == np.float32 and self._has_exact_finish:
            # Float32 is used only under L2, which keeps the goal far above the rounding.
            return (1 / allowed).astype(np.float32)
        weights = face.free / np.maximum(np.maximum(allowed, self.error**2 / 4), 1e-300)
        return np.minimum(weights, np.finfo(self.operator.dtype).max).astype(self.operator.dtype)

    @property
    def _has_exact_finish(self) -> bool:
        """Whether `newton_step` ends by solving exactly for the intercept and factored columns."""
        return self.face.penalty.is_smooth and not self.is_fully_factored

    def step(self, point: Point) -> np.ndarray:
        return self._solution(point)[0]

    def _solution(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """The step and its residual."""
        if self.solved and self.solved[0] is point:
            return self.solved[1:]
        face, dtype = self.face, self.operator.dtype
        residual = converted(face.take(point.slope), dtype) * face.free
        np.negative(residual, out=residual)
        box = None if face.penalty.is_smooth else Box(face, point, self.preconditioner.center)
        step = np.zeros(residual.shape, dtype)
        if self.factor and self.is_fully_factored:
            step = converted(pinned_newton_step(self.factor, point), dtype)
            residual -= self._times(step)
            if box:
                box.shrink(step)
        self._solve(point, step, residual, box)
        self.solved = point, converted(step, float), residual
        return self.solved[1:]

    def _solve(self, point: Point, step: np.ndarray, residual: np.ndarray, box: Box | None) -> None:
        """Improve `step`, and keep its `residual` up to date."""
        preconditioner = self.preconditioner
        limit = self.n_passes + self.max_passes
        final_decrease = DECREASE_PER_DECREMENT * self.decrement_share * self.goal
        last: _Move | None = None
        weights, first_squared_norm, decrease = None, 0.0, 0.0
        while self.n_passes < limit:
            movable = box.movable(residual) if box else None
            unpinned = residual if movable is None else residual * movable
            reducible = preconditioner.without_shift(unpinned)
            # A step this small will be used for a certificate, so its residual must meet the goal
            # and not just the forcing term.
            is_final = self.is_fully_factored or (last is not None and decrease <= final_decrease)
            if is_final:
                weights = self._residual_weights(point) if weights is None else weights
                if dot(reducible, product(reducible, weights)) <= 1:
                    return
            direction = preconditioner.solve(reducible, movable)
            squared_norm = dot(reducible, direction)
            first_squared_norm = first_squared_norm or squared_norm
            forcing = min(FORCING, abs(decrease / point.value) ** 0.5)
            meets_forcing = squared_norm <= forcing * first_squared_norm
            if not squared_norm > 0 or (meets_forcing and not is_final):
                return
            if last:
                _conjugate(direction, last, reducible, squared_norm, movable)
            move = box.projected_move(direction, reducible) if box else direction
            gain = dot(move, reducible)
            if not gain > self._noise_along(move):
                return
            change = self._times(move)
            last = _Move(move, change, max(dot(move, change), 1e-30 * gain, 1e-300))
            length = gain / last.curvature
            if box:
                length = box.advance(step, move, length)
            else:
                add_scaled(step, move, length)
            add_scaled(residual, change, -length)
            decrease += length * (gain - length * last.curvature / 2)

    def _noise_along(self, move: np.ndarray) -> float:
        """The gain that could be mere rounding. Chasing it would drift along a flat direction."""
        if not self.is_fully_factored:
            return 0.0
        is_unpenalised = self.face.l2[:-1] == 0
        return NOISE_SHARE * dot(np.abs(move[:, :-1]), self.error[:, :-1] * is_unpenalised)

    def newton_step(self, point: Point) -> np.ndarray:
        objective, face = self.objective, self.face
        step, residual = self._solution(point)
        if not self._has_exact_finish:
            return step
        if self.operator.product_dtype.itemsize < objective.rows.dtype.itemsize:
            operator = HessianOperator(objective, face, self.sampling, objective.rows.dtype)
            residual = -operator.add_product(face.take(point.slope).copy(), step)
        factor = self.factor or exact_factor(objective, point, face.intercepts, self.sampling)
        exact = np.searchsorted(face.columns, factor.face.columns)
        step = step.copy()
        step[:, exact] += factor.solve(residual[:, exact].astype(np.float64))
        return step
