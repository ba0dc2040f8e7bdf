"""`coef_bounds` and `penalty_factor`: an array, or values by column name or position."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._data.matrix import column_label, to_numpy
from .._problem.penalty import ElasticNet
from .state import State


def read_column_terms(model: Any, state: State) -> ElasticNet:
    """The model's factors and bounds for the columns of a fit, in a penalty without strength."""
    terms = ElasticNet()
    if model.penalty_factor is not None:
        terms = terms._replace(factor=_read_factors(model.penalty_factor, state))
    if model.coef_bounds is not None:
        low, high = _read_bounds(model.coef_bounds, state)
        # The penalty on a fixed coefficient is a constant, which would only loosen a relative gap.
        terms = terms._replace(factor=terms.factor * (low < high), low=low, high=high)
    return terms


def exempts_a_column(penalty_factor: Any) -> bool:
    values = [*penalty_factor.values()] if isinstance(penalty_factor, Mapping) else penalty_factor
    return values is not None and not np.all(np.asarray(values, object) != 0)


def _read_factors(given: Any, state: State) -> np.ndarray:
    factors = _read_table("penalty_factor", given, np.array(1.0), state)
    if not (is_valid := np.isfinite(factors) & (factors >= 0)).all():
        index = int(is_valid.argmin())
        raise ValueError(
            f"penalty_factor is {factors[index]} for {column_label(state.names, index)}, but a "
            "factor cannot be negative, infinite or NaN. 0 exempts a column from the penalty, and "
            "coef_bounds of (0, 0) leave it out."
        )
    return factors


def _read_bounds(given: Any, state: State) -> tuple[np.ndarray, np.ndarray]:
    if len(state.classes_) > 2:
        raise ValueError(
            f"coef_bounds needs two classes, but y has {len(state.classes_)}. For one bounded "
            "model per class, wrap this one in OneVsRestClassifier."
        )
    low, high = _read_table("coef_bounds", given, np.array([-np.inf, np.inf]), state).T
    if not (is_valid := (low <= high) & (low < np.inf) & (high > -np.inf)).all():
        index = int(is_valid.argmin())
        raise ValueError(
            f"coef_bounds is ({low[index]}, {high[index]}) for {column_label(state.names, index)}, "
            "which no coefficient can meet. Give (low, high) with low <= high, and None or an "
            "infinity for an open side."
        )
    return low, high


def _read_table(parameter: str, given: Any, neutral: np.ndarray, state: State) -> np.ndarray:
    """An entry for each column of X. `neutral` stands in for None, and for columns not given."""
    shape = (state.n_features_in_, *neutral.shape)
    if isinstance(given, Mapping):
        entries = list(given.items())
    elif isinstance(given, pd.Series | pd.DataFrame):
        entries = list(zip(given.index, given.to_numpy()))
    else:
        return _numbers(parameter, given, neutral, shape)
    table = np.broadcast_to(neutral, shape).copy()
    keys: dict[int, Any] = {}
    labels = {
        label: index for index, label in enumerate(state.names or state._column_labels_ or [])
    }
    for key, value in entries:
        position = _position(parameter, key, labels, state)
        if position in keys:
            raise ValueError(
                f"{parameter} has one column twice, as {keys[position]!r} and {key!r}."
            )
        keys[position] = key
        table[position] = _numbers(f"{parameter}[{key!r}]", value, neutral, neutral.shape)
    return table


def _numbers(what: str, given: Any, neutral: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    values = to_numpy(given) if hasattr(given, "shape") else np.array(given, object)
    if values.shape != shape:
        each = "a pair (low, high)" if neutral.ndim else "a number"
        table = f"a dict, or have {each} for each of the {np.prod(shape) // neutral.size} columns"
        wanted = each if shape == neutral.shape else table
        raise ValueError(f"{what} must be {wanted}. Got shape {values.shape} instead.")
    try:
        return np.where(values == np.array(None), neutral, values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must hold only numbers: {error}.") from error


def _position(parameter: str, key: Any, labels: dict[str, int], state: State) -> int:
    n_columns = state.n_features_in_
    is_number = isinstance(key, Integral) and not isinstance(key, bool)
    # A frame may have numbers for labels, and then a number can mean two columns.
    found = {labels[str(key)]} if str(key) in labels and not (is_number and state.names) else set()
    found |= {int(key) % n_columns} if is_number and -n_columns <= key < n_columns else set()
    if len(found) == 1:
        return found.pop()
    if found:
        cause = "the label of one column and the position of another. Name the columns with text"
    elif is_number:
        cause = f"not a position in X, which has {n_columns} columns"
    elif labels:
        cause = f"not a column of X. Its columns begin with {list(labels)[:20]}"
    else:
        cause = (
            "a name, but X has no column names. Use positions, or pass a frame; in a Pipeline, "
            "set_output(transform='pandas') keeps the names"
        )
    raise ValueError(f"{parameter} has the key {key!r}, which is {cause}.")
