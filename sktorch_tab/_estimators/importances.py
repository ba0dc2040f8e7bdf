"""A network's `feature_importances_` and `feature_directions_`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._columns.encoding import categories_of, sources_of
from .._columns.numbers import Number
from .._data.matrix import Matrix, to_numpy
from .._modules.scaler import Scaler
from .._modules.sensitivity import column_effects
from .._problem.loss import loss_of
from .._training.plan import Fold
from .network_training import NetworkState, S

# A training row costs about three predictions, so this is under 2% of a fit.
IMPORTANCE_ROWS_PER_TRAINING_ROW = 0.05


def with_importances(state: S, network: Any, fold: Fold, n_epochs: int) -> S:
    train, sources = fold.train, sources_of(state._encoding_, state.n_features_in_)
    budget = int(IMPORTANCE_ROWS_PER_TRAINING_ROW * n_epochs * sum(map(len, train.rows)))
    donors = partial(_with_varied_columns, state, network.scaler, train.X)
    importance, directions = column_effects(
        network, train.X, train.targets, sources, budget, donors if state._n_chunk_rows_ else None
    )
    # Numbers that are codes, such as postcodes, have no order and so no direction.
    numbers = [reader for reader in state._encoding_ or () if isinstance(reader, Number)]
    directions[:, [reader.source for reader in numbers if reader.max_unread]] = np.nan
    directions = directions[-loss_of(train.targets).n_logits :]  # of two classes, the second's
    shares = importance / (importance.sum() or 1)
    return replace(state, feature_importances_=shares, feature_directions_=directions)


def _with_varied_columns(
    state: NetworkState, scaler: Scaler, chunk: Matrix, sample: Matrix
) -> np.ndarray:
    """A sample of a chunk, with new values in the columns that only earlier chunks saw vary.

    In a stream that is sorted by a column, shuffling it within one chunk would change nothing.
    """
    rows, rng = to_numpy(sample).astype(np.float64), np.random.default_rng(0)
    is_constant = (rows == to_numpy(chunk[:1])).all(0)
    for column, category in categories_of(state._encoding_).items():
        if is_constant[column] and category.counts.any():
            shares = category.counts / category.counts.sum()
            rows[:, column] = 1 + rng.choice(len(shares), len(rows), p=shares)
    numeric, center, scale = map(to_numpy, (scaler.numeric, scaler.center, scaler.scale))
    # A centre of zero marks a rare flag or a column of codes, which are not spread about it.
    varies = is_constant[numeric] & (center != 0) & ~np.isin(numeric, np.asarray(state._unscaled_))
    rows[:, numeric[varies]] = rng.normal(center[varies], scale[varies], (len(rows), varies.sum()))
    return rows
