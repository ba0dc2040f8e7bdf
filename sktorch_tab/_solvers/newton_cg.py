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
from .active_set import newton_path
from .box import Box
from .model import NewtonModel
from .precision import gradient_error
from .preconditioner import Preconditioner, exact_factor

# A solve ends once the squared residual has shrunk by this much, or by more near the optimum.
FORCING = 0.03
# Flatter directions than this are damped: rounding alone would send steps far along them.
FLATTEST = 1e-22
SETUP_PASSES = 3
# Rounding errors have random signs, so they add up to about this share of their bound.
NOISE_SHARE = 0.1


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
    """Hestenes and Stiefel's update, which holds whatever the `last` move was, if it descends."""
    share = -dot(direction, last.change) / last.curvature
    if movable is None:
        add_scaled(direction, last.move, max(share, 0))
    elif share > 0 and share * dot(last.move, residual) > -0.9 * gain:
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
        is_strict: bool,
    ) -> None:
        """Solves aim at a gap of `goal`. `is_strict` measures the rounding that ends them."""
        self.objective, self.operator, self.preconditioner = objective, operator, preconditioner
        self.face = face = preconditioner.face
        self.max_passes, self.goal, self.n_passes = max_passes, goal, SETUP_PASSES
        self.sampling, self.factor = operator.sampling, preconditioner.factor
        self.mean_curvature = preconditioner.mean_curvature
        self.is_factored = self.factor is not None and self.factor.face is face
        self.measured_at = point.position if is_strict else None
        self.ridge = face.l2.astype(operator.dtype)
        if operator.dtype == np.float64:
            self.ridge = self.ridge + FLATTEST * preconditioner.squares
        self.solved: tuple[Point, np.ndarray, np.ndarray] | None = None

    @property
    def magnitude(self) -> np.ndarray:
        return self.preconditioner.magnitude

    @property
    def inflation(self) -> float:
        return self.preconditioner.inflation

    @cached_property
    def error(self) -> np.ndarray:
        return gradient_error(self.objective, self, self.measured_at)

    def suits(self, operator: HessianOperator) -> bool:
        """Whether its preconditioner could serve another operator."""
        is_alike = operator.face is self.face and operator.dtype == self.operator.dtype
        return is_alike and self.factor is None

    def _times(self, direction: np.ndarray) -> np.ndarray:
        self.n_passes += 1
        of_penalty = product(direction, self.ridge)
        if len(direction) > 1:
            # Each step is followed by the best shift, so only its spread over classes is penalised.
            pull = direction.sum(0) * (self.face.l2 * self.face.shiftable / len(direction))
            add_scaled(of_penalty, pull.astype(direction.dtype), -1)
        return self.operator.add_product(of_penalty, direction)

    def _residual_weights(self, point: Point) -> np.ndarray:
        """A residual whose weighted squares add up to 1 adds a quarter of the goal to the gap."""
        face = self.face
        l1_share = face.local_penalty.l1 * self.goal / 4 / point.loss
        allowed = np.where(face.l2 > 0, face.l2 * self.goal / 2, l1_share**2)
        if self._cancels:
            allowed[self.preconditioner.exact if self.factor else -1] = np.inf
        if self.operator.dtype == np.float32 and self._cancels:
            # Float32 serves only under L2, which keeps the goal far above the rounding.
            return (1 / allowed).astype(np.float32)
        weights = face.free / np.maximum(np.maximum(allowed, self.error**2 / 4), 1e-300)
        return np.minimum(weights, np.finfo(self.operator.dtype).max).astype(self.operator.dtype)

    @property
    def _cancels(self) -> bool:
        """Without kinks, one last solve cancels whatever is left on the exact parameters."""
        return self.face.penalty.is_smooth and not self.is_factored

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
        if self.factor and self.is_factored:
            step = converted(newton_path(self.factor, point), dtype)
            residual -= self._times(step)
            if box:
                box.shrink(step)
        self._solve(point, step, residual, box)
        self.solved = point, converted(step, float), residual
        return self.solved[1:]

    def _solve(self, point: Point, step: np.ndarray, residual: np.ndarray, box: Box | None) -> None:
        """Improve `step`, and keep its `residual` up to date."""
        preconditioner, limit = self.preconditioner, self.n_passes + self.max_passes
        last: _Move | None = None
        weights, first, decrease = None, 0.0, 0.0
        while self.n_passes < limit:
            movable = box.movable(residual) if box else None
            left = preconditioner.without_shift(residual if movable is None else residual * movable)
            # A step this small goes to the proof, which needs a small residual and not a quick one.
            is_final = self.is_factored or (
                last is not None and decrease <= 0.51 * self.tightness * self.goal
            )
            if is_final:
                weights = self._residual_weights(point) if weights is None else weights
                if dot(left, product(left, weights)) <= 1:
                    return
            direction = preconditioner.solve(left, movable)
            size = dot(left, direction)
            first, forcing = first or size, min(FORCING, abs(decrease / point.value) ** 0.5)
            if not size > 0 or (size <= forcing * first and not is_final):
                return
            if last:
                _conjugate(direction, last, left, size, movable)
            move = box.bend(direction, left) if box else direction
            gain = dot(move, left)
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
        """The gain that rounding could feign. Chasing it would drift along a flat direction."""
        if not self.is_factored:
            return 0.0
        is_unpenalised = self.face.l2[:-1] == 0
        return NOISE_SHARE * dot(np.abs(move[:, :-1]), self.error[:, :-1] * is_unpenalised)

    def correction(self, point: Point) -> np.ndarray:
        objective, face, (step, residual) = self.objective, self.face, self._solution(point)
        if not self._cancels:
            return step
        if self.operator.rounded.itemsize < objective.rows.dtype.itemsize:
            operator = HessianOperator(objective, face, self.sampling, objective.rows.dtype)
            residual = -operator.add_product(face.take(point.slope).copy(), step)
        factor = self.factor or exact_factor(objective, point, face.intercepts, self.sampling)
        exact, step = np.searchsorted(face.columns, factor.face.columns), step.copy()
        step[:, exact] += factor.solve(residual[:, exact].astype(np.float64))
        return step
