"""Each input column's part in a row's logit, through any steps before the classifier."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._columns.encoding import sources_of
from .._columns.frames import as_table, column_names, columns_of, from_records, is_frame
from .._data.device import CPU
from .._data.matrix import comes_from, to_numpy
from .._data.memory import require_memory
from .._estimators.linear import LinearClassifier
from .._estimators.wrapped import Unwrapped
from .shapley import Game, shapley_values

# A walk predicts a whole row for each column, so its work grows with their square.
MAX_WALKED_COLUMNS = 2000


def contributions(parts: Unwrapped, X: Any, background: Any, target: Any) -> pd.DataFrame:
    classifier, given = parts.classifier, [X] if background is None else [X, background]
    if any(comes_from(each, "dask") for each in given):
        raise TypeError("contribution_table needs local rows. Call compute() on those to explain.")
    # Each is read alone first, so that it meets the model's own checks of its columns.
    matrices = [classifier._read(parts.transform(each)) for each in given]
    is_sparse = any(map(sp.issparse, matrices))
    stacked = [sp.csr_array(each) if is_sparse else to_numpy(each) for each in matrices]
    matrix = sp.vstack(stacked, format="csr") if is_sparse else np.concatenate(stacked)
    explained, everyone = np.arange(matrices[0].shape[0]), np.arange(matrix.shape[0])
    compared = everyone[-matrices[-1].shape[0] :]

    # Documents are one column, and there the terms are what explains.
    is_table = len(X.shape) == 2 if hasattr(X, "shape") else not isinstance(X[0], str)
    if parts.transformers and is_table:
        names, game = _game_of_steps(parts, given, matrix)
    else:
        names = parts.feature_names()
        sources = sources_of(getattr(classifier, "_encoding_", None), len(names))
        game = Game(matrix, matrix, sources, len(names), classifier._matrix_logits)
    if "baseline" in names:
        raise ValueError("A column is named 'baseline', as the table's first is. Rename it.")
    require_memory(24.0 * len(explained) * len(names), CPU, "Explain fewer rows at a time.")

    logits = classifier._matrix_logits(matrix).astype(np.float64)
    targets, sign = _targets(classifier, logits[explained], target)
    if isinstance(classifier, LinearClassifier) and game.rows is matrix:
        values = _linear(game, to_numpy(classifier.coef_), explained, compared, targets)
    elif len(names) > MAX_WALKED_COLUMNS:
        raise ValueError(
            f"Contributions to a network, or through steps that mix columns, are limited to "
            f"{MAX_WALKED_COLUMNS:,} columns, but X has {len(names):,}. Use importance_table."
        )
    else:
        values = shapley_values(game, explained, compared, logits, targets)
    table = sign * np.column_stack([logits[compared].mean(0)[targets], values])
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
    return pd.DataFrame(table, index, ["baseline", *names], copy=False)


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


def _linear(
    game: Game, coef: np.ndarray, explained: np.ndarray, background: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Each coefficient times its feature's distance from the background's mean."""
    matrix, n_features = game.rows.astype(np.float64, copy=False), len(game.sources)
    mean = matrix[background].mean(axis=0)
    values = np.empty((len(explained), game.n_columns))
    for target in np.unique(targets):
        entries = coef[target].astype(np.float64), (np.arange(n_features), game.sources)
        weights, rows = sp.csr_array(entries, (n_features, game.n_columns)), targets == target
        own = matrix[explained[rows]]
        is_sparse = sp.issparse(own)
        values[rows] = (
            to_numpy(own @ weights) - mean @ weights if is_sparse else (own - mean) @ weights
        )
    return values


def _game_of_steps(parts: Unwrapped, given: list[Any], matrix: Any) -> tuple[list[str], Game]:
    """On the classifier's own features if each has one source, since that skips the steps."""
    known = getattr(parts.transformers[0][1], "feature_names_in_", None)
    tables = [
        as_table(from_records(each, None if known is None else list(known))) for each in given
    ]
    labels, n_columns = column_names(tables[0]), tables[0].shape[1]
    table = _joined(tables, labels)

    def read(rows: np.ndarray) -> Any:
        """The features of rows that take each cell from the row that `rows` names."""
        if labels is None:
            return parts.classifier._read(parts.transform(np.take_along_axis(table, rows, axis=0)))
        cells = {at: table.iloc[:, at].array.take(rows[:, at]) for at in range(n_columns)}
        mixed = pd.DataFrame(cells, copy=False).set_axis(labels, axis=1)
        return parts.classifier._read(parts.transform(mixed))

    own_rows = np.broadcast_to(np.arange(len(table))[:, None], table.shape)
    names = [str(label) for label in labels or (f"x{at}" for at in range(n_columns))]
    logits = parts.classifier._matrix_logits
    if (sources := _sources(read, own_rows)) is not None:
        return names, Game(matrix, matrix, sources, n_columns, logits)
    return names, Game(
        matrix, own_rows, np.arange(n_columns), n_columns, lambda rows: logits(read(rows))
    )


def _joined(tables: list[Any], labels: list[Any] | None) -> Any:
    n_cells = sum(each.shape[0] * each.shape[1] for each in tables)
    require_memory(32.0 * n_cells, CPU, "Explain fewer rows, against a smaller background.")
    if labels is None:
        return np.concatenate([to_numpy(each) for each in tables])
    frames = [
        pd.DataFrame(dict(columns_of(each))) if is_frame(each) else pd.DataFrame(each, None, labels)
        for each in tables
    ]
    # A ColumnTransformer takes its columns by name, in any order.
    return pd.concat([each.reindex(columns=labels) for each in frames], ignore_index=True)


def _sources(read: Callable[[np.ndarray], Any], own_rows: np.ndarray) -> np.ndarray | None:
    """The one column that changes each feature of these rows, or None if some feature has several.

    Columns whose position has a given bit move to the next row together, and then the others do.
    So the work grows only with the logarithm of their number.
    """
    before, positions = read(own_rows), np.arange(own_rows.shape[1])
    sources = np.zeros(before.shape[1], int)
    for bit in 2 ** np.arange(int(positions[-1]).bit_length()):
        has_bit = (positions & bit) > 0
        with_bit, without = (
            _differs(before, read((own_rows + moves) % len(own_rows)))
            for moves in (has_bit, ~has_bit)
        )
        if (with_bit & without).any():
            return None
        sources += bit * with_bit
    return sources


def _differs(before: Any, after: Any) -> np.ndarray:
    if sp.issparse(before):
        return (before != after).sum(axis=0) > 0
    before, after = to_numpy(before), to_numpy(after)
    return ((before != after) & ~(np.isnan(before) & np.isnan(after))).any(0)
