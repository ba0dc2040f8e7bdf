"""scikit-learn's encoders as tables of their own results.

skl2onnx's converters lose or refuse missing values, fractions and infrequent categories.
"""

import copy
import warnings
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from .._data.matrix import to_numpy
from .inputs import Cell, Inputs, cells_of
from .lookup import number_codes, one_hot, text_codes

ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)
# The graph's arithmetic rounds differently from NumPy's, so computed levels match only closely.
RELATIVE_ROUNDING = 1e-6


def add_encoder(inputs: Inputs, cells: list[Cell], step: Any) -> list[Cell]:
    graph, step, encoded = inputs.graph, _plain(step), []
    owners = [name.partition("_")[0] for name in step.get_feature_names_out()]
    for column, (cell, levels) in enumerate(zip(cells, step.categories_)):
        codes, unknown = _codes(inputs, cell, levels)
        raises = getattr(step, "handle_unknown", None) == "error"
        # Row 0 of the table is for unknown values.
        values = np.concatenate([levels[:1] if raises else np.array([unknown], object), levels])
        own = np.flatnonzero(np.equal(owners, f"x{column}"))
        table = _results(step, column, values)[:, own]
        blanks = [
            table[[at + 1]] for at, level in enumerate(levels) if pd.isna(level) or level == ""
        ]
        if len({to_numpy(each).tobytes() for each in blanks}) > 1:
            inputs.refuse(cell, "the encoder tells None, NaN and '' apart. Make them one value.")
        if blanks:
            inputs.require_unfilled(cell)
        if isinstance(step, OneHotEncoder):
            positions = table @ np.arange(1.0, len(own) + 1) - 1
            x = one_hot(graph, graph("Gather", positions[:, None], codes), len(own))
        else:
            x = graph("Gather", table.astype(np.float64), codes)
        if raises:
            graph.reject(graph("Equal", graph("Reshape", codes, [-1, 1]), 0))
        encoded += cells_of(x, len(own))
    return encoded


def _plain(step: Any) -> Any:
    """A copy that calls its columns x0, x1 and so on, and gives plain arrays."""
    step = copy.deepcopy(step).set_output(transform="default")
    vars(step).pop("feature_names_in_", None)
    if isinstance(step, OneHotEncoder):
        step.set_params(sparse_output=True, feature_name_combiner="concat")
    return step


def _codes(inputs: Inputs, cell: Cell, levels: np.ndarray) -> tuple[str, Any]:
    """Each row's position among the levels, counting from 1, and a value that is none of them."""
    is_missing, codes = pd.isna(levels), np.arange(len(levels)) + 1
    known = levels[~is_missing].tolist()
    if all(isinstance(level, Real) for level in known):
        numbers = np.where(is_missing, np.nan, levels).astype(np.float64)
        if not pd.Index(numbers[~is_missing]).has_duplicates:
            margin = _margin(numbers[~is_missing]) if cell.source is None else 0
            unknown = 2 * max(map(abs, known), default=0) + 1
            ranges = np.array([numbers - margin, numbers + margin])
            return number_codes(inputs, cell, numbers, ranges), unknown
    if not all(isinstance(level, str) for level in known):
        inputs.refuse(cell, "its categories are neither text nor numbers that float64 holds.")
    table = dict(zip(np.where(is_missing, "", levels).tolist(), codes.tolist()))
    return text_codes(inputs.graph, inputs.text(cell), table), max(known) + "?"


def _margin(numbers: np.ndarray) -> float:
    """How far rounding may move a level, without coming near to another."""
    gap = np.diff(np.sort(numbers)).min(initial=np.inf)
    return min(RELATIVE_ROUNDING * np.abs(numbers).max(initial=0), gap / 4)


def _results(step: Any, column: int, values: np.ndarray) -> Any:
    """What the encoder gives as one column takes some values."""
    rows = np.repeat(np.array([[levels[0] for levels in step.categories_]], object), len(values), 0)
    rows[:, column] = values
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories")
        results = step.transform(rows)
    return sp.csr_array(results) if sp.issparse(results) else results
