"""Checked input for gradient training, and which of its rows are copies."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from .._columns.copies import row_keys, vary_within_levels
from .._columns.hashing import hash_rows
from .._columns.rates import N_FOLDS
from .._data.matrix import Matrix
from .._data.targets import Targets


@dataclass
class Samples:
    X: Matrix
    targets: Targets
    coded: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # columns of categories
    parts: np.ndarray | None = None  # each row's part, if the rows are of a frequency table
    is_chunk: bool = False  # whether the rows came through partial_fit

    @cached_property
    def keys(self) -> np.ndarray:
        """An integer for each row, which its copies share."""
        return row_keys(self.X, self.targets, self.coded, self.parts)

    @cached_property
    def rate_folds(self) -> np.ndarray:
        """Each row's fold for the cross-fitting of target rates.

        A row that comes again in another chunk must keep its fold, or its rate would contain its
        own label. Keys may depend on a row's position, so a chunk uses plain hashes where those
        still spread each level over the folds.
        """
        if self.is_chunk and vary_within_levels(self.X, hashes := hash_rows(self.X), self.coded):
            return hashes % N_FOLDS
        return self.keys % N_FOLDS

    @property
    def originals(self) -> np.ndarray:
        """The rows that count, without their copies."""
        rows = self.targets.weighted_rows
        return rows[~pd.Index(self.keys[rows]).duplicated()]

    @cached_property
    def effective_weights(self) -> np.ndarray:
        """Row weights that add up to Kish's effective sample size, which copies do not raise."""
        weights = self.targets.frequencies
        totals = np.bincount(pd.factorize(self.keys)[0], weights)
        return weights * (totals.sum() / np.square(totals).sum())
