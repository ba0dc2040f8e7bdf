"""The user's own rows, with their cells mixed, and which feature each column makes."""

from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._columns.frames import as_table, column_names, is_frame
from .._data.device import CPU
from .._data.matrix import to_numpy
from .._data.memory import require_memory


class RawTable:
    """Some tables end to end, in their own library and types, since steps may depend on those."""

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
            first, *others = (nw.from_native(each, eager_only=True) for each in tables)
            alike = [nw.col(name).cast(dtype) for name, dtype in first.schema.items()]
            self.cells = nw.concat([first, *(each.select(alike) for each in others)])

    def mixed(self, rows: np.ndarray) -> Any:
        """A table that takes each cell from the row that `rows` has in its place."""
        cells = self.cells
        if isinstance(cells, np.ndarray):
            return np.take_along_axis(cells, rows, axis=0)
        if isinstance(cells, pd.DataFrame):
            taken = (cells.iloc[own, at] for at, own in enumerate(rows.T))
            return pd.concat([column.reset_index(drop=True) for column in taken], axis=1)
        columns = [column[own.copy()] for column, own in zip(cells.iter_columns(), rows.T)]
        return nw.concat([column.to_frame() for column in columns], how="horizontal").to_native()


def feature_sources(read: Callable[[np.ndarray], Any], own_rows: np.ndarray) -> np.ndarray | None:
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
