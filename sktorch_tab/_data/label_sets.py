"""Multilabel targets: a matrix of zeros and ones, with a column for each label."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length

from .matrix import to_numpy
from .targets import Targets, read_weights, require_weight


def are_label_sets(y: Any) -> bool:
    """One column is a vector of class labels, as in scikit-learn."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def read_label_sets(
    y: Any, n_rows: int, sample_weight: Any, class_weight: Any, classes: np.ndarray | None
) -> Targets:
    """A row's code, by which holdouts are stratified, is its rarest label.

    Rows without any label share one extra code.
    """
    if class_weight is not None:
        raise ValueError(
            "class_weight weighs a row by its one class, so a multilabel y cannot have it. "
            "Use sample_weight."
        )
    if not are_label_sets(y):
        raise ValueError("The model is multilabel, so y must have a column for each label.")
    sets = _as_booleans(to_numpy(y))
    check_consistent_length(range(n_rows), sets)
    if classes is None:
        classes = np.arange(sets.shape[1])
    if not np.array_equal(classes, np.arange(sets.shape[1])):
        raise ValueError(
            f"y is multilabel with {sets.shape[1]} columns, so its classes are "
            f"range({sets.shape[1]}), but the model's are {classes.tolist()}."
        )
    weights = read_weights(sample_weight, n_rows)
    require_weight(weights)
    counts = (sets if weights is None else sets[weights > 0]).sum(0)
    rarest_first = np.argsort(counts, kind="stable")
    codes = np.where(sets.any(1), rarest_first[sets[:, rarest_first].argmax(1)], len(classes))
    return Targets(classes, codes, weights, sets)


def _as_booleans(values: np.ndarray) -> np.ndarray:
    if pd.isna(values).any():
        raise ValueError("Input y contains NaN. Drop the rows that lack a label.")
    is_on = values == 1
    is_valid = is_on | (values == (-1 if (values == -1).any() else 0))
    if not is_valid.all():
        raise ValueError(
            f"y has {values.shape[1]} columns, so it must be a multilabel matrix of 0 and 1, but "
            f"it holds {values[~is_valid].tolist()[0]!r}. Pass one column of class labels, or use "
            "MultiLabelBinarizer or MultiOutputClassifier."
        )
    return is_on
