"""Choose the model of the objective that is worth its cost, given how the fit has gone so far.

Costs are counted in passes over the rows. The numbers here are empirical choices that set the
speed; the certificate alone decides when a fit is done.
"""

import math
from typing import TypeVar

import numpy as np

from .._problem.algebra import dot
from .._problem.face import Face, choose_face
from .._problem.hessian import compute_hessian
from .._problem.hessian_operator import HessianOperator
from .._problem.objective import Objective, Point
from .._problem.sample import sampling_at
from .costs import Costs
from .diagonal_lbfgs import DiagonalLBFGS
from .model import Model, NewtonModel
from .newton_cg import NewtonCG
from .precision import product_precision
from .preconditioner import Preconditioner, inverse_correlation
from .quasi_newton import CHEAP_HESSIAN, QuasiNewton

M = TypeVar("M", bound=Model)
# A Hessian that costs more than this is formed only once twice its cost has gone on other steps.
AFFORDABLE_PASSES = 10
# A factor of the weakly penalised columns may cost this many passes, or this fraction of those
# spent so far.
WEAK_FACTOR_PASSES = 3
SPENT_PER_WEAK_FACTOR = 20
# The columns' correlations are renewed once other passes have cost this many times as much.
SPENT_PER_CORRELATION = 4
# If this share of a face ends up non-zero, the face was too small, and the next one grows faster.
NEARLY_ALL = 0.9
FAST_GROWTH = 3
# The most passes that one iteration may take.
MAX_LBFGS_PASSES = 200
MAX_CG_PASSES = 2000
MAX_REFINING_PASSES = 50  # of conjugate gradients that have a factor of the whole Hessian
# From this many setbacks, Hessians take all rows, and conjugate gradients refine their steps.
SETBACKS_TO_LAST_RESORT = 3
# Conjugate gradients converge slowly where the penalty is below this share of the curvature.
WEAK_PENALTY = 1e-5
# Below this Newton decrement, relative to the objective, a full step should succeed.
FULL_STEP_DECREMENT = 1e-2
# A step counts as full if the line search keeps this share of it.
FULL_STEP_SHARE = 0.9
# Above this relative decrement, the loss is so far from quadratic that steps need adjusting.
ADJUSTED_STEP_DECREMENT = 1e-3
# See `Sampling.damping`.
FIRST_DAMPING = 0.1
MAX_DAMPING = 0.3
# The most by which a step is lengthened, as a share of it.
MAX_EXTRAPOLATION = 0.4


