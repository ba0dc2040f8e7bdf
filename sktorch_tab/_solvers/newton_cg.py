"""Newton steps by preconditioned conjugate gradients, which need only products with the Hessian.

The preconditioner is the Hessian's diagonal, and its Cholesky factor on some `exact` parameters.
Where those are all of them, the products restore the digits that forming the Hessian has lost.
A move that meets kinks is projected, and the iteration restarts on the parameters that remain.
"""

import numpy as np

from .._problem.face import Face, first_kink
from .._problem.hessian import HessianOperator, compute_hessian
from .._problem.objective import Objective, Point, dot
from .._problem.sample import sampling_at
from .active_set import newton_path
from .cholesky import DAMPING, Factor, least_curvature
from .model import NewtonModel
from .precision import gradient_error

# A solve ends once the squared residual has shrunk by this much, or by more near the optimum.
FORCING = 0.1
# Flatter directions than this are damped: rounding alone would send steps far along them.
FLATTEST = 1e-22
SETUP_PASSES = 3


class NewtonCG(NewtonModel):
    def __init__(
        self,
        objective: Objective,
        point: Point,
        face: Face,
        exact: Face,
        max_passes: float,
        goal: float,
        is_strict: bool,
    ) -> None:
        """Solves aim at a gap of `goal`. `is_strict` measures the rounding that ends them."""
        self.face, self.max_passes, self.goal, self.n_passes = face, max_passes, goal, SETUP_PASSES
        self.sampling = sampling_at(objective, point)
        self.operator = HessianOperator(objective, face, self.sampling)
        totals, squares = self.operator.column_sums()
        self.mean_curvature, self.magnitude = totals[:, -1:], np.sqrt(squares) * face.free
        self.center = totals / np.maximum(totals[:, -1:], 1e-300) * objective.intercept.is_free
        self.center[:, -1] = 0
        least, self.damping = least_curvature(objective, face, point), FLATTEST * squares
        centered = np.maximum(squares - self.center * totals, DAMPING * squares)
        diagonal = np.maximum(centered + face.l2, least)
        self.inverse_diagonal = face.free / diagonal
        self.class_shares = diagonal / diagonal.sum(0) * face.shiftable
        self.exact, self.is_factored = np.searchsorted(face.columns, exact.columns), exact is face
        hessian = compute_hessian(objective, exact, self.sampling)
        self.factor: Factor = Factor(hessian, exact, least[:, self.exact])
        self.inverse_diagonal[:, self.exact] = 0
        # Outside the factor, only the penalty is known to keep columns from being collinear.
        inflations = squares / np.maximum(face.l2, DAMPING * squares + 1e-300)
        self.inflation = self.factor.inflation + float(inflations[self.inverse_diagonal > 0].sum())
        self.error = gradient_error(objective, self, point.position if is_strict else None)
        self.solved: tuple[Point, np.ndarray] | None = None

    def _times(self, direction: np.ndarray) -> np.ndarray:
        self.n_passes += 1
        product = self.operator.times(direction)
        return product + self.face.penalty_times(direction) + self.damping * direction

    def _precondition(self, residual: np.ndarray, factor: Factor) -> np.ndarray:
        step = (residual - residual[:, -1:] * self.center) * self.inverse_diagonal
        step[:, -1] -= np.einsum("kj,kj->k", step, self.center)
        step[:, self.exact] += factor.solve(residual[:, self.exact])
        return step

    def _residual_weights(self, point: Point) -> np.ndarray:
        """A residual whose weighted squares add up to 1 adds a quarter of the goal to the gap."""
        face = self.face
        l1_share = face.take(face.penalty.l1) * self.goal / 4 / point.loss
        allowed = np.where(face.l2 > 0, face.l2 * self.goal / 2, l1_share**2)
        # Without kinks, one last solve cancels whatever is left on the exact parameters.
        cancels = face.penalty.is_smooth and not self.is_factored
        counted = self.inverse_diagonal > 0 if cancels else face.free
        return counted / np.maximum(np.maximum(allowed, self.error**2 / 4), 1e-300)

    def step(self, point: Point) -> np.ndarray:
        face, slope = self.face, self.face.take(point.slope) * self.face.free
        room = None if face.penalty.is_smooth else face.room(point)
        step, residual, free = np.zeros(slope.shape), -slope, face.free.copy()
        if self.is_factored:
            step = newton_path(self.factor, point)
            residual -= self._times(step)
        if room:
            free &= (step > room[0]) & (step < room[1]) if self.is_factored else room[0] < room[1]
        weights, limit = self._residual_weights(point), self.n_passes + self.max_passes
        factor, direction, first, previous = self.factor, None, 0.0, 0.0
        while self.n_passes < limit and dot(left := residual * free, left * weights) > 1:
            if len(left) > 1:
                # Its sum over the classes is only rounding, and no step could cancel it.
                left -= left.sum(0) * self.class_shares
            factor = factor.on(free[:, self.exact]) if direction is None else factor
            steepest = self._precondition(left, factor) * free
            size, decrease = dot(left, steepest), dot(step, residual - slope) / 2
            first, forcing = first or size, min(FORCING, abs(decrease / point.value) ** 0.5)
            is_enough = (
                decrease > self.goal / 4 and size <= forcing * first and not self.is_factored
            )
            if is_enough or not size > 0:
                break
            direction = steepest if direction is None else steepest + size / previous * direction
            product, previous = self._times(direction), size
            length = size / max(dot(direction, product), 1e-30 * size)
            move, change = length * direction, length * product
            if room and (kink := first_kink(move, room[0] - step, room[1] - step))[0] >= 0:
                step, change = self._meet_kinks(step, move, change, residual, room, *kink)
                free &= ((step > room[0]) | (move > 0)) & ((step < room[1]) | (move < 0))
                direction = None
            else:
                step += move
            residual -= change
        if not (room or self.is_factored):
            step[:, self.exact] += self.factor.solve(residual[:, self.exact])
        self.solved = point, step
        return step

    def _meet_kinks(
        self,
        step: np.ndarray,
        move: np.ndarray,
        change: np.ndarray,
        residual: np.ndarray,
        room: tuple[np.ndarray, np.ndarray],
        index: int,
        share: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The better of projecting `move` and ending it at the first kink, and its product."""
        projected = (step + move).clip(*room)
        projected_change = self._times(projected - step)
        decrease = dot(projected - step, residual - projected_change / 2)
        if decrease >= share * dot(move, residual - share * change / 2):
            return projected, projected_change
        ended = (step + share * move).clip(*room)
        ended.flat[index] = projected.flat[index]
        return ended, share * change

    def correction(self, point: Point) -> np.ndarray:
        return self.solved[1] if self.solved and self.solved[0] is point else self.step(point)
