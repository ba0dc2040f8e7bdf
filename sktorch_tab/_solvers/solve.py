"""Minimise the objective until a duality gap proves that the optimum is reached."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from .._data.rows import Rows
from .._problem.algebra import dot
from .._problem.objective import Intercept, Objective
from .._problem.penalty import ElasticNet
from .budget import Budget
from .certificate import Certificate, Solution, certify
from .line_search import search_line
from .model import Model, NewtonModel
from .precision import choose_precision, is_too_coarse, use_float64, value_noise

# Where rounding puts the goal out of reach, a gap this small still counts as converged.
ACCEPTABLE_GAP = 1e-6
# A relative gap of 1 holds at any point, so a goal must be well below that.
LOOSEST_GAP = 0.1
# Float64 cannot show a smaller relative change of the objective.
RESOLUTION = 1e-16
# A gap within this multiple of its own rounding error is final: more steps could not lower it much.
ROUNDING_MARGIN = 9
# Without a penalty, separable classes have no optimum, so the fit ends at a negligible loss.
NEGLIGIBLE_LOSS = 1e-10
NEGLIGIBLE_PENALTY = 1e-30
# A fit that is still running at one of these iterations has a setback. The schedule is empirical.
SLOW_ITERATIONS = range(35, 10**9, 5)

M = TypeVar("M", bound=Model)
Coefficients = tuple[np.ndarray, np.ndarray]  # (logits, columns), and the intercepts
# Called after each iteration, with functions that return the coefficients before and after it.
# Returning True stops the fit.
Report = Callable[[Callable[[], Coefficients], Callable[[], Coefficients]], bool]


class Solver:
    """Each iteration builds one quadratic model of the objective, and takes steps from it.

    A failed certificate, a failed line search and slow progress are setbacks. Each one makes
    later iterations slower and more reliable.
    """

    def __init__(
        self,
        rows: Rows,
        names: list[str] | None,
        intercept: Intercept,
        penalties: Sequence[ElasticNet],
        goal: float,
        max_iter: int,
    ) -> None:
        """`goal` is the relative gap to prove under each of the `penalties`."""
        self.penalties = penalties
        self.goal = min(max(goal, RESOLUTION), LOOSEST_GAP)
        self.max_iter = max_iter
        moments = choose_precision(rows, names, intercept, penalties, goal)
        self.objective = Objective(rows, moments, intercept)
        self.budget = Budget(self.objective, self.goal)

    # A trial step may overflow. The line search and the certificate both reject what is not finite.
    @np.errstate(all="ignore")
    @torch.inference_mode()
    def solve(self, start: Coefficients | None, report: Report | None = None) -> list[Solution]:
        """Solve from the strongest penalty to the weakest, warm starting each from the last."""
        objective = self.objective
        solutions, known = {}, None
        # With max_iter=0, a cold start returns all zeros.
        cold = objective.base_rates() * (self.max_iter > 0)
        theta = cold if start is None else objective.parameters(*start)
        for index in np.lexsort(np.transpose([(-n.strength, n.l1_ratio) for n in self.penalties])):
            objective.set_penalty(self.penalties[index])
            self.point = objective.start(theta, known, may_restart=self.max_iter > 0)
            self.budget.start()
            solutions[index] = self._minimize(report)
            theta, known = self.point.theta, self.point
        return [solutions[index] for index in range(len(solutions))]

    def _minimize(self, report: Report | None) -> Solution:
        coefficients = self.objective.coefficients
        certificate, n_iter, stopped = None, 0, False
        while certificate is None and n_iter < self.max_iter and not stopped:
            before = partial(coefficients, self.point.theta)
            certificate = self._iterate(self._model(self.budget.model))
            n_iter += 1
            if report:
                after = partial(coefficients, (certificate or self.point).theta)
                stopped = report(before, after)
            if certificate is None and n_iter in SLOW_ITERATIONS:
                self._set_back()
        # A final certificate may be above the goal, if rounding allows no better one.
        allowed = max(self.goal, ACCEPTABLE_GAP) if certificate else self.goal
        certificate = certificate or self._certify(None)._replace(theta=self.point.theta)
        gave_up = not (certificate.gap <= allowed or stopped or self._is_separated())
        return Solution(*coefficients(certificate.theta), n_iter, certificate, gave_up)

    def _iterate(self, model: Model) -> Certificate | None:
        """Take the model's steps, and return a certificate as soon as one is final."""
        objective = self.objective
        n_failures, keeps_model = 0, True
        while keeps_model:
            start = self.point
            step = model.face.expand(model.step(start))
            decrement = -dot(step, start.slope)
            threshold = max(self.goal * model.decrement_share, RESOLUTION) * start.value
            if decrement <= threshold or self._is_separated():
                if self._is_final(certificate := self._certify(model)):
                    return certificate
                if self.point is not start:
                    # Certifying has moved the point or changed the precision, so the step is stale.
                    return None
                # Large logit moves mean that some rows are still being separated. That takes more
                # steps, so from the second setback on it does not count as a failure.
                n_failures += not (certificate.moves_far and self.budget.n_setbacks > 1)
            noise = partial(value_noise, objective, model, start)
            self.point = search_line(objective, start, step, self.budget.step_scale, noise) or start
            is_stuck = self.point is start or n_failures > 1
            keeps_model = not is_stuck and model.update(start, self.point)
            self.budget.observe(start, self.point, decrement, keeps_model)
        if is_stuck or n_failures:
            self._set_back()
        return None

    def _certify(self, model: Model | None) -> Certificate:
        objective = self.objective
        make_newton = self.budget.newton_model
        newton = model if isinstance(model, NewtonModel) else self._model(make_newton)
        point, is_careful = self.point, self.budget.n_setbacks > 0
        certificate = certify(objective, newton, point, self.goal, is_careful)
        if self._is_final(certificate) or not (certificate.moves_far and is_careful):
            return certificate
        # Rows that can be separated from the rest need dual values of exactly zero. Counting tiny
        # probabilities as zero gives them that, and adds at most half of the goal to the gap.
        floor = min(self.goal, ACCEPTABLE_GAP) * point.value / 2 / objective.loss.n_classes
        floored = objective.evaluate(point.theta, floor)
        newton = make_newton(floored)
        retry = certify(objective, newton, floored, self.goal, is_careful)
        if not self._is_final(retry):
            # An outlier with a tiny probability can still dominate the curvature and keep steps
            # short. Try the Newton step that ignores it.
            step = newton.face.expand(newton.newton_step(floored))
            trial = objective.evaluate(objective.penalty.project(point.theta + step))
            self.point = trial if trial.value < (1 - self.goal) * point.value else point
        return retry._replace(theta=point.theta) if retry.gap < certificate.gap else certificate

    def _is_final(self, certificate: Certificate) -> bool:
        # Float32's rounding is no reason to stop, since the solver can still move to float64.
        is_float64 = self.objective.rows.dtype == torch.float64
        floor = ROUNDING_MARGIN * certificate.rounding if is_float64 else 0
        return certificate.gap <= max(self.goal, floor) or self._is_separated()

    def _is_separated(self) -> bool:
        point, penalty = self.point, self.objective.penalty
        return point.value < NEGLIGIBLE_LOSS and penalty.value(point.theta) < NEGLIGIBLE_PENALTY

    def _model(self, make: Callable[..., M]) -> M:
        model = make(self.point)
        if is_too_coarse(self.objective, model, self.point):
            self._use_float64()
            return make(self.point)
        return model

    def _set_back(self) -> None:
        """Record a setback. The second one also ends the use of float32."""
        self.budget.set_back()
        if self.budget.n_setbacks > 1:
            self._use_float64()

    def _use_float64(self) -> None:
        if use_float64(self.objective.rows):
            self.point = self.objective.evaluate(self.point.theta)
