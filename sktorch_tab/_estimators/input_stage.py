"""A network's scaler, as the first rows set it and later ones extend it."""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp
import torch

from .._columns.categories import Category
from .._columns.encoding import categories_of
from .._columns.rates import out_of_fold, rates, tally
from .._columns.scaling import ColumnSummary, fullest, summarize_columns
from .._data.matrix import Matrix, codes_in, row_slices, to_numpy
from .._modules.scaler import Scaler, squash, stays_sparse
from .._training.plan import Split
from .raw_input import RawInputState
from .samples import Samples

S = TypeVar("S", bound=RawInputState)
MAX_EMBEDDED_SPARSE_COLUMNS = 128  # the embedding makes a mostly-zero column dense
# If a chunk has enough rows, and shows a column's scale to be SENTINEL_RATIO times too large,
# then that scale was set by a sentinel such as -999.
MIN_ROWS_TO_RESCALE, SENTINEL_RATIO = 20, 100


class InputStage(NamedTuple):
    """A scaler, with the state that records what it has seen."""

    state: Any
    scaler: Scaler
    earlier: dict[int, np.ndarray]  # the tallies that came before these rows
    n_continuous: int = 0  # the leading features, which an embedding may describe


def first_stage(state: S, data: Samples, is_robust: bool, always_rated: bool = False) -> InputStage:
    """Unless `is_robust`, the scaling is plain standardisation.

    With `always_rated` every category gets target rates, which can describe later levels too.
    """
    summary = summarize_columns(data.X, data.targets, is_robust)
    is_numeric = ~np.isin(np.arange(data.X.shape[1]), data.coded)
    continuous = is_numeric & summary.continuous & is_robust
    sparse = fullest(summary.fill, continuous & summary.mostly_zero, MAX_EMBEDDED_SPARSE_COLUMNS)
    continuous &= ~summary.mostly_zero
    continuous[sparse] = True
    numeric = np.concatenate([np.flatnonzero(continuous), np.flatnonzero(is_numeric & ~continuous)])
    arrays = {name: values[numeric] for name, values in _scaling(summary, is_robust).items()}
    arrays |= {"numeric": numeric, "flagged": np.flatnonzero(summary.has_missing)}
    state = replace(state, _unscaled_=numeric[summary.scale[numeric] == 0])
    stage = _with_categories(state, data, is_robust, arrays, {}, always_rated)
    return stage._replace(n_continuous=int(continuous.sum()))


def next_stage(state: S, data: Samples, scaler: Scaler, n_embedded: int) -> InputStage:
    """The scaler with the columns, missing values and levels that it has not met before."""
    arrays, columns = scaler.arrays(), np.arange(data.X.shape[1])
    # An empty column may have turned out to hold categories, or dates with their several parts.
    is_numeric, is_new = np.ones((2, len(columns)), bool)
    is_numeric[data.coded], is_new[arrays["numeric"]] = False, False
    kept, added = is_numeric[arrays["numeric"]], columns[is_numeric & is_new]
    for name, start in {"center": 0, "scale": 1, "origin": 0}.items():
        arrays[name] = np.append(arrays[name][kept], np.full(len(added), start))
    arrays["numeric"] = np.append(arrays["numeric"][kept], added)

    is_unscaled = is_numeric & (
        is_new | np.isin(columns, np.asarray(state._unscaled_), kind="table")
    )
    if scaler.soft_clip and data.X.shape[0] >= MIN_ROWS_TO_RESCALE:
        is_unscaled[_scaled_by_sentinels(arrays, data, n_embedded)] = True
    n_missing, n_nonzero = _count_cells(data.X)
    if len(with_values := columns[is_unscaled & (n_nonzero > n_missing)]):
        is_unscaled[with_values] = ~_rescale(arrays, data, with_values, scaler.soft_clip)
    is_empty = is_unscaled & (n_missing == data.X.shape[0])
    missing = np.setdiff1d(columns[(n_missing > 0) & ~is_empty], arrays["flagged"])
    arrays["flagged"] = np.append(arrays["flagged"], missing)

    state = replace(state, _unscaled_=columns[is_unscaled])
    return _with_categories(state, data, scaler.soft_clip, arrays, state._tallies_ or {})


def _scaling(summary: ColumnSummary, is_robust: bool) -> dict[str, np.ndarray]:
    center = summary.center
    scale = np.where(summary.scale == 0, np.maximum(np.abs(center), 1), summary.scale)
    at_zero = squash(torch.from_numpy(-center / scale), is_robust).numpy()
    return {"center": center, "scale": scale, "origin": at_zero * summary.mostly_zero}


