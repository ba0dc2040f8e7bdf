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
GOOD_GAP = 1e-6
# A gap of 1 proves nothing, so no goal is looser than this.
LOOSEST_GAP = 0.1
# Float64 cannot show a smaller relative change of the objective.
RESOLUTION = 1e-16
# Without a penalty, separable classes have no optimum. A loss this small is as good as none.
NEGLIGIBLE_LOSS, NEGLIGIBLE_PENALTY = 1e-10, 1e-30
# These iterations of a slow fit count as setbacks, like a failed proof or a failed step.
SLOW_ITERATIONS = range(35, 10**9, 5)

M = TypeVar("M", bound=Model)
Coefficients = tuple[np.ndarray, np.ndarray]  # (logits, columns), and the intercepts
# Called after each iteration, with ways to get the coefficients before and after it. True stops.
Report = Callable[[Callable[[], Coefficients], Callable[[], Coefficients]], bool]


class Solver:
    """An iteration is one model of the objective, and the steps that it serves."""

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
        self.penalties, self.goal, self.max_iter = (
            penalties,
            min(max(goal, RESOLUTION), LOOSEST_GAP),
            max_iter,
        )
        moments = choose_precision(rows, names, intercept, penalties, goal)
        self.objective = Objective(rows, moments, intercept)
        self.budget = Budget(self.objective, self.goal)

    # A trial step may overflow. The line search and the certificate both reject what is not finite.
    @np.errstate(all="ignore")
    @torch.inference_mode()
    def solve(self, start: Coefficients | None, report: Report | None = None) -> list[Solution]:
        """Follow the path from the strongest penalty to the weakest, each from the last optimum."""
        objective, solutions, known = self.objective, {}, None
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
        coefficients, proof, n_iter, stopped = self.objective.coefficients, None, 0, False
        while proof is None and n_iter < self.max_iter and not stopped:
            before = partial(coefficients, self.point.theta)
            proof, n_iter = self._iterate(self._model(self.budget.model)), n_iter + 1
            if report:
                stopped = report(before, partial(coefficients, (proof or self.point).theta))
            if proof is None and n_iter in SLOW_ITERATIONS:
                self._set_back()
        # A fit that has ended by itself may have met the limit of rounding before its goal.
        allowed = max(self.goal, GOOD_GAP) if proof else self.goal
        proof = proof or self._prove(None)._replace(theta=self.point.theta)
        gave_up = not (proof.gap <= allowed or stopped or self._is_separated())
        return Solution(*coefficients(proof.theta), n_iter, proof, gave_up)

    def _iterate(self, model: Model) -> Certificate | None:
        """Take the model's steps, and return a certificate as soon as one is final."""
        objective, n_failed_proofs, goes_on = self.objective, 0, True
        while goes_on:
            start = self.point
            step = model.face.expand(model.step(start))
            decrement = -dot(step, start.slope)
            wanted = max(self.goal * model.tightness, RESOLUTION) * start.value
            if decrement <= wanted or self._is_separated():
                if self._is_final(proof := self._prove(model)):
                    return proof
                if self.point is not start:
                    return None
                # Rows that are still being separated need more steps, and no surer ones.
                n_failed_proofs += not (proof.moves_far and self.budget.n_setbacks > 1)
            noise = partial(value_noise, objective, model, start)
            self.point = search_line(objective, start, step, self.budget.step_scale, noise) or start
            is_stuck = self.point is start or n_failed_proofs > 1
            goes_on = not is_stuck and model.follow(start, self.point)
            self.budget.observe(start, self.point, decrement, goes_on)
        if is_stuck or n_failed_proofs:
            self._set_back()
        return None

    def _prove(self, model: Model | None) -> Certificate:
        objective, prover = self.objective, self.budget.newton_model
        newton = model if isinstance(model, NewtonModel) else self._model(prover)
        point, is_thorough = self.point, self.budget.n_setbacks > 0
        proof = certify(objective, newton, point, self.goal, is_thorough)
        if self._is_final(proof) or not (proof.moves_far and is_thorough):
            return proof
        # Rows that can be separated from the rest need dual values of exactly zero. Counting tiny
        # probabilities as zero gives them that, and adds at most half of the goal to the gap.
        floor = min(self.goal, GOOD_GAP) * point.value / 2 / objective.loss.n_classes
        flushed = objective.evaluate(point.theta, floor)
        newton = prover(flushed)
        other = certify(objective, newton, flushed, self.goal, is_thorough)
        if not self._is_final(other):
            # Without those rows, a step is free of any outlier that was holding the others back.
            step = newton.face.expand(newton.correction(flushed))
            trial = objective.evaluate(objective.penalty.project(point.theta + step))
            self.point = trial if trial.value < (1 - self.goal) * point.value else point
        return other._replace(theta=point.theta) if other.gap < proof.gap else proof

    def _is_final(self, proof: Certificate) -> bool:
        # No step can do better than rounding, but float32's is left by moving to float64.
        floor = 9 * proof.rounding if self.objective.rows.dtype == torch.float64 else 0
        return proof.gap <= max(self.goal, floor) or self._is_separated()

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
        """Take the next of the surer, slower paths: more rows, float64, then no shortcut at all."""
        self.budget.set_back()
        if self.budget.n_setbacks > 1:
            self._use_float64()

    def _use_float64(self) -> None:
        if use_float64(self.objective.rows):
            self.point = self.objective.evaluate(self.point.theta)
