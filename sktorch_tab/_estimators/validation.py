"""The validation rows that a user passes as X_val and y_val."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.label_sets import read_label_sets
from .._data.matrix import to_numpy
from .._data.targets import read_targets
from .batch import FitInput
from .columns import check_label_names
from .samples import Samples
from .state import State

MAX_COMPARED = 500  # rows, and also columns, which keeps the comparison cheap
MIN_COMPARED_ROWS = 30  # the quartiles of fewer rows are too noisy
# Two samples of the same data hardly ever differ by this factor in most columns' spreads.
SPREAD_RATIO = 4


def has_validation(data: FitInput) -> bool:
    if (data.X_val is None) != (data.y_val is None):
        raise ValueError("X_val and y_val must be passed together.")
    return data.X_val is not None


def read_validation(model: Any, state: State, data: FitInput, train: Samples) -> Samples | None:
    if not has_validation(data):
        return None
    X_val = model._with(state)._read(data.X_val)
    check_label_names(state._label_names_, data.y_val)
    read = read_label_sets if state._is_multilabel_ else read_targets
    targets = read(data.y_val, X_val.shape[0], None, model.class_weight, state.classes_)
    valid = Samples(X_val, targets)
    if _differ_in_scale(train, valid):
        warnings.warn(
            "The columns of X_val have other scales than those of X, so validation will mislead. "
            "A Pipeline transforms X_val only if it has transform_input=['X_val'].",
            stacklevel=2,
        )
    return valid


def _differ_in_scale(train: Samples, valid: Samples) -> bool:
    """Whether most columns that vary in both have very different spreads."""
    if min(train.targets.own_weights.n_rows, valid.targets.own_weights.n_rows) < MIN_COMPARED_ROWS:
        return False
    low, high = np.sort([_spreads(train), _spreads(valid)], axis=0)
    vary = (low > 0) & ~np.isnan(high)
    return bool(2 * np.count_nonzero((high > SPREAD_RATIO * low)[vary]) > np.count_nonzero(vary))


def _spreads(data: Samples) -> np.ndarray:
    """Interquartile ranges, which outliers do not move. NaN for a column with missing values."""
    rows = data.targets.weighted_rows
    stride = -(-len(rows) // MAX_COMPARED)
    sample = data.X[rows[::stride], :MAX_COMPARED]
    values = sample.toarray() if sp.issparse(sample) else to_numpy(sample)
    # Logistic regression refuses an infinity after this, with a better message.
    with np.errstate(invalid="ignore"):
        low, high = np.quantile(values.astype(np.float64), [0.25, 0.75], axis=0)
        return high - low