class Budget:
    def __init__(self, objective: Objective, goal: float) -> None:
        self.objective, self.goal = objective, goal
        self.costs = Costs(objective.rows, objective.loss.n_logits)
        self.last: Model | None = None
        self.n_spent = 0  # passes of Hessian-free steps, by the models before `last`
        self.sample_factor = 1.0
        self.correlation: np.ndarray | None = None
        self.correlation_due = 0.0  # in passes spent

    def start(self) -> None:
        """Begin the fit under a new penalty."""
        self.n_setbacks = 0
        self.damping = 0.0
        self.step_scale = 1.0
        self.is_near = False

    def set_back(self) -> None:
        self.n_setbacks += 1
        self.sample_factor *= 2

    def observe(self, start: Point, end: Point, decrement: float, keeps_model: bool) -> None:
        """Adjust the next step to how this one went."""
        self.damping, self.step_scale = 0.0, 1.0
        move = end.theta - start.theta
        self.is_near = decrement < FULL_STEP_DECREMENT * start.value
        if self.is_near and -dot(move, start.slope) < FULL_STEP_SHARE * decrement:
            # So close to the optimum, a step overshoots only if the sample missed important rows.
            self.sample_factor *= 2
        is_far = decrement >= ADJUSTED_STEP_DECREMENT * start.value
        if is_far and not self.costs.is_small and end is not start:
            # Far from the optimum, Newton steps overshoot for rare classes, which damping limits.
            # Otherwise they fall short, so the next is lengthened by the share of the slope left.
            self.damping = min(decrement / start.value / 2, MAX_DAMPING)
            if not keeps_model and self.objective.penalty.is_smooth:
                shortfall = dot(move, end.slope) / min(dot(move, start.slope), -1e-300)
                self.step_scale += min(max(shortfall, 0), MAX_EXTRAPOLATION)

    def model(self, point: Point) -> Model:
        """The model for the next iteration."""
        objective, face = self.objective, self._face(point)
        cost = self._hessian_cost(face)[0]
        is_wide = not (isinstance(self.last, QuasiNewton) or self._is_affordable(cost))
        if is_wide and face.penalty.is_smooth and len(face.free) == 1 and self._is_new_penalty():
            n_passes = min(2 * cost, MAX_LBFGS_PASSES)
            return self._adopt(DiagonalLBFGS(objective, face, n_passes))
        return self.newton_model(point, face)

    def newton_model(self, point: Point, face: Face | None = None) -> NewtonModel:
        """The best model among those that can give a certificate."""
        objective, last = self.objective, self.last
        face = face or self._face(point)
        cost, share = self._hessian_cost(face)
        goal = self.goal * point.value
        is_careful = self.n_setbacks > 0
        was_factored = isinstance(last, QuasiNewton) and face.size <= last.face.size
        if not (was_factored or self._is_affordable(cost)):
            exact = self._weakly_penalised(face)
            n_passes = min(2 * cost, MAX_CG_PASSES)
        elif self.n_setbacks >= SETBACKS_TO_LAST_RESORT:
            exact, n_passes = face, MAX_REFINING_PASSES
        else:
            # Along a path only the penalty has changed, so a costly Hessian is worth reusing.
            reuses = self._is_new_penalty() and cost > CHEAP_HESSIAN
            if reuses and isinstance(last, QuasiNewton) and face.equals(last.face):
                hessian = last.factor.hessian
            else:
                # Damping keeps rare parameters from overshooting. A smooth binary fit needs none.
                damping = 0 if len(face.free) == 1 and face.penalty.is_smooth else self.damping
                sampling = sampling_at(objective, point, share, damping)
                hessian = compute_hessian(objective, face, sampling)
            return self._adopt(QuasiNewton(objective, point, face, hessian, cost, goal, is_careful))
        return self._adopt(self._conjugate_gradients(point, face, exact, n_passes))

    def _conjugate_gradients(
        self, point: Point, face: Face, exact: Face | None, n_passes: float
    ) -> NewtonCG:
        objective, last = self.objective, self.last
        sampling = sampling_at(objective, point, damping=self.damping if last else FIRST_DAMPING)
        dtype = product_precision(objective, face, exact)
        operator = HessianOperator(objective, face, sampling, dtype)
        # Near the optimum the curvature hardly moves, and measuring it costs a pass or two.
        if (
            self.is_near
            and exact is None
            and isinstance(last, NewtonCG)
            and last.can_precondition(operator)
        ):
            preconditioner = last.preconditioner
        else:
            correlation = None if exact is face else self._correlation(face, point)
            preconditioner = Preconditioner(objective, point, operator, exact, correlation)
        goal, is_careful = self.goal * point.value, self.n_setbacks > 0
        return NewtonCG(objective, point, operator, preconditioner, n_passes, goal, is_careful)

    def _correlation(self, face: Face, point: Point) -> np.ndarray | None:
        """The columns' `inverse_correlation`. None if it is not worth its cost."""
        cost, share = self.costs.of_correlation(face)
        n_spent = self._passes_spent()
        # Where a Hessian will soon be affordable, the few steps before it need no correlations.
        allowed = AFFORDABLE_PASSES * (self._hessian_cost(face)[0] > AFFORDABLE_PASSES)
        if not (face.penalty.is_smooth and cost <= max(allowed, n_spent / 2)):
            return None
        if n_spent >= self.correlation_due:
            sampling = sampling_at(self.objective, point, share, self.damping)
            self.correlation = inverse_correlation(self.objective, face, sampling)
            self.correlation_due = n_spent + SPENT_PER_CORRELATION * cost
        return self.correlation

    def _adopt(self, model: M) -> M:
        self.n_spent = self._passes_spent()
        self.last = model
        return model

    def _passes_spent(self) -> int:
        return self.n_spent + (self.last.n_passes if self.last else 0)

    def _is_new_penalty(self) -> bool:
        return self.last is None or self.last.face.penalty is not self.objective.penalty

    def _face(self, point: Point) -> Face:
        if self.last and not self._is_new_penalty() and self.objective.penalty.is_smooth:
            return self.last.face
        kept = np.count_nonzero(point.theta) / max(self.last.face.size, 1) if self.last else 0
        return choose_face(self.objective, point, FAST_GROWTH if kept > NEARLY_ALL else 1)

    def _hessian_cost(self, face: Face) -> tuple[float, float]:
        is_last_resort = self.n_setbacks >= SETBACKS_TO_LAST_RESORT
        return self.costs.of_hessian(face, math.inf if is_last_resort else self.sample_factor)

    def _is_affordable(self, cost: float) -> bool:
        allowed = AFFORDABLE_PASSES * 2 ** min(self.n_setbacks, 30)
        # Early in a multiclass fit, a few Hessian-vector products beat a sampled Hessian.
        is_early = not (self.n_setbacks or isinstance(self.last, QuasiNewton))
        has_many_classes = self.objective.shape[0] > 1 and self.objective.penalty.is_smooth
        if is_early and has_many_classes and not self.costs.is_small:
            allowed = 0
        return cost <= max(allowed, self._passes_spent() / 2)

    def _weakly_penalised(self, face: Face) -> Face | None:
        """The intercept, and as many of the most weakly penalised columns as are affordable."""
        scale = face.take(self.objective.scale)[:-1]
        strength = (face.l2[:-1] / scale + face.take(face.penalty.l1)[:-1]) / scale
        weak = np.flatnonzero(strength < WEAK_PENALTY)
        weak = weak[np.lexsort((-scale[weak], strength[weak]))]
        if not (len(weak) or self.n_setbacks):
            return None
        while True:
            chosen = np.append(np.sort(weak), len(strength))
            exact = Face(face.columns[chosen], face.free[:, chosen], face.penalty)
            cost = self.costs.of_hessian(exact, math.inf)[0]
            allowed = max(WEAK_FACTOR_PASSES, self._passes_spent() / SPENT_PER_WEAK_FACTOR)
            if not len(weak) or cost <= allowed:
                return exact
            weak = weak[: len(weak) // 2]