def _scaled_by_sentinels(
    arrays: dict[str, np.ndarray], data: Samples, n_embedded: int
) -> np.ndarray:
    """Columns that first had two values, far apart, and now show that one was a sentinel."""
    suspects = n_embedded + np.flatnonzero(arrays["scale"][n_embedded:] > SENTINEL_RATIO / 2)
    columns = arrays["numeric"][suspects]
    if not len(columns):
        return columns
    summary = summarize_columns(data.X[:, columns], data.targets, robust=True)
    is_too_large = arrays["scale"][suspects] > SENTINEL_RATIO * summary.scale
    return columns[summary.continuous & is_too_large]


def _rescale(
    arrays: dict[str, np.ndarray], data: Samples, columns: np.ndarray, is_robust: bool
) -> np.ndarray:
    """Update `arrays` for `columns` that were constant so far. Return which of them now vary."""
    summary = summarize_columns(data.X[:, columns], data.targets, is_robust)
    positions = np.empty(data.X.shape[1], int)
    positions[arrays["numeric"]] = np.arange(len(arrays["numeric"]))
    positions = positions[columns]
    # In sorted data a column may vary only from one chunk to the next.
    before = arrays["center"][positions]
    step = np.abs(summary.center - before) * (before != 0)
    if stays_sparse(data.X):
        # However full it is in a short chunk, a column that had only zeros must keep them.
        step = np.where(before == 0, np.abs(summary.center), step)
        summary = summary._replace(fill=summary.fill * (before != 0))
    summary = summary._replace(scale=np.where(summary.scale > 0, summary.scale, step))
    for name, values in _scaling(summary, is_robust).items():
        arrays[name][positions] = values
    return summary.scale > 0


def _count_cells(X: Matrix) -> np.ndarray:
    """Each column's number of NaN, and its number of non-zero cells, including NaN."""
    if sp.issparse(X):
        masks = np.isnan(X.data), X.data != 0
        return np.array([np.bincount(X.indices[mask], minlength=X.shape[1]) for mask in masks])
    blocks = (to_numpy(X[rows]) for rows in row_slices(X))
    counts = (np.array([np.isnan(each).sum(0), (each != 0).sum(0)]) for each in blocks)
    return reduce(np.add, counts)


def _with_categories(
    state: S,
    data: Samples,
    is_robust: bool,
    arrays: dict[str, np.ndarray],
    earlier: dict[int, np.ndarray],
    always_rated: bool = False,
) -> InputStage:
    """Add these rows to the `earlier` tallies, and complete the scaler's numeric `arrays`."""
    categories = categories_of(state._encoding_)
    wanted = [column for column, each in categories.items() if always_rated or each.needs_rates]
    rated = [*earlier, *(column for column in wanted if column not in earlier)]
    before, tallies = {}, {}
    for column in rated:
        n_codes = len(categories[column].levels) + 1
        added = tally(codes_in(data.X, column), data.rate_folds, data.targets, n_codes)
        known = earlier.get(column, added[:, :0]) * data.targets.earlier_unit
        before[column] = np.pad(known, [(0, 0), (0, n_codes - known.shape[1]), (0, 0)])
        tallies[column] = before[column] + added
    if categories:
        arrays = arrays | _category_arrays(categories, tallies)
    return InputStage(replace(state, _tallies_=tallies), Scaler(is_robust, **arrays), before)


def _category_arrays(
    categories: dict[int, Category], tallies: dict[int, np.ndarray]
) -> dict[str, np.ndarray]:
    width = next((each.shape[2] for each in tallies.values()), 0)
    slots, features = [], []
    for column, category in categories.items():
        slots.append(np.zeros(len(category.levels) + 1, int))
        slots[-1][category.slotted] = np.arange(len(category.slotted)) + 1
        blank = np.zeros((len(slots[-1]), width))
        features.append(rates(tallies[column].sum(0)) if column in tallies else blank)
    return {
        "coded": np.array(list(categories)),
        "n_codes": np.array([len(each) for each in slots]),
        "slots": np.concatenate(slots),
        "n_slots": np.array([len(each.slotted) + 1 for each in categories.values()]),
        "rated": np.array([list(categories).index(column) for column in tallies]),
        "rates": np.concatenate(features),
    }


def cross_fitted(split: Split, data: Samples, earlier: dict[int, np.ndarray]) -> Split:
    """Give each member rates from its own training rows, each row's from the other folds."""
    if not earlier:
        return split
    folds, features = data.rate_folds, []
    distinct = split.rows[:1] if split.rows[0] is split.rows[-1] else split.rows
    for column, known in earlier.items():
        codes = codes_in(data.X, column)
        tallies = (
            known + tally(codes, folds, data.targets, known.shape[1], rows) for rows in distinct
        )
        features.append(np.stack([out_of_fold(each, codes, folds) for each in tallies]))
    return replace(split, rates=np.concatenate(features, axis=2))
