"""The user's own rows, with their cells mixed, and which feature each column makes."""

from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._columns.frames import as_table, column_names, columns_of, is_frame
from .._columns.numbers import Number
from .._data.device import CPU
from .._data.matrix import to_numpy
from .._data.memory import require_memory

# A few rows to explain are repeated, so that their cells meet those of this many other rows.
N_PARTNERS = 256


class RawTable:
    """X above the background, in their own library and types, since steps may depend on those."""

    def __init__(self, given: list[Any]) -> None:
        tables = [as_table(each) for each in given]
        if len({type(each) if is_frame(each) else None for each in tables}) > 1:
            raise TypeError(
                "Behind a Pipeline, X and background must be one kind of frame, or arrays."
            )
        shape = sum(each.shape[0] for each in tables), tables[0].shape[1]
        require_memory(32.0 * shape[0] * shape[1], CPU, "Use fewer rows, and a smaller background.")
        self.own_rows = np.broadcast_to(np.arange(shape[0])[:, None], shape)
        labels = column_names(tables[0])
        self.names = [str(label) for label in labels or (f"x{at}" for at in range(shape[1]))]
        self.cells: Any
        # A ColumnTransformer takes its columns by name, in any order.
        if labels is None:
            self.cells = np.concatenate([to_numpy(each) for each in tables])
        elif isinstance(tables[0], pd.DataFrame):
            self.cells = pd.concat([each.reindex(columns=labels) for each in tables])
        else:
            frames = [nw.from_native(each, eager_only=True) for each in tables]
            casts = [
                nw.col(name).cast(_common_type(frames[0].schema[name], frames[-1].schema[name]))
                for name in labels
            ]
            self.cells = nw.concat([each.select(casts) for each in frames])

    def mixed(self, rows: np.ndarray) -> Any:
        """A table whose cell (i, j) is that of row `rows[i, j]` in column j."""
        cells = self.cells
        if isinstance(cells, np.ndarray):
            return np.take_along_axis(cells, rows, axis=0)
        if isinstance(cells, pd.DataFrame):
            taken = (cells.iloc[own, at] for at, own in enumerate(rows.T))
            return pd.concat([column.reset_index(drop=True) for column in taken], axis=1)
        columns = [column[own.copy()] for column, own in zip(cells.iter_columns(), rows.T)]
        return nw.concat([column.to_frame() for column in columns], how="horizontal").to_native()

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """`mixed`, with each cell that is not a number replaced by its rank as text."""
        return np.column_stack(
            [
                Number(at).read(column)
                if column.kind == "number"
                else np.unique([str(cell) for cell in column.values], return_inverse=True)[1]
                for at, column in enumerate(columns_of(self.mixed(rows)))
            ]
        )


def _common_type(first: Any, second: Any) -> Any:
    """A few rows may hold only whole numbers, or only nulls, in a column where others do not."""
    if first == second or not (first.is_numeric() and second.is_numeric()):
        return second if first == nw.Unknown else first
    return nw.Int64 if first.is_integer() and second.is_integer() else nw.Float64


def feature_sources(
    read: Callable[[np.ndarray], Any], shape: tuple[int, ...], explained: np.ndarray
) -> np.ndarray | None:
    """The one column that changes each feature, or None if some feature has several.

    Columns whose position has a given bit take their cells from another row, and then the other
    columns do. So the work grows only with the logarithm of their number.
    """
    # In sorted rows, neighbours would be too alike to show an interaction.
    rows = np.append(np.arange(shape[0]), np.resize(explained, N_PARTNERS))
    rows = np.random.default_rng(0).permutation(rows)[:, None]
    partners, positions = np.roll(rows, 1), np.arange(shape[1])
    before = read(np.broadcast_to(rows, (len(rows), shape[1])))
    sources = np.zeros(before.shape[1], int)
    for bit in 2 ** np.arange((shape[1] - 1).bit_length()):
        has_bit = (positions & bit) > 0
        with_bit, without = (
            _differs(before, read(np.where(moves, partners, rows))) for moves in (has_bit, ~has_bit)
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
