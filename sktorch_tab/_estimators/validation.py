"""The validation rows that a user passes as X_val and y_val."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.label_sets import read_label_sets
from .._data.matrix import Matrix, to_numpy
from .._data.targets import read_targets
from .batch import FitInput
from .columns import check_label_names
from .samples import Samples
from .state import State

# Spreads are compared on up to so many rows and columns, and only from a few dozen rows.
MAX_COMPARED, MIN_COMPARED_ROWS = 500, 30
# Two samples of the same data hardly ever differ by this factor in most columns' spreads.
SPREAD_RATIO = 4


def has_validation(data: FitInput) -> bool:
    if (data.X_val is None) != (data.y_val is None):
        raise ValueError("X_val and y_val must be passed together.")
    return data.X_val is not None


def read_validation(model: Any, state: State, data: FitInput, X: Matrix) -> Samples | None:
    """`X` is the training rows, as read."""
    if not has_validation(data):
        return None
    X_val = model._with(state)._read(data.X_val)
    if _are_scaled_apart(X, X_val):
        warnings.warn(
            "The columns of X_val have other scales than those of X, so validation will mislead. "
            "A Pipeline transforms X_val only if it has transform_input=['X_val'].",
            stacklevel=2,
        )
    check_label_names(state._label_names_, data.y_val)
    read = read_label_sets if state._is_multilabel_ else read_targets
    targets = read(data.y_val, X_val.shape[0], None, model.class_weight, state.classes_)
    return Samples(X_val, targets)


def _are_scaled_apart(X: Matrix, X_val: Matrix) -> bool:
    if min(X.shape[0], X_val.shape[0]) < MIN_COMPARED_ROWS:
        return False
    low, high = np.sort([_spreads(X), _spreads(X_val)], axis=0)
    vary = (low > 0) & ~np.isnan(high)
    return bool(2 * np.count_nonzero((high > SPREAD_RATIO * low)[vary]) > np.count_nonzero(vary))


def _spreads(X: Matrix) -> np.ndarray:
    """Interquartile ranges, which outliers do not move. A column with gaps has none."""
    sample = X[:: -(-X.shape[0] // MAX_COMPARED)][:, :MAX_COMPARED]
    values = sample.toarray() if sp.issparse(sample) else to_numpy(sample)
    return np.diff(np.quantile(values.astype(np.float64), [0.25, 0.75], axis=0), axis=0)[0]
