"""Cut X, y and the weights into matching partitions, or say why their rows may not match."""

import re
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.base import tokenize

from .matrix import comes_from, to_numpy

# The names of the tasks that stand for one shuffle of a DataFrame, by each of Dask's methods.
_SHUFFLE = re.compile(r"(?:diskshuffle|taskshuffle|simpleshuffle|shuffle-barrier)-[0-9a-f]+")
# Operations on a DataFrame that may also move rows without such a task.
_REORDERS = re.compile("Shuffle|Sort|SetIndex|Merge|Join|DropDuplicates")
_REMEDY = "Take X, y and sample_weight from one Dask DataFrame, after calling persist() on it."


class Partitions(NamedTuple):
    X: Any  # with whole rows in each partition
    pieces: list[Any]  # delayed
    header: pd.DataFrame | None  # of a frame, without rows

    def beside(self, values: Any, name: str) -> list[Any]:
        """y or the weights, cut where X is."""
        if values is None or np.isscalar(values):
            return [values] * len(self.pieces)
        is_lazy = comes_from(values, "dask")
        pieces = self._cut_lazy(values) if is_lazy else []
        is_frame = self.header is not None and not isinstance(values, da.Array)
        are_apart = is_frame and _reorderings(self.X) != (
            _reorderings(values) if is_lazy else set()
        )
        if are_apart or _shuffles(pieces) != _shuffles(self.pieces):
            raise ValueError(
                f"X and {name} have not been through the same shuffle (set_index, sort_values, "
                f"merge and the like), so their rows may be in different orders. {_REMEDY}"
            )
        pieces = pieces if is_lazy else self._cut_local(values, name)
        if len(pieces) != len(self.pieces):
            raise ValueError(
                f"X has {len(self.pieces)} partitions, but {name} has {len(pieces)}. "
                "Partition them alike."
            )
        return pieces

    def _cut_lazy(self, values: Any) -> list[Any]:
        if (
            isinstance(values, da.Array)
            and self.header is None
            and values.shape[0] == self.X.shape[0]
        ):
            values = values.rechunk({0: self.X.chunks[0]})
        # Optimised apart, X and y would each get a shuffle of their own.
        return list(
            np.ravel(values.to_delayed(optimize_graph=False))
            if isinstance(values, da.Array)
            else values.to_delayed(optimize_graph=False)
        )

    def _cut_local(self, values: Any, name: str) -> list[Any]:
        if self.header is not None:
            indexes = dask.compute(*(piece.index for piece in self.pieces))
            lengths = [len(index) for index in indexes]
            _require_same_order(indexes[0].append(list(indexes[1:])), values, name)
        elif np.isnan(self.X.shape[0]):
            lengths = dask.compute(*(piece.shape[0] for piece in self.pieces))
        else:
            lengths = self.X.chunks[0]
        if sum(lengths) != len(values):
            raise ValueError(f"X has {sum(lengths)} rows, but {name} has {len(values)}.")
        return np.split(to_numpy(values), np.cumsum(lengths)[:-1])


def partitions_of(X: Any) -> Partitions:
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D Dask array or DataFrame, got {X.ndim}D.")
    if isinstance(X, da.Array):
        X = X.rechunk({1: -1})
        is_shuffled = bool(_shuffles([X]))
        return Partitions(X, list(X.to_delayed(optimize_graph=not is_shuffled)[:, 0]), None)
    names = list(X.columns)
    in_order = dask.delayed(_in_order, pure=True)
    pieces = [in_order(piece, names) for piece in X.to_delayed(optimize_graph=False)]
    return Partitions(X, pieces, pd.DataFrame(columns=X.columns))


def _in_order(frame: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
    """Each file of a data set may have its columns in an order of its own."""
    if list(frame.columns) == names:
        return frame
    if differing := set(frame.columns) ^ set(names):
        raise ValueError(
            f"The partitions of X differ in their columns: {sorted(differing, key=str)}."
        )
    return frame[names]


def _shuffles(pieces: list[Any]) -> set[str]:
    """Rows leave a shuffle in an order that can change each time it is computed."""
    graphs = (piece.__dask_graph__() for piece in pieces[:1])
    names = {key[0] if isinstance(key, tuple) else key for graph in graphs for key in graph}
    return {found for name in names for found in _SHUFFLE.findall(str(name))}


def _reorderings(frame: Any) -> set[str]:
    steps = frame.expr.walk()
    return {tokenize(step) for step in steps if _REORDERS.search(type(step).__name__)}


def _require_same_order(index: pd.Index, values: Any, name: str) -> None:
    """Rows are matched by position, which is wrong if they have one index in two orders."""
    if not isinstance(values, pd.Series | pd.DataFrame) or len(index) != len(values):
        return
    if (
        not index.equals(values.index)
        and index.isin(values.index).all()
        and values.index.isin(index).all()
    ):
        raise ValueError(
            f"X and {name} have the same index in another order, as after from_pandas, which "
            f"sorts it, or a shuffle. {_REMEDY}"
        )


def require_matching(X: Any, values: Any, name: str) -> None:
    """Check one computed partition."""
    if values is None or np.isscalar(values):
        return
    if X.shape[0] != len(values):
        raise ValueError(
            f"A partition of X has {X.shape[0]} rows, but that of {name} has {len(values)}. "
            "Partition X, y and sample_weight alike."
        )
    if isinstance(X, pd.DataFrame):
        _require_same_order(X.index, values, name)
