"""A network's reading of X: raw columns to a checked numeric matrix."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from .._columns.encoding import (
    Encoding,
    categories_of,
    count_levels,
    encode,
    extend_encoding,
    fit_encoding,
    sources_of,
)
from .._columns.frames import as_table, from_records
from .._columns.frequency_tables import split_frequencies
from .._data.label_sets import are_label_sets, read_label_sets
from .._data.matrix import Matrix, comes_from, require_finite
from .._data.targets import read_targets
from .batch import FitInput
from .columns import check_columns, check_label_names, label_names, with_columns
from .samples import Samples
from .state import State


@dataclass(frozen=True)
class RawInputState(State):
    _encoding_: Encoding = None
    _tallies_: dict[int, np.ndarray] | None = None  # of labels, for each column that has rates
    _unscaled_: np.ndarray | None = None  # the numeric columns that have not varied yet


S = TypeVar("S", bound=RawInputState)


def read(model: Any, X: Any) -> Matrix:
    X = from_records(X, model._names)
    table = as_table(X)
    check_columns(model, X, table.shape[1])
    return _encode(table, model._encoding_, model._names)


def read_training(model: Any, state: S, data: FitInput, is_stream: bool) -> tuple[S, Samples]:
    if comes_from(data.X, "dask"):
        raise TypeError(
            f"{type(model).__name__} does not gather Dask data. Train on one partition at a time:\n"
            "    for X_part, y_part in zip(X.partitions, y.partitions):\n"
            "        model.partial_fit(X_part.compute(), y_part.compute(), classes=classes)"
        )
    X = from_records(data.X, state.names)
    table = as_table(X)
    state = with_columns(model, state, X, table.shape[1])
    if state.n_iter_ is None and are_label_sets(data.y):
        state = replace(state, _is_multilabel_=True, _label_names_=label_names(data.y))
    check_label_names(state._label_names_, data.y)
    read_y = read_label_sets if state._is_multilabel_ else read_targets
    targets = read_y(data.y, table.shape[0], data.sample_weight, model.class_weight, state.classes_)
    categorical = column_mask(model, "categorical_features", state)
    encoding = state._encoding_
    if state.n_iter_ is None:
        encoding = fit_encoding(table, categorical, targets.weighted_rows, is_stream)
    else:
        encoding = extend_encoding(encoding, table, categorical, targets.weighted_rows, is_stream)
    matrix, targets, parts = split_frequencies(_encode(table, encoding, state.names), targets)
    targets = replace(targets, earlier=state._weights_seen_)
    coded = np.array(list(categories_of(encoding)), int)
    samples = Samples(matrix, targets, coded, parts, is_chunk=is_stream)
    if encoding and len(coded):
        encoding = count_levels(encoding, matrix, samples.originals)
    state = replace(state, classes_=targets.classes, _weights_seen_=tuple(targets.all_weights))
    return replace(state, _encoding_=encoding), samples


def _encode(table: Any, encoding: Encoding, names: list[str] | None) -> Matrix:
    matrix = encode(table, encoding)
    labels: Any = names or range(table.shape[1])
    if encoding:
        labels = [labels[source] for source in sources_of(encoding, table.shape[1])]
    require_finite(matrix, labels, allow_nan=True)
    return matrix


def column_mask(model: Any, parameter: str, state: State) -> np.ndarray:
    """The columns that a parameter gives by name, position or flag."""
    features, mask = getattr(model, parameter), np.zeros(state.n_features_in_, bool)
    marked = [] if features is None else list(features)
    if marked and all(isinstance(item, bool | np.bool_) for item in marked):
        if len(marked) != len(mask):
            raise ValueError(f"{parameter} has {len(marked)} flags for {len(mask)} columns.")
        return np.array(marked)
    positions: dict[Any, int] = {name: i for i, name in enumerate(state.names or ())}
    positions |= {i: i for i in range(len(mask) if marked else 0)}
    if unknown := [item for item in marked if item not in positions]:
        raise ValueError(f"{parameter} names {unknown}, which are not columns of X.")
    mask[[positions[item] for item in marked]] = True
    return mask
