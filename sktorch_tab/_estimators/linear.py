"""What both logistic estimators share: the fitted linear model, and the set-up of exact fits."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.exceptions import ConvergenceWarning

from .._data.device import CPU, choose_device, require_memory, to_tensor
from .._data.matrix import (
    Matrix,
    as_matrix,
    comes_from,
    count_stored,
    require_finite,
    row_slices,
    to_numpy,
)
from .._data.moments import Moments, column_moments
from .._data.rows import LocalRows, Rows
from .._data.targets import Targets, count_logits, read_targets
from .._modules.linear import LinearModule
from .._solvers.lbfgs import MEMORY
from .._solvers.objective import Objective
from .._solvers.solver import Solver
from .base import Classifier
from .parameters import BOOLEAN, NONE, POSITIVE, SHARED_RULES, integer, number, one_of

EXACT_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
LINEAR_RULES = SHARED_RULES | {
    "dual": BOOLEAN,
    "fit_intercept": BOOLEAN,
    "intercept_scaling": POSITIVE,
    "max_iter": integer(0),
    "n_jobs": integer(-(2**16)) | NONE,
    "penalty": one_of("l1", "l2", "elasticnet", "deprecated", None),
    "tol": number(0),
}
# The operations that a CPU could do in the time that an exact fit spends on one value and logit.
FLOPS_PER_VALUE = 2000
MIN_FLOAT32_TOL = 1e-5


class Penalty(NamedTuple):
    """Strengths on the mean loss."""

    l2: float
    l1: float

    @classmethod
    def of(cls, strength: float, l1_ratio: float) -> "Penalty":
        return cls(strength * (1 - l1_ratio), strength * l1_ratio)


class Solution(NamedTuple):
    coef: np.ndarray
    intercept: np.ndarray
    n_iter: int


class LinearClassifier(Classifier):
    coef_: Any
    intercept_: np.ndarray
    class_weight: Any
    device: Any
    fit_intercept: bool
    intercept_scaling: float
    max_iter: int
    penalty: Any
    solver: str
    tol: float

    @property
    def module_(self) -> torch.nn.Linear:
        """A `torch.nn.Linear` from input to logits, which shares `coef_` and `intercept_`."""
        self._require_fitted()
        module = LinearModule(1, 1, device="meta")
        module.out_features, module.in_features = self.coef_.shape
        module.weight = torch.nn.Parameter(to_tensor(to_numpy(self.coef_)))
        module.bias = torch.nn.Parameter(to_tensor(np.atleast_1d(self.intercept_)))
        return module

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which saves memory when most of it is zero.

        Returns
        -------
        self
        """
        self._require_fitted()
        self.coef_ = sp.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again.

        Returns
        -------
        self
        """
        self._require_fitted()
        self.coef_ = to_numpy(self.coef_)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def _read(self, X: Any) -> Matrix:
        matrix = as_matrix(X)
        set_by_hand = "coef_" in vars(self) and "n_features_in_" not in vars(self)
        if not set_by_hand:
            self._match_columns(X, matrix.shape)
        return matrix

    def _read_training(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Matrix, Targets]:
        matrix = self._read(X)
        targets = read_targets(y, matrix.shape[0], sample_weight, self.class_weight, classes)
        self._set_classes(targets.classes)
        return matrix, targets

    def _set_classes(self, classes: np.ndarray) -> None:
        if "coef_" in vars(self) and not np.array_equal(
            classes, getattr(self, "classes_", classes)
        ):
            raise ValueError(
                f"warm_start needs the classes of the last fit, {self.classes_.tolist()}, but y "
                f"has {classes.tolist()}. Set warm_start=False to start afresh."
            )
        if self.solver == "liblinear" and len(classes) > 2:
            raise ValueError(
                "The 'liblinear' solver does not support multiclass classification. Use another "
                "solver for the multinomial model, or wrap this one in OneVsRestClassifier."
            )
        self.classes_ = classes

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        if comes_from(X, "dask"):
            from .._data.dask_rows import DaskRows

            rows = DaskRows(X, y, sample_weight, self.class_weight, self.device)
            self._match_columns(rows.header, (rows.n_rows, rows.n_columns))
            self._set_classes(rows.classes)
            return rows
        return self._local_rows(*self._read_training(X, y, sample_weight))

    def _local_rows(self, X: Matrix, targets: Targets) -> Rows:
        n_logits = count_logits(len(targets.classes))
        n_bytes = 8.0 * (2 * MEMORY + 12) * n_logits * X.shape[1]
        require_memory(n_bytes, CPU, "Use fewer columns or classes.")
        flops = FLOPS_PER_VALUE * count_stored(X) * n_logits**0.5
        device = choose_device(self.device, X, flops, n_bytes)
        return LocalRows(X, targets, device)

    def _l1_share(self, l1_ratio: float | None) -> float:
        """The L1 share of the penalty, from `penalty` and a value of `l1_ratio`."""
        if self.penalty == "elasticnet" and l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        share = {"l1": 1.0, "l2": 0.0}.get(self.penalty, float(l1_ratio or 0))
        if l1_ratio and l1_ratio != share:
            warnings.warn(
                f"Inconsistent values: penalty={self.penalty} with l1_ratio={l1_ratio}. The "
                "l1_ratio parameter is only used when penalty is 'elasticnet'. "
                f"Got (penalty={self.penalty})",
                stacklevel=2,
            )
        return share

    def _effective_penalty(self) -> tuple[float, float]:
        """The fitted model's C and l1_ratio, however they were given."""
        raise NotImplementedError

    def _measure(self, rows: Rows, merge: bool = False) -> Moments:
        """Record the columns' moments and the total weight; with `merge`, over earlier rows too."""
        moments, weight = column_moments(rows, self._names), float(rows.totals.sum())
        mean, variance = moments
        if merge and "_total_weight_" in vars(self):
            weight += self._total_weight_
            old, gap = self._total_weight_ / weight, self._feature_mean_ - mean
            variance = (1 - old) * (variance + old * gap**2) + old * self.feature_std_**2
            mean = mean + old * gap
        self._total_weight_: float = weight
        self._feature_mean_: np.ndarray = mean
        self.feature_std_: np.ndarray = np.sqrt(variance)
        # Data that needed float64 to be read also needs it in the coefficients.
        single = rows.holds_float32 and rows.dtype == torch.float32 and self.solver != "liblinear"
        self._dtype_ = "float32" if single else "float64"
        return moments

    def _start_solver(
        self, rows: Rows, penalties: list[Penalty], start: tuple[Any, Any] | None = None
    ) -> Solver:
        """A solver at the coefficients and intercepts `start`, or at the classes' base rates."""
        self.device_ = str(rows.device)
        # Only under a pure L2 penalty can the solver tell when float32 is too coarse.
        precise = self.tol < MIN_FLOAT32_TOL or any(l1 or not l2 for l2, l1 in penalties)
        if not precise:
            rows.coarsen()
        scaling = self.intercept_scaling if self.solver == "liblinear" else None
        objective = Objective(rows, self._measure(rows), self.fit_intercept, scaling)
        theta = (
            objective.from_user(*start) if start else objective.base_rates() * (self.max_iter > 0)
        )
        return Solver(objective, theta, self.tol, precise)

    def _solve_path(self, solver: Solver, penalties: list[Penalty]) -> list[Solution]:
        """Solve for each penalty, strongest first, each from the solution before."""
        order = sorted(set(penalties), key=lambda p: (round(p.l1 / (sum(p) or 1), 9), -sum(p)))
        solutions = {penalty: self._solve(solver, penalty) for penalty in order}
        return [solutions[penalty] for penalty in penalties]

    def _solve(
        self, solver: Solver, penalty: Penalty, iterate: Callable[[], bool] | None = None
    ) -> Solution:
        solver.set_penalty(*penalty)
        n_iter, converged = 0, False
        with torch.inference_mode():
            while n_iter < self.max_iter and not converged:
                n_iter, converged = n_iter + 1, (iterate or solver.iterate)()
        if not converged:
            warnings.warn(
                f"{'The exact solver' if self.solver == 'auto' else self.solver} failed to "
                f"converge in max_iter={self.max_iter} iterations. "
                "Increase the number of iterations, or strengthen the penalty.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return Solution(*solver.objective.coefficients(solver.theta), n_iter)

    def _keep(self, solution: Solution) -> None:
        self.coef_ = solution.coef.astype(self._dtype_, order="C")
        self.intercept_ = solution.intercept.astype(self._dtype_)
        self.n_iter_ = np.array([solution.n_iter], np.int32)

    def _logits(self, X: Any) -> np.ndarray:
        matrix, coef = self._read(X), self.coef_
        if not isinstance(coef, np.ndarray) or coef.dtype.kind != "f":
            coef = to_numpy(coef) * 1.0
        if isinstance(matrix, torch.Tensor):
            weight = to_tensor(coef, matrix.device).double().T
            parts = [
                matrix[rows].double() @ weight for rows in row_slices(matrix, len(coef), 2**25)
            ]
            logits = np.concatenate([to_numpy(part) for part in parts])
        elif matrix.dtype == coef.dtype and (sp.issparse(matrix) or matrix.flags.forc):
            with np.errstate(all="ignore"):
                logits = matrix @ coef.T
        else:
            logits = np.empty(
                (matrix.shape[0], len(coef)), np.result_type(matrix.dtype, coef.dtype)
            )
            with np.errstate(all="ignore"):
                for rows in row_slices(matrix, len(coef)):
                    logits[rows] = matrix[rows].astype(logits.dtype, copy=False) @ coef.T
        logits += self.intercept_
        # A NaN or infinity in X reaches the logits, which are far fewer to check.
        if not np.isfinite(logits).all():
            require_finite(matrix, self._names)
            raise ValueError("Input X has values so large that the logits overflow.")
        return logits
