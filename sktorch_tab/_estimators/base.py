"""What every classifier shares: all-or-nothing fitting, prediction and pickling."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from .._data.label_sets import read_label_sets
from .._data.matrix import Matrix, comes_from, to_numpy
from .._data.modes import own_torch_modes
from .._problem.loss import Loss, log_loss
from .._training.callbacks import without_state
from .columns import check_columns, check_label_names
from .parameters import Rule, check_parameters
from .state import State

FORMAT_VERSION = 2


class Classifier(ClassifierMixin, BaseEstimator):
    """Fitted state is never changed in place, so copies can share it."""

    _rules: ClassVar[Mapping[str, Rule]]
    _state_type: Any  # the subclass of State
    classes_: np.ndarray
    n_features_in_: int
    _is_multilabel_ = False
    _label_names_: list[str] | None = None

    def _read(self, X: Any) -> Matrix:
        """X as a numeric matrix, with its columns checked."""
        raise NotImplementedError

    def _matrix_logits(self, matrix: Matrix) -> np.ndarray:
        """A new array (rows, classes), or (rows, 1) for two classes."""
        raise NotImplementedError

    def _with(self, state: State) -> Self:
        """A shallow copy in another state. A subclass's own attributes stay."""
        twin, fitted = object.__new__(type(self)), vars(state)
        twin.__dict__ = {name: v for name, v in vars(self).items() if name not in fitted}
        twin.__dict__ |= {name: v for name, v in fitted.items() if v is not None}
        return twin

    def _fit_state(self, fit: Callable[[], State]) -> Self:
        """Take over the state that `fit` returns, all at once."""
        check_parameters(self, self._rules)
        with own_torch_modes():
            self.__dict__ = self._with(fit()).__dict__
        return self

    def _start(self, is_warm: bool) -> Any:
        """The state that a fit starts from."""
        return self._state_type.of(self) if is_warm else self._state_type()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )

    @property
    def _names(self) -> list[str] | None:
        names = getattr(self, "feature_names_in_", None)
        return None if names is None else names.tolist()

    @property
    def _n_columns(self) -> int:
        return self.n_features_in_

    def _apply(self, X: Any, method: str) -> Any:
        self._require_fitted()
        if not comes_from(X, "dask"):
            return self._output(self._matrix_logits(self._read(X)), method)
        from .._data.dask_prediction import map_lazily

        empty = self._output(np.empty((0, self._loss.n_logits)), method)
        return map_lazily(self, method, X, empty, partial(check_columns, self))

    def _output(self, logits: np.ndarray, method: str) -> np.ndarray:
        if method != "predict":
            return getattr(self._loss, method)(logits)
        codes = self._loss.predict_codes(logits)
        return codes if self._is_multilabel_ else np.take(self.classes_, codes)

    @property
    def _loss(self) -> Loss:
        return log_loss(len(self.classes_), self._is_multilabel_)

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the logits.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            The rows to score. Dask input gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log odds of ``classes_[1]``.
        """
        return self._apply(X, "decision_function")

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            The rows to classify. Dask input gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``. After a multilabel fit, a matrix of 0 and 1 like `y`.
        """
        return self._apply(X, "predict")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            The rows to classify. Dask input gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in the order of ``classes_``.
        """
        return self._apply(X, "predict_proba")

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Predict the logarithm of each class's probability, which is always finite.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            The rows to classify. Dask input gives a lazy Dask array.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in the order of ``classes_``.
        """
        return self._apply(X, "predict_log_proba")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy. A row with several labels counts only if all are right.

        Parameters
        ----------
        X : array-like, sparse matrix, frame or tensor of shape (n_samples, n_features)
            The rows to classify.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.

        Returns
        -------
        float
        """
        if comes_from(X, "dask"):
            from .._data.dask_prediction import accuracy

            self._require_fitted()
            return accuracy(self, X, y, sample_weight, partial(check_columns, self))
        predicted, labels = self.predict(X), to_numpy(y)
        if self._is_multilabel_:
            check_label_names(self._label_names_, y)
            labels = read_label_sets(labels, len(predicted), None, None, self.classes_).labels
        # Integer labels need none of accuracy_score's checks, which take longer than a small fit.
        whole = labels.dtype.kind in "iub" and predicted.dtype.kind in "iub"
        if whole and labels.shape == predicted.shape == (len(labels),) and sample_weight is None:
            return float(np.mean(predicted == labels))
        weights = None if sample_weight is None else to_numpy(sample_weight)
        return accuracy_score(labels, predicted, sample_weight=weights)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_format_version": FORMAT_VERSION}
        if "callbacks" in state:
            state["callbacks"] = without_state(state["callbacks"])
        if not isinstance(state["device"], str | int):
            state["device"] = str(state["device"])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, but this version of "
                f"sktorch_tab reads formats up to {FORMAT_VERSION}. Upgrade sktorch_tab to load it."
            )
        state.pop("_dtype_", None)  # the first release kept this beside the type of `coef_`
        # Earlier versions had one parameter group.
        if "group" in (optimizer := state.get("_optimizer_") or {}):
            state["_optimizer_"] = optimizer | {"groups": [optimizer["group"]]}
        # A model that was saved before a parameter existed has that parameter's default.
        self.__dict__ = _defaults(cast(Hashable, type(self))) | state


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
