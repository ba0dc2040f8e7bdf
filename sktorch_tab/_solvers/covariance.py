"""Maximum-likelihood estimates and their standard errors, where those exist."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from .._data.rows import Rows
from .._problem.face import Face
from .._problem.hessian import Hessian, compute_hessian
from .._problem.objective import Intercept
from .._problem.penalty import ElasticNet
from .._problem.sample import sampling_at
from .sandwich import score_covariance
from .solve import Coefficients, Solver

MAX_COEFFICIENTS = 4096
# Columns are collinear if an eigenvalue of their standardised Hessian at zero is below this.
COLLINEAR = 1e-11
# Separation is suspected if some direction keeps less than this share of its curvature at zero.
SEPARATED = 1e-8
# It is confirmed if one more Newton step leaves less than this share of the step's own curvature.
FLATTENING = 0.7
# A Hessian with a smaller ratio of its extreme eigenvalues is singular in float64.
SINGULAR = 1e-15
# A fit whose relative gap is larger was not fitted to convergence on this data.
MAX_GAP = 1e-5
# An error names at most this many columns, each with this share of the largest weight or more.
MAX_NAMED_COLUMNS = 10
NAMED_SHARE = 0.05


class Estimates(NamedTuple):
    """(classes - 1, columns + 1), against the first class; the last column is the intercept."""

    values: np.ndarray
    errors: np.ndarray


class Sandwich(NamedTuple):
    """A request for robust standard errors, which hold even if the model is misspecified."""

    clusters: np.ndarray | None  # each row's cluster, numbered from 0


def maximum_likelihood(
    rows: Rows,
    names: list[str],
    fit_intercept: bool,
    terms: ElasticNet,
    fitted: Coefficients,
    sandwich: Sandwich | None,
) -> Estimates:
    """Polish a fit and find its standard errors, or raise an error that says why not.

    `terms` has the bounds, and no strength. A fixed coefficient has an error of zero.
    """
    solver = Solver(rows, names, Intercept(fit_intercept), [terms], goal=1e-15, max_iter=100)
    objective = solver.objective
    if np.prod(objective.shape) > MAX_COEFFICIENTS:
        raise ValueError(f"Standard errors are limited to {MAX_COEFFICIENTS:,} coefficients.")
    whole = Face.of(np.ones(objective.shape, bool), objective.penalty)
    # With more than two classes, the first is the base, and its parameters are dropped.
    estimated = whole.free.copy()
    estimated[0] = len(estimated) == 1
    estimated[:, :-1] &= terms.low < terms.high
    estimated[:, -1] &= fit_intercept
    if not estimated.any():
        raise ValueError("Every coefficient is fixed, so nothing was estimated.")
    column_names = np.array([*names, "the intercept"], object)
    labels = np.broadcast_to(column_names, objective.shape)[estimated]
    scale = np.broadcast_to(objective.scale, objective.shape)[estimated]

    def hessian_at(theta: np.ndarray) -> Hessian:
        """The Hessian of the estimated parameters, in standard units."""
        center = objective.center.copy()
        sampling = sampling_at(objective, objective.evaluate(theta))
        hessian = compute_hessian(objective, whole, sampling)
        # `compute_hessian` may move the centre, and these Hessians must share one to be compared.
        objective.center = center
        matrix = hessian.matrix[np.ix_(estimated.ravel(), estimated.ravel())]
        return hessian._replace(matrix=matrix / scale / scale[:, None])

    zero = np.zeros(objective.shape)
    if involved := _flat_direction(hessian_at(zero).matrix, None, COLLINEAR, labels):
        raise ValueError(
            f"These columns are constant or collinear, so their coefficients are not determined: "
            f"{involved}. Drop columns until none is a combination of others, as a full set of "
            "one-hot columns is, and fit again."
        )
    [solution] = solver.solve(fitted)
    theta = solution.certificate.theta
    at_bound = estimated[0, :-1] & ((theta[0, :-1] == terms.low) | (theta[0, :-1] == terms.high))
    if at_bound.any():
        raise ValueError(
            f"coef_bounds holds these coefficients at a bound, where standard errors do not apply: "
            f"{_listed(np.array(names, object)[at_bound])}. Drop those columns, widen their "
            "bounds, or fix them with equal bounds, and fit again."
        )
    hessian = hessian_at(theta)
    involved = _flat_direction(hessian.matrix, hessian_at(zero).matrix, SEPARATED, labels)

    def keeps_flattening() -> bool:
        """Whether one more Newton step lowers the curvature again, as only separation does."""
        eigenvalues, vectors = scipy.linalg.eigh(hessian.matrix)
        if eigenvalues[0] < SINGULAR * eigenvalues[-1]:
            return True
        gradient, move = objective.evaluate(theta).gradient, np.zeros(objective.shape)
        centered = (gradient - gradient[:, -1:] * hessian.center)[estimated] / scale
        step = vectors @ (centered @ vectors / eigenvalues)
        move[estimated] = step / scale
        move[:, -1] -= move @ hessian.center
        curvature_after = step @ hessian_at(theta - move).matrix @ step
        return curvature_after < FLATTENING * step @ hessian.matrix @ step

    if involved and keeps_flattening():
        raise ValueError(
            f"The data shows separation along {involved}: some rows are predicted perfectly, so "
            "no finite estimate exists. Drop those columns or merge rare categories, or keep a "
            "penalty and use importance_table."
        )
    fitted_loss = objective.evaluate(objective.parameters(*fitted)).loss
    if fitted_loss > objective.evaluate(theta).loss * (1 + MAX_GAP):
        raise ValueError(
            "The model has not converged to the optimum of this data. Pass the X, y and "
            "sample_weight that it was fitted on, and fit with the exact solver at its default tol."
        )

    # The linear map from one class's parameters to the user's units.
    to_user = np.eye(len(names) + 1)
    to_user[-1] -= hessian.center + objective.shift
    n_others = max(len(theta) - 1, 1)
    jacobian = np.kron(np.eye(n_others), to_user[:, estimated[-1]]) / scale
    covariance = np.linalg.inv(hessian.matrix)
    if sandwich:
        at = hessian.sampling.at
        middle = score_covariance(objective, at, hessian.center, estimated, sandwich.clusters)
        covariance = covariance @ (middle / scale / scale[:, None]) @ covariance
    variances = ((jacobian @ covariance) * jacobian).sum(1) / rows.totals.sum()
    errors = np.sqrt(variances).reshape(n_others, -1)
    values = np.column_stack([solution.coef, solution.intercept])
    return Estimates(values if len(values) == 1 else values[1:] - values[0], errors)


def _flat_direction(
    hessian: np.ndarray, reference: np.ndarray | None, threshold: float, labels: np.ndarray
) -> str:
    """List the parameters that take part in a direction without curvature, or return ""."""
    eigenvalues, vectors = scipy.linalg.eigh(hessian, reference)
    sizes = np.linalg.norm(vectors[:, eigenvalues < threshold], axis=1)
    return _listed(labels[sizes > NAMED_SHARE * sizes.max()])


def _listed(labels: np.ndarray) -> str:
    involved = list(dict.fromkeys(labels))
    ending = ", ..." if len(involved) > MAX_NAMED_COLUMNS else ""
    return ", ".join(involved[:MAX_NAMED_COLUMNS]) + ending
