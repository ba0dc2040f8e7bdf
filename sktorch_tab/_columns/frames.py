"""Frames of any library as columns, or as one numeric matrix.

pandas frames are read directly, for their object and sparse columns. narwhals reads all others.
"""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from sklearn.utils import check_array

from .._data.matrix import Matrix, as_matrix, to_numpy
from .column import Column

# Up to this many rows, it is quicker to take all cells as objects than to take a frame apart.
FEW_ROWS = 16
# narwhals takes longer to recognise a container than a linear model takes to predict a row.
_IS_FRAME_TYPE: dict[type, bool] = {}


def is_frame(X: Any) -> bool:
    if type(X) not in _IS_FRAME_TYPE:
        wrapped = X if isinstance(X, pd.DataFrame) else nw.from_native(X, pass_through=True)
        if isinstance(wrapped, nw.LazyFrame):
            raise TypeError("X is a LazyFrame. Call collect() on it first.")
        _IS_FRAME_TYPE[type(X)] = isinstance(wrapped, pd.DataFrame | nw.DataFrame)
    return _IS_FRAME_TYPE[type(X)]


def column_names(X: Any) -> list[Any] | None:
    """The labels of a frame's columns; None for any other container."""
    if isinstance(X, pd.DataFrame):
        return X.columns.tolist()
    return nw.from_native(X).columns if is_frame(X) else None


def from_records(X: Any, names: list[str] | None) -> Any:
    """A list of dicts as a frame, in the order of `names` if those are its keys. Else X itself."""
    if type(X) is dict and not any(map(np.ndim, X.values())):
        raise ValueError("X is one row as a dict. Pass a list of rows: [row].")
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)):
        return X
    keys = list(dict.fromkeys(key for row in X for key in row))
    keys = names if names is not None and set(names) == set(keys) else keys
    return pd.DataFrame([[row.get(key) for key in keys] for row in X], columns=keys, dtype=object)


def has_numeric_dtypes(X: Any) -> bool:
    """Whether the container's types alone show that it holds only numbers."""
    if isinstance(X, pd.DataFrame):
        return all(dtype.kind in "fiub" for dtype in set(X.dtypes.tolist()))
    if is_frame(X):
        kinds = {type(dtype) for dtype in nw.from_native(X).schema.values()}
        return all(kind.is_float() or kind.is_integer() or kind is nw.Boolean for kind in kinds)
    if isinstance(X, np.ndarray):
        return X.dtype.kind in "fiubc"
    return sp.issparse(X) or isinstance(X, torch.Tensor)


def as_table(X: Any) -> Any:
    """X as a frame or an array with a checked shape, and with its text left as it is."""
    if is_frame(X):
        return X if 0 not in X.shape else as_matrix(np.empty(X.shape))
    if has_numeric_dtypes(X) or np.asarray(X).dtype.kind in "fiubc":
        return as_matrix(X)
    cells = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
    return check_array(cells, dtype=None, ensure_all_finite=False)


def columns_of(table: Any) -> list[Column]:
    """Split a table into columns, each of its own type."""
    if isinstance(table, pd.DataFrame):
        return [_pandas_column(name, series) for name, series in table.items()]
    if is_frame(table):
        return [_narwhals_column(series) for series in nw.from_native(table).iter_columns()]
    array = to_numpy(table)
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return [Column(index, values) for index, values in enumerate(native.T)]


def cells_of(table: Any) -> list[Column]:
    """`columns_of`, for a reader that knows each column's kind and needs no types."""
    if table.shape[0] > FEW_ROWS or not is_frame(table):
        return columns_of(table)
    if isinstance(table, pd.DataFrame):
        cells = table.to_numpy(object)
    elif nw.Duration in (frame := nw.from_native(table)).schema.dtypes():
        return columns_of(table)  # Python's own durations would lose their nanoseconds
    else:
        cells = np.empty(table.shape, object)
        cells[:] = frame.rows()
    return [Column(*each) for each in zip(column_names(table) or (), cells.T)]


def _pandas_column(name: Any, series: pd.Series) -> Column:
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return Column(name, series.to_numpy() if is_plain else series.array)


def _narwhals_column(series: nw.Series) -> Column:
    dtype = series.dtype
    if dtype.is_integer() and series.null_count():
        # As floats, long codes would lose their last digits.
        known, missing = series.fill_null(0).to_numpy(), series.is_null().to_numpy()
        return Column(series.name, pd.arrays.IntegerArray(known, missing))
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return Column(series.name, pd.array(utc).tz_localize("UTC").tz_convert(dtype.time_zone))
    values = pd.Series(series.to_numpy())
    if dtype in (nw.Categorical, nw.Enum):
        # Arrow's dictionaries give a level in place of a null.
        values = values.mask(series.is_null().to_numpy()).astype("category")
    return _pandas_column(series.name, values)


def read_numbers(X: Any) -> Matrix:
    """X as a numeric matrix. Arrays are not copied, and text or dates are an error."""
    table = as_table(X)
    if isinstance(table, pd.DataFrame):
        dtypes = set(table.dtypes.tolist())
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
            return table.to_numpy(np.result_type(*dtypes))
    elif has_numeric_dtypes(table):
        matrix = nw.from_native(table).to_numpy() if is_frame(table) else table
        if matrix.dtype != object:  # booleans with nulls come as objects
            return matrix
    return stack([_plain_numbers(column) for column in columns_of(table)])


def _plain_numbers(column: Column) -> Any:
    if column.is_sparse:
        return column.values
    cells, is_time = pd.Series(column.values), column.values.dtype.kind in "mM"
    if column.kind == "number" and cells.dtype.kind in "fiub":
        return cells.to_numpy(np.float64, na_value=np.nan)
    try:
        if not is_time:
            return cells.astype(object).to_numpy(na_value=np.nan).astype(np.float64)
    except ValueError:
        pass
    unread = cells.notna() & pd.to_numeric(cells.astype(object), errors="coerce").isna()
    cell = cells[unread].iloc[0] if unread.any() else cells.iloc[0]
    raise ValueError(
        f"Input X has {'dates' if is_time else 'text'} in column {column.name!r}: could not "
        f"convert {cell!r} to float. Encode the column first (OneHotEncoder in a "
        "ColumnTransformer, skrub's TableVectorizer, or pandas.to_numeric for numbers), or fit "
        "MLPClassifier on the raw frame."
    )


def stack(columns: list[Any]) -> Matrix:
    """Dense and sparse columns as one matrix, which is sparse if that is the smaller."""
    shape = len(columns[0]), len(columns)
    n_stored = sum(shape[0] if isinstance(each, np.ndarray) else each.npoints for each in columns)
    if 2 * n_stored > shape[0] * shape[1]:
        return np.array(columns, np.float64).T
    sparse = [pd.arrays.SparseArray(each, fill_value=0, dtype=np.float64) for each in columns]
    frame = pd.DataFrame(dict(enumerate(sparse)), copy=False)
    return as_matrix(frame.sparse.to_coo())
