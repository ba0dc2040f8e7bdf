"""The columns that a fit records, and that all later input must match."""

from dataclasses import replace
from typing import Any, TypeVar

import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._columns.frames import column_names
from .state import State

S = TypeVar("S", bound=State)


def with_columns(estimator: Any, state: S, X: Any, n_columns: int) -> S:
    """Record X's columns in an empty `state`, or check X against those of a fitted one."""
    if state.n_features_in_ is not None:
        check_columns(estimator, X, n_columns)
        return state
    names = labels = None
    if (columns := column_names(X)) is not None:
        validate_data(recorder := BaseEstimator(), X, skip_check_array=True)
        names = getattr(recorder, "feature_names_in_", None)
        labels = [str(label) for label in columns] if names is None else None
    return replace(state, n_features_in_=n_columns, feature_names_in_=names, _column_labels_=labels)


def check_columns(estimator: Any, X: Any, n_columns: int) -> None:
    """Require the columns of the fit, in their order. Coefficients set by hand have none."""
    columns, names = column_names(X), estimator._names
    if columns == names and n_columns == getattr(estimator, "n_features_in_", n_columns):
        return
    # scikit-learn's own check is too slow for one-row calls, so it runs only to report a mismatch.
    described = sp.coo_array((1, n_columns)) if columns is None else X
    validate_data(estimator, described, reset=False, skip_check_array=True)
    if columns is None or names is not None:
        return
    # Frames whose labels are numbers have no feature names, but can be reordered too.
    labels = [str(label) for label in columns]
    fitted = getattr(estimator, "_column_labels_", labels)
    # Columns 0, 1, 2... are those of an array, and say nothing unless fit had the same ones.
    unlabelled = columns == list(range(len(columns))) and set(labels) != set(fitted)
    if not unlabelled and _have_moved(labels, fitted):
        raise ValueError("The columns of X must be in the same order as they were in fit.")


def _have_moved(names: list[str], fitted: list[str]) -> bool:
    """Whether a name of the fit now stands in another place."""
    return any(new != old and new in fitted for new, old in zip(names, fitted))


def label_names(y: Any) -> list[str] | None:
    columns = column_names(y)
    return None if columns is None else [str(label) for label in columns]


def check_label_names(fitted: list[str] | None, y: Any) -> None:
    """A multilabel frame is read by position, so none of its columns may have moved."""
    if fitted and _have_moved(label_names(y) or [], fitted):
        raise ValueError(f"The columns of y must be in the order that they had in fit: {fitted}.")
