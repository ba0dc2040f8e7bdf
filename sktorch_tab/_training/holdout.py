"""Which rows each member trains on, and which it is validated on."""

import numpy as np
import pandas as pd

from .._data.matrix import Matrix, index_type
from .._data.targets import Targets
from .plan import Split
from .seeds import HOLDOUT_KEY


def all_rows(X: Matrix, targets: Targets, n_members: int) -> Split:
    return Split(X, targets, [targets.weighted_rows] * n_members)


def hold_out(
    X: Matrix, targets: Targets, keys: np.ndarray, n_members: int, fraction: float, seed: int
) -> tuple[Split, Split]:
    """Give each member its own stratified share of the rows. Rows with one key stay together."""
    rows = np.random.default_rng([seed, HOLDOUT_KEY]).permutation(targets.weighted_rows)
    rows = rows.astype(index_type(len(targets.codes)))  # every member keeps a copy
    rows = rows[np.argsort(targets.codes[rows], kind="stable")]
    codes = targets.codes[rows]
    # Dealing the keys out in turn, class after class, stratifies every member's share.
    turn = pd.factorize(keys[rows])[0] * fraction
    train, valid = [], []
    for member in range(n_members):
        held = (turn + member * fraction + 1e-9) % 1 < fraction
        # A class that would be left without a training row stays in training.
        held &= np.bincount(codes[~held], minlength=targets.n_codes)[codes] > 0
        if not held.any():
            raise ValueError(
                f"{len(rows)} rows are too few to hold some out for validation. "
                "Pass X_val and y_val, or train without early stopping."
            )
        train.append(np.sort(rows[~held]))
        valid.append(np.sort(rows[held]))
    return Split(X, targets, train), Split(X, targets, valid)
