"""What every classifier shares: all-or-nothing fitting, column checks, prediction and pickling."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from .._data.device import own_torch_modes
from .._data.matrix import comes_from, is_frame, to_numpy
from .._data.targets import count_logits
from .._training.callbacks import without_state
from .parameters import Rule, check_parameters

FORMAT_VERSION = 1


_PUBLIC_STATE = frozenset(
    {"classes_", "n_features_in_", "feature_names_in_", "device_", "history_", "n_iter_"}
    | {
        "coef_",
        "intercept_",
        "feature_std_",
        "module_",
        "feature_importances_",
        "feature_directions_",
    }
    | {"C_", "Cs_", "l1_ratio_", "l1_ratios_", "scores_", "coefs_paths_"}
)


def is_fitted_attribute(name: str) -> bool:
    """Whether `fit` owns the attribute. A subclass's own attributes outlive a refit."""
    return name in _PUBLIC_STATE or (name[0] == name[-1] == "_" and name[1] != "_")


class Classifier(ClassifierMixin, BaseEstimator):
    """Fitted state is never changed in place, so copies can share it."""

    _rules: ClassVar[Mapping[str, Rule]]
    classes_: np.ndarray
    n_features_in_: int

    def _logits(self, X: Any) -> np.ndarray:
        """A new array (rows, classes), or (rows, 1) for two classes."""
        raise NotImplementedError

    def _copy(self, fitted: bool) -> Self:
        """A shallow copy, with or without the fitted state."""
        twin = object.__new__(type(self))
        twin.__dict__ = {
            k: v for k, v in vars(self).items() if fitted or not is_fitted_attribute(k)
        }
        return twin

    @contextmanager
    def _draft(self, keep_state: bool) -> Iterator[Self]:
        """Fit a copy, and take its state in one assignment only if the fit completes."""
        check_parameters(self, self._rules)
        draft = self._copy(keep_state)
        with own_torch_modes():
            yield draft
        self.__dict__ = draft.__dict__

    def __sklearn_is_fitted__(self) -> bool:
        return "classes_" in vars(self)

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

    def _match_columns(self, X: Any, shape: tuple[int, ...]) -> None:
        """Record X's columns at the first fit; after it, require the same ones in their order."""
        known = "n_features_in_" in vars(self)
        columns = None
        if is_frame(X):
            columns = X.columns.tolist() if isinstance(X, pd.DataFrame) else X.columns
        if not known and columns is None:
            self.n_features_in_ = shape[1]
        elif not known or columns != self._names or shape[1] != self.n_features_in_:
            # scikit-learn's own check is too slow for every one-row call, but words the errors.
            described = sp.coo_array((1, shape[1])) if columns is None else X
            validate_data(self, described, reset=not known, skip_check_array=True)
            self._match_unnamed_columns(columns, known)

    def _match_unnamed_columns(self, columns: list[Any] | None, known: bool) -> None:
        """Frames whose labels are numbers have no feature names, but can be reordered too."""
        if columns is None or self._names is not None:
            return
        labels = [str(label) for label in columns]
        if not known:
            self._column_labels_ = labels
            return
        fitted = getattr(self, "_column_labels_", labels)
        # Columns 0, 1, 2... are those of an array, and say nothing unless fit had the same ones.
        unlabelled = columns == list(range(len(columns))) and set(labels) != set(fitted)
        if not unlabelled and any(a != b and a in fitted for a, b in zip(labels, fitted)):
            raise ValueError("The columns of X must be in the same order as they were in fit.")

    def _apply(self, X: Any, method: str) -> Any:
        self._require_fitted()
        if comes_from(X, "dask"):
            from .._data.dask_rows import map_lazily

            return map_lazily(self, method, X)
        return _OUTPUTS[method](self._logits(X), self.classes_)

    def _empty_output(self, method: str) -> np.ndarray:
        return _OUTPUTS[method](np.empty((0, count_logits(len(self.classes_)))), self.classes_)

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
            Labels from ``classes_``.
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
        """Compute the accuracy.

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
        predicted, labels = np.asarray(self.predict(X)), to_numpy(y)
        # Whole numbers need none of accuracy_score's checks, which outlast a small model's fit.
        whole = labels.dtype.kind in "iub" and predicted.dtype.kind in "iub"
        if whole and labels.shape == predicted.shape and sample_weight is None:
            return float(np.mean(predicted == labels))
        return accuracy_score(labels, predicted, sample_weight=sample_weight)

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
        self.__dict__ = state


def _decision(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return logits[:, 0] if logits.shape[1] == 1 else logits


def _labels(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return classes.take(logits[:, 0] > 0 if logits.shape[1] == 1 else logits.argmax(axis=1))


def _proba(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if logits.shape[1] > 1:
        logits -= logits.max(axis=1, keepdims=True)
        np.exp(logits, out=logits)
        logits /= logits.sum(axis=1, keepdims=True)
        return logits
    proba = np.empty((len(logits), 2), logits.dtype)
    # The bound keeps exp from overflowing.
    odds_against = np.exp(np.minimum(-logits[:, 0], 80 if logits.itemsize == 4 else 700))
    np.divide(1, 1 + odds_against, out=proba[:, 1])
    np.multiply(odds_against, proba[:, 1], out=proba[:, 0])
    return proba


def _log_proba(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if logits.shape[1] > 1:
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits
    margin = logits[:, 0]
    shared = np.log1p(np.exp(-np.abs(margin)))
    return np.stack([np.minimum(-margin, 0) - shared, np.minimum(margin, 0) - shared], axis=1)


_OUTPUTS = {
    "decision_function": _decision,
    "predict": _labels,
    "predict_proba": _proba,
    "predict_log_proba": _log_proba,
}
