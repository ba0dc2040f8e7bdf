"""Maximum-likelihood estimates and their standard errors, where those exist."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from .budget import MAX_DENSE_PARAMETERS
from .objective import Objective
from .solver import Solver

# Eigenvalues below these count as zero: of the columns' correlations, and of the curvature at the
# optimum relative to that at the base rates.
COLLINEAR, SEPARATED = 1e-11, 1e-8
MAX_GAP = 1e-5


class Estimates(NamedTuple):
    """(classes - 1, columns + 1), against the first class; the last column is the intercept."""

    values: np.ndarray
    errors: np.ndarray


def maximum_likelihood(objective: Objective, theta: np.ndarray, names: list[str]) -> Estimates:
    """Polish a fit `theta` and find its standard errors, or raise an error that says why not."""
    if theta.size > MAX_DENSE_PARAMETERS:
        raise ValueError(f"Standard errors are limited to {MAX_DENSE_PARAMETERS:,} coefficients.")
    solver = Solver(objective, theta, tol=1e-8, precise=True)
    solver.set_penalty(0, 0)
    # With more than two classes, the first is the base, and its parameters are dropped.
    estimated = np.ones(theta.shape, bool)
    estimated[0] = len(theta) == 1
    estimated[:, -1] &= objective.fit_intercept
    labels = np.broadcast_to(np.array([*names, "the intercept"], object), theta.shape)[estimated]

    def loss_and_hessian(at: np.ndarray) -> tuple[float, np.ndarray]:
        point = objective.evaluate(at, replace(solver.budget.request(), rows_per_mass=None))
        assert point.hessian is not None
        return point.loss, point.hessian[np.ix_(estimated.ravel(), estimated.ravel())]

    spread = loss_and_hessian(np.zeros_like(theta))[1]
    if involved := _flat_direction(spread, None, COLLINEAR, labels):
        raise ValueError(
            f"These columns are constant or collinear, so their coefficients are not determined: "
            f"{involved}. Drop columns until none is a combination of others, as a full set of "
            "one-hot columns is, and fit again."
        )
    fitted_loss = objective.evaluate(theta).loss
    any(solver.iterate() for _ in range(100))
    loss, hessian = loss_and_hessian(solver.theta)
    spread = loss_and_hessian(np.zeros_like(theta))[1]  # the solver may have moved the centre
    involved = _flat_direction(hessian, spread, SEPARATED, labels)
    if involved and _keeps_flattening(
        objective, solver.theta, estimated, hessian, loss_and_hessian
    ):
        raise ValueError(
            f"The data shows separation along {involved}: some rows are predicted perfectly, so "
            "no finite estimate exists. Drop those columns or merge rare categories, or keep a "
            "penalty and use importance_table."
        )
    if fitted_loss > loss * (1 + MAX_GAP):
        raise ValueError(
            "The model has not converged to the optimum of this data. Pass the X, y and "
            "sample_weight that it was fitted on, and fit with the exact solver at its default tol."
        )

    # The linear map from one class's parameters to the user's units.
    to_user = np.diag(objective.factor)
    to_user[-1, :-1] = -objective.center * objective.factor[:-1]
    n_others = max(len(theta) - 1, 1)
    jacobian = np.kron(np.eye(n_others), to_user[:, estimated[-1]])
    covariance = np.linalg.inv(hessian) / objective.rows.totals.sum()
    errors = np.sqrt(((jacobian @ covariance) * jacobian).sum(1)).reshape(n_others, -1)
    values = np.column_stack(objective.coefficients(solver.theta))
    return Estimates(values if len(values) == 1 else values[1:] - values[0], errors)


def _keeps_flattening(
    objective: Objective,
    theta: np.ndarray,
    estimated: np.ndarray,
    hessian: np.ndarray,
    loss_and_hessian: Callable[[np.ndarray], tuple[float, np.ndarray]],
) -> bool:
    """Whether one more Newton step lowers the curvature again, as only separation makes it."""
    eigenvalues, vectors = scipy.linalg.eigh(hessian)
    if eigenvalues[0] < 1e-15 * eigenvalues[-1]:
        return True
    step = vectors @ (objective.evaluate(theta).gradient[estimated] @ vectors / eigenvalues)
    moved = theta.copy()
    moved[estimated] -= step
    return bool(step @ loss_and_hessian(moved)[1] @ step < 0.7 * step @ hessian @ step)


def _flat_direction(
    hessian: np.ndarray, reference: np.ndarray | None, threshold: float, labels: np.ndarray
) -> str:
    """The names of the parameters that the directions without curvature move, if there are any."""
    eigenvalues, vectors = scipy.linalg.eigh(hessian, reference)
    sizes = np.linalg.norm(vectors[:, eigenvalues < threshold], axis=1)
    involved = list(dict.fromkeys(labels[sizes > 0.05 * sizes.max()]))
    return ", ".join(involved[:10]) + (", ..." if len(involved) > 10 else "")
