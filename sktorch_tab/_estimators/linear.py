"""What both logistic estimators share: the fitted linear model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.utils import Tags

from .._columns.frames import from_records, read_numbers
from .._data.device import to_tensor
from .._data.device_targets import read_device_targets
from .._data.matrix import Matrix, to_numpy
from .._data.moments import Moments
from .._data.rows import Rows
from .._data.targets import Targets, read_targets
from .._modules.linear import LinearModule, linear_logits
from .base import Classifier
from .batch import FitInput
from .columns import check_columns, with_columns
from .parameters import BOOLEAN, NONE, PLACEHOLDER, POSITIVE, SHARED_RULES, integer, number, one_of
from .state import State

EXACT_SOLVERS = (
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
)
LINEAR_RULES = SHARED_RULES | {
    "dual": BOOLEAN | PLACEHOLDER,
    "fit_intercept": BOOLEAN,
    "intercept_scaling": POSITIVE | PLACEHOLDER,
    "max_iter": integer(0),
    "n_jobs": integer(-(2**16)) | NONE,
    "penalty": one_of("l1", "l2", "elasticnet", "deprecated", None),
    "tol": number(0),
}


@dataclass(frozen=True)
class LinearState(State):
    coef_: Any = None
    intercept_: Any = None
    dual_gap_: float | None = None
    solver_: str | None = None
    feature_std_: Any = None
    _feature_mean_: Any = None
    _total_weight_: Any = None
    _fit_weight_: float | None = None  # the part of the total that `fit` saw before `partial_fit`

    @property
    def coefficients(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self.coef_ is None:
            return None
        coef = to_numpy(self.coef_)
        return coef, np.zeros(len(coef)) if self.intercept_ is None else self.intercept_

    @property
    def moments(self) -> Moments:
        return Moments(self._feature_mean_, self.feature_std_**2)

    def with_moments(self, moments: Moments, rows: Rows, merge: bool = False) -> Self:
        """Record the moments and the weight of `rows`; with `merge`, of the earlier rows too."""
        weight = float(rows.totals.sum())
        if merge and self._total_weight_ is not None:
            weight += self._total_weight_
            moments = moments.merged(self.moments, self._total_weight_ / weight)
        std = np.sqrt(moments.variance)
        return replace(self, feature_std_=std, _feature_mean_=moments.mean, _total_weight_=weight)


class LinearClassifier(Classifier):
    coef_: Any
    intercept_: np.ndarray
    class_weight: Any
    coef_bounds: Any
    device: Any
    fit_intercept: bool
    intercept_scaling: Any
    max_iter: int
    penalty: Any
    solver: str
    tol: float

    @property
    def module_(self) -> torch.nn.Linear:
        """A `torch.nn.Linear` from input to logits, which shares `coef_` and `intercept_`."""
        self._require_fitted()
        # torch has no read-only tensors, and a write to a memory-mapped model would crash.
        for name in ("coef_", "intercept_"):
            if isinstance(values := getattr(self, name), np.ndarray) and not values.flags.writeable:
                setattr(self, name, np.array(values))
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
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.solver != "liblinear"
        return tags

    @property
    def _n_columns(self) -> int:
        """Coefficients that were set by hand have no `n_features_in_`."""
        return np.shape(self.coef_)[1]

    def _read(self, X: Any) -> Matrix:
        X = from_records(X, self._names)
        matrix = read_numbers(X)
        check_columns(self, X, matrix.shape[1])
        return matrix

    def _read_training(
        self, state: Any, data: FitInput, classes: Any = None, on_device: bool = False
    ) -> tuple[Any, Matrix, Targets]:
        """With `on_device`, the targets of a tensor that is on an accelerator may stay there."""
        given = from_records(data.X, state.names)
        X = read_numbers(given)
        state = with_columns(self, state, given, X.shape[1])
        weights = data.sample_weight, self.class_weight
        if on_device:
            targets = read_device_targets(data.y, X, *weights)
        else:
            targets = read_targets(data.y, X.shape[0], *weights, classes)
        return self._with_classes(state, targets.classes), X, targets

    def _with_classes(self, state: LinearState, classes: np.ndarray) -> LinearState:
        if state.classes_ is not None and not np.array_equal(classes, state.classes_):
            raise ValueError(
                f"warm_start needs the classes of the last fit, {state.classes_.tolist()}, but y "
                f"has {classes.tolist()}. Set warm_start=False to start afresh."
            )
        if self.solver == "liblinear" and len(classes) > 2:
            raise ValueError(
                "The 'liblinear' solver does not support multiclass classification. Use another "
                "solver for the multinomial model, or wrap this one in OneVsRestClassifier."
            )
        return replace(state, classes_=classes)

    def _keeps_float32(self, rows: Rows, moments: Moments) -> bool:
        """As in scikit-learn, unless the data needed float64 or rounding could cross a bound."""
        is_usual = self.solver != "liblinear" and self.coef_bounds is None
        return rows.holds_float32 and moments.fit_float32 and is_usual

    def _effective_penalty(self) -> tuple[float, float]:
        """The fitted model's C and l1_ratio, however they were given."""
        raise NotImplementedError

    def _matrix_logits(self, matrix: Any) -> np.ndarray:
        return linear_logits(matrix, self.coef_, self.intercept_, self._names)
