"""Each input column's part in a row's logit, through any steps before the classifier."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._columns.encoding import sources_of
from .._data.device import CPU
from .._data.matrix import comes_from, to_numpy
from .._data.memory import require_memory
from .._estimators.linear import LinearClassifier
from .._estimators.wrapped import Unwrapped
from .raw_table import RawTable, feature_sources
from .shapley import Game, shapley_values

# A walk predicts a whole row for each column, so its work grows with their square.
MAX_WALKED_COLUMNS = 2000


def contributions(parts: Unwrapped, X: Any, background: Any, target: Any) -> pd.DataFrame:
    classifier, given = parts.classifier, [X] if background is None else [X, background]
    if any(comes_from(each, "dask") for each in given):
        raise TypeError("contribution_table needs local rows. Call compute() on those to explain.")
    # Each is read alone first, so that it meets the model's own checks of its columns.
    matrices = [classifier._read(parts.transform(each)) for each in given]
    if background is None and matrices[0].shape[0] == 1:
        raise ValueError(
            "One row compared with itself has no contributions. Pass background=, such as the "
            "training rows."
        )
    matrix = _stacked(matrices)
    n_explained, n_compared = matrices[0].shape[0], matrices[-1].shape[0]
    explained, compared = np.arange(n_explained), np.arange(matrix.shape[0])[-n_compared:]

    # Documents and dicts have no columns, so the vectorizer's features explain them.
    is_table = len(X.shape) == 2 if hasattr(X, "shape") else not isinstance(X[0], str | dict)
    if parts.transformers and is_table:
        names, game = _game_of_steps(parts, given, matrix, explained)
    else:
        names = parts.feature_names()
        sources = sources_of(getattr(classifier, "_encoding_", None), len(names))
        game = Game(matrix, sources, len(names), classifier._matrix_logits)
    if "baseline" in names:
        raise ValueError("A column is named 'baseline', as the table's first is. Rename it.")
    n_bytes = 3 * 8.0 * len(explained) * len(names)  # the table, and two arrays that make it
    require_memory(n_bytes, CPU, "Explain fewer rows at a time.")

    logits = classifier._matrix_logits(matrix).astype(np.float64, copy=False)
    targets, sign = _targets(classifier, logits[:n_explained], target)
    if isinstance(classifier, LinearClassifier) and game.rows is matrix:
        values = _linear(game, to_numpy(classifier.coef_), n_compared, targets)
    elif len(names) > MAX_WALKED_COLUMNS:
        raise ValueError(
            f"Contributions to a network, or through steps that mix columns, are limited to "
            f"{MAX_WALKED_COLUMNS:,} columns, but X has {len(names):,}. Use importance_table."
        )
    else:
        values = shapley_values(game, explained, compared, logits, targets)
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
    table = pd.DataFrame(values, index, names, copy=False)
    table.insert(0, "baseline", logits[-n_compared:].mean(0)[targets])
    return table if sign == 1 else -table


def _stacked(matrices: list[Any]) -> Any:
    if any(map(sp.issparse, matrices)):
        return sp.vstack([sp.csr_array(each) for each in matrices], format="csr")
    arrays = [to_numpy(each) for each in matrices]
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _targets(classifier: Any, logits: np.ndarray, target: Any) -> tuple[np.ndarray, int]:
    """The logit that each row explains, and -1 if that is to be negated."""
    classes = np.asarray(classifier.classes_).tolist()
    if target is None and classifier._is_multilabel_:
        raise ValueError(f"The model is multilabel, so pass target=, one of {classes}.")
    if target is None:
        return logits.argmax(1), 1
    if target not in classes:
        raise ValueError(f"target={target!r} is not one of the classes {classes}.")
    if logits.shape[1] == 1:
        return np.zeros(len(logits), int), 1 if target == classes[1] else -1
    return np.full(len(logits), classes.index(target)), 1


def _linear(game: Game, coef: np.ndarray, n_compared: int, targets: np.ndarray) -> np.ndarray:
    """Each coefficient times its feature's distance from the background's mean.

    The game's first rows are those to explain, and its last `n_compared` are the background.
    """
    matrix, n_features = game.rows.astype(np.float64, copy=False), len(game.sources)
    explained, mean = matrix[: len(targets)], matrix[-n_compared:].mean(axis=0)
    if not sp.issparse(matrix) and np.array_equal(game.sources, np.arange(game.n_columns)):
        values = explained - mean
        values *= coef[targets] if len(coef) > 1 else coef
        return values
    values = np.empty((len(targets), game.n_columns))
    for target in np.unique(targets):
        entries = coef[target].astype(np.float64), (np.arange(n_features), game.sources)
        weights, rows = sp.csr_array(entries, (n_features, game.n_columns)), targets == target
        own = explained[rows]
        if sp.issparse(own):
            values[rows] = to_numpy(own @ weights) - mean @ weights
        else:
            values[rows] = (own - mean) @ weights
    return values


def _game_of_steps(
    parts: Unwrapped, given: list[Any], matrix: Any, explained: np.ndarray
) -> tuple[list[str], Game]:
    """Walk among the classifier's features if each has one source column, else among raw cells."""
    table, logits = RawTable(given), parts.classifier._matrix_logits
    n_columns = len(table.names)

    def read(rows: np.ndarray) -> Any:
        return parts.classifier._read(parts.transform(table.mixed(rows)))

    if (sources := feature_sources(read, table.own_rows.shape, explained)) is not None:
        return table.names, Game(matrix, sources, n_columns, logits)
    return table.names, Game(
        table.own_rows, np.arange(n_columns), n_columns, lambda r: logits(read(r)), table.numbers
    )
