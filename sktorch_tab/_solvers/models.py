"""Local models of the objective. Each proposes a step, and learns from the step that was taken."""

import numpy as np
import torch

from .cholesky import damped_cholesky, with_penalty
from .lasso import solve_lasso, steepest_slope
from .lbfgs import Corrections
from .objective import Objective, dot

DAMPING = {torch.float32: 1e-6, torch.float64: 1e-13}


class Model:
    # Whether the decrease that it predicts is a fair estimate of the distance to the optimum.
    sees_all_directions = True

    def propose(self, theta: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        """A step from the smooth part's gradient, and the objective's slope along it."""
        raise NotImplementedError

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        raise NotImplementedError

    def move(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        return theta + step


def _across_classes(step: np.ndarray) -> np.ndarray:
    """Under a smooth penalty the optimum has coefficients that sum to zero over the classes."""
    return step if len(step) == 1 else step - step.mean(0)


class CholeskyModel(Model):
    """L-BFGS that starts from a factored Hessian."""

    def __init__(self, objective: Objective, hessian: np.ndarray, dtype: torch.dtype) -> None:
        total = with_penalty(hessian, objective.l2, slice(None))
        self.factor, self.damping = damped_cholesky(total, DAMPING[dtype])
        self.roots, self.corrections = np.sqrt(total.diagonal()), Corrections()

    def smallest_eigenvalue(self) -> float:
        """An estimate by inverse iteration, for the undamped Hessian with a unit diagonal."""
        start = np.sin(np.arange(len(self.roots)) ** 2 + 1.0)
        image = self.roots * self._solve(self.roots * start)
        return dot(start, image) / dot(image, image) - self.damping

    def _solve(self, vector: np.ndarray) -> np.ndarray:
        column = torch.from_numpy(vector[:, None])
        half = torch.linalg.solve_triangular(self.factor, column, upper=False)
        return torch.linalg.solve_triangular(self.factor.T, half, upper=True).numpy()[:, 0]

    def propose(self, theta: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        step = -self.corrections.solve(gradient.ravel(), self._solve).reshape(theta.shape)
        return _across_classes(step), dot(step, gradient)

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        self.corrections.add(step, change)


class DiagonalModel(Model):
    """L-BFGS that needs no Hessian. Under L1, each step stays in one orthant."""

    sees_all_directions = False

    def __init__(self, objective: Objective) -> None:
        self.objective, self.corrections = objective, Corrections()
        # Standardised columns have about the same curvature, so one number stands for the loss's.
        shares = objective.rows.totals / objective.rows.totals.sum()
        curvature, metric = (shares * (1 - shares)).mean() / 2, objective.l2
        if (n_rows := objective.rows.n_rows) < len(metric) and metric.all(
            where=objective.penalised > 0
        ):
            # The loss curves only as many directions as there are rows; the penalty sets the rest.
            metric = metric * max(
                1, curvature / np.partition(metric, n_rows // 2 + 1)[n_rows // 2 + 1]
            )
        self.inverse = np.tile(1 / (curvature + metric), objective.n_logits)

    def _solve(self, vector: np.ndarray) -> np.ndarray:
        return vector * self.inverse

    def propose(self, theta: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        l1 = self.objective.l1
        slope = gradient if l1 is None else steepest_slope(gradient, theta, l1)
        step = -self.corrections.solve(slope.ravel(), self._solve).reshape(theta.shape)
        if l1 is None:
            step = _across_classes(step)
        else:
            self.free = (theta != 0) | (slope != 0)
            step *= (theta != 0) | (step * slope < 0)
        return step, dot(step, slope)

    def move(self, theta: np.ndarray, step: np.ndarray) -> np.ndarray:
        moved, l1 = theta + step, self.objective.l1
        return moved if l1 is None else np.where((moved * theta < 0) & (l1 > 0), 0, moved)

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        change = change if self.objective.l1 is None else change * self.free
        if (curvature := self.corrections.add(step, change)) > 0:
            self.inverse *= curvature / dot(change, self._solve(change.ravel()))


class LassoModel(Model):
    """Proximal Newton steps on a working set of columns, with BFGS updates of their Hessian."""

    def __init__(self, objective: Objective, hessian: np.ndarray, columns: np.ndarray) -> None:
        assert objective.l1 is not None
        self.l1 = objective.l1
        self.columns = np.append(columns, len(self.l1) - 1)
        flat = slice(-1, None) if self.l1[-1] == 0 else slice(0)
        self.hessian = torch.from_numpy(with_penalty(hessian, objective.l2[self.columns], flat))

    def propose(self, theta: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, float]:
        columns, target = self.columns, theta.copy()
        start, l1 = theta[:, columns].ravel(), np.tile(self.l1[columns], len(theta))
        solution = solve_lasso(self.hessian, gradient[:, columns].ravel(), start, l1)
        target[:, columns] = solution.reshape(len(theta), -1)
        outside = np.delete(steepest_slope(gradient, theta, self.l1), columns, axis=1)
        self.sees_all_directions = not outside.any()
        step = target - theta
        return step, dot(gradient, step) + dot(l1, np.abs(solution) - np.abs(start))

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        s, y = (torch.from_numpy(part[:, self.columns].ravel()) for part in (step, change))
        expected = self.hessian @ s
        if (actual := float(s @ y)) > 0 and (predicted := float(s @ expected)) > 0:
            self.hessian.addr_(y, y, alpha=1 / actual)
            self.hessian.addr_(expected, expected, alpha=-1 / predicted)
