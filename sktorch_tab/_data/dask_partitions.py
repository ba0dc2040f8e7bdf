"""Cut X, y and the weights into matching partitions, or say why their rows may not match."""

import warnings
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.utils import key_split

from .dask_lineage import have_one_order, is_frame, origins_of, reorderings_of, source_partitions
from .matrix import comes_from, to_numpy

# Sources whose every partition carries its own column names, so that checking them only costs time.
_SELF_DESCRIBING = ("frompandas", "read_parquet")
_REMEDY = (
    "Pass X, y and sample_weight as columns of one Dask DataFrame or array. If you persist, call "
    "persist() on that whole, before taking its columns."
)


class Partitions(NamedTuple):
    X: Any  # with whole rows in each partition
    pieces: list[Any]  # one delayed value for each partition
    header: pd.DataFrame | None  # a frame's columns, without rows

    def matching(self, values: Any, name: str) -> list[Any]:
        """y or the weights, in pieces that have the same rows as those of X."""
        if values is None or np.isscalar(values):
            return [values] * len(self.pieces)
        if reorderings_of(self.X) != reorderings_of(values):
            raise ValueError(
                f"X and {name} have not been through the same shuffle, so their rows may be in "
                "different orders. set_index, sort_values and merge move rows, and so does "
                f"from_pandas unless it is given sort=False. {_REMEDY}"
            )
        by_position = have_one_order(self.X, values)
        by_index = not by_position and _have_comparable_indexes(self.X, values)
        if not (by_position or by_index):
            _report_unproven_order(self.X, values, name)
        is_lazy = comes_from(values, "dask")
        pieces = self._cut_lazy(values, name) if is_lazy else self._cut_local(values, name)
        if not by_index:
            return pieces
        return [dask.delayed(_with_same_index)(*pair, name) for pair in zip(self.pieces, pieces)]

    def _cut_lazy(self, values: Any, name: str) -> list[Any]:
        are_arrays = isinstance(self.X, da.Array) and isinstance(values, da.Array)
        if are_arrays and values.shape[0] == self.X.shape[0]:
            values = values.rechunk({0: self.X.chunks[0]})
        # Optimised apart, X and y would each get a shuffle of their own.
        pieces = values.to_delayed(optimize_graph=False)
        pieces = pieces if is_frame(values) else list(pieces.flat)
        if len(pieces) != len(self.pieces):
            raise ValueError(
                f"X has {len(self.pieces)} partitions, but {name} has {len(pieces)}. "
                "Partition them alike."
            )
        return pieces

    def _cut_local(self, values: Any, name: str) -> list[Any]:
        if is_frame(self.X):
            indexes = dask.compute(*(piece.index for piece in self.pieces))
            lengths = [len(index) for index in indexes]
            _require_same_order(indexes[0].append(list(indexes[1:])), values, name)
        elif np.isnan(self.X.shape[0]):
            lengths = dask.compute(*(piece.shape[0] for piece in self.pieces))
        else:
            lengths = self.X.chunks[0]
        if sum(lengths) != len(values):
            raise ValueError(f"X has {sum(lengths)} rows, but {name} has {len(values)}.")
        rows = values.iloc if isinstance(values, pd.Series | pd.DataFrame) else to_numpy(values)
        return [rows[end - length : end] for length, end in zip(lengths, np.cumsum(lengths))]


def partitions_of(X: Any) -> Partitions:
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D Dask array or DataFrame, got {X.ndim}D.")
    if isinstance(X, da.Array):
        X = X.rechunk({1: -1})
        # Optimising could take X out of a shuffle that it shares with y.
        return Partitions(X, list(X.to_delayed(optimize_graph=not origins_of(X))[:, 0]), None)
    names, pieces = list(X.columns), X.to_delayed(optimize_graph=False)
    select = dask.delayed(_select_columns, pure=True)
    pieces = [select(piece, names, checks) for piece, checks in zip(pieces, _header_checks(pieces))]
    return Partitions(X, pieces, pd.DataFrame(columns=X.columns))


def _select_columns(frame: pd.DataFrame, names: list[Any], headers: list[Any]) -> pd.DataFrame:
    """Each file of a data set may have its columns in an order of its own."""
    for first, previous, own in headers:
        if own == first != previous:
            raise ValueError(
                f"The files behind X differ in their columns: {first} and {previous}. read_csv "
                "gives the first file's names to the later blocks of every file, which mixes up "
                "their columns. Read each file apart: dd.concat([dd.read_csv(f) for f in files])."
            )
    if list(frame.columns) == names:
        return frame
    if differing := set(frame.columns) ^ set(names):
        raise ValueError(
            f"The partitions of X differ in their columns: {sorted(differing, key=str)}."
        )
    return frame[names]


def _header_checks(pieces: list[Any]) -> list[list[Any]]:
    """For each piece, the column names of some source partition, the one before it and the first.

    Only a file's first block has that file's own header, so a return to the first file's header
    is the one sign of a mislabelled block. Each piece checks the sources nearest to it, so that
    computing one piece does not read them all.
    """
    checks: list[list[Any]] = [[] for _ in pieces]
    for partitions in source_partitions(pieces[0]):
        if key_split(partitions[0].key) in _SELF_DESCRIBING:
            continue
        headers = [dask.delayed(_column_names, pure=True)(each) for each in partitions]
        for i in range(2, len(headers)):
            checks[i * len(pieces) // len(headers)].append([headers[0], headers[i - 1], headers[i]])
    return checks


def _column_names(partition: Any) -> list[Any]:
    return list(getattr(partition, "columns", []))


def _report_unproven_order(X: Any, values: Any, name: str) -> None:
    if any(origin.is_shuffle for origin in origins_of(X) ^ origins_of(values)):
        raise ValueError(
            f"X and {name} have not been through the same shuffle, so their rows may be in "
            f"different orders. {_REMEDY}"
        )
    # Persisting X and y apart is usual and mostly harmless, and the harmful case looks the same.
    warnings.warn(
        f"X or {name} was persisted or made into an array apart from the other, which hides its "
        "order. Their rows are paired by position, which is wrong if either was shuffled or "
        f"sorted before that. {_REMEDY}",
        stacklevel=2,
    )


def _have_comparable_indexes(X: Any, values: Any) -> bool:
    """Known divisions rule out an index that only counts the rows of each partition."""
    has_index = is_frame(values) or isinstance(values, pd.Series | pd.DataFrame)
    return has_index and is_frame(X) and X.known_divisions and X.index.name == values.index.name


def _with_same_index(X: pd.DataFrame, values: Any, name: str) -> Any:
    """Where the graph cannot prove that rows match, one unique index does."""
    if not (X.index.is_unique and X.index.equals(values.index)):
        raise ValueError(
            f"The rows of X and {name} may be in different orders: they were shuffled or persisted "
            f"apart, and their indexes differ or have duplicates. {_REMEDY}"
        )
    return values


def _require_same_order(index: pd.Index, values: Any, name: str) -> None:
    """Pairing by position is wrong if X and the values have one index in two orders."""
    if not isinstance(values, pd.Series | pd.DataFrame) or len(index) != len(values):
        return
    if (
        not index.equals(values.index)
        and index.isin(values.index).all()
        and values.index.isin(index).all()
    ):
        raise ValueError(f"X and {name} have the same index in another order. {_REMEDY}")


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
