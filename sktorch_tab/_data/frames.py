"""Raw columns to one numeric matrix: numbers, category codes and the parts of dates.

An encoding is a list of plain dicts, one per numeric column, so that it can be stored. Each has
the `source` column, a `kind`, and the `decimal` mark, `levels` or date `part` that it needs.
"""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from . import text
from .matrix import Matrix, as_matrix, columns_of, has_numeric_dtypes, is_frame, to_numpy

Encoding = list[dict[str, Any]]
MIN_LEVEL_COUNT = 5
MAX_LEVELS = 255
DATE_PARTS = ("seconds", "dayofyear", "day", "dayofweek", "hour")
_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_DECIMAL = re.compile(r"[+-]?[0-9]{1,99}(\.[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0*")


def as_table(X: Any) -> Any:
    """X as a frame or matrix with a checked shape, and with its text left as it is."""
    if is_frame(X) and 0 not in X.shape:
        return X
    if has_numeric_dtypes(X) or is_frame(X) or np.asarray(X).dtype.kind in "fiubc":
        return as_matrix(X)
    return pd.concat(columns_of(X), axis=1)


def fit_encoding(
    table: Any, categorical: np.ndarray, weights: np.ndarray | None
) -> Encoding | None:
    """Learn how to read each column, or return None if all are plain numbers."""
    if has_numeric_dtypes(table) and not categorical.any():
        return None
    if sp.issparse(table):
        raise ValueError("categorical_features cannot be used with sparse X; one-hot encode it.")
    counts = np.ones(table.shape[0])
    if weights is not None:
        # Weight k counts as k rows, whatever the unit of the weights.
        positive = weights[weights > 0]
        counts = weights / max(positive.min(), positive.mean() / 10)
    kept = counts > 0
    return [
        {"source": index, **reading}
        for index, column in enumerate(_columns(table))
        for reading in _fit_column(column[kept], categorical[index], counts[kept])
    ]


def _columns(table: Any) -> list[pd.Series]:
    return columns_of(table if is_frame(table) else to_numpy(table))


def _kind_of(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {column.name!r}.")
    inferred = pd.api.types.infer_dtype(column)
    if column.dtype.kind in "fiubm" or inferred in (*_NUMERIC, "timedelta", "time"):
        return "number"
    if column.dtype.kind == "M" or inferred in ("date", "datetime", "datetime64", "period"):
        return "date"
    return "text"


def _fit_column(column: pd.Series, categorical: bool, counts: np.ndarray) -> Encoding:
    if not categorical and column.isna().all():
        return [{"kind": "empty"}]
    kind = "category" if categorical else _kind_of(column)
    readings: Encoding = [{"kind": kind}]
    if kind == "text":
        codes, cells = _distinct_cells(column)
        occurrences = np.bincount(codes, minlength=len(cells))
        readings = text.infer_reading(cells[:-1], occurrences[:-1], column.name)
    if readings[0]["kind"] == "date":
        return [{"kind": "date", "part": part} for part in DATE_PARTS]
    if readings[-1]["kind"] == "category":
        readings[-1]["levels"] = _frequent_levels(column, counts)
        if len(readings) == 1 and not readings[0]["levels"] and column.nunique() > text.FEW_LEVELS:
            warnings.warn(
                f"Column {column.name!r} is ignored, as its values hardly repeat. Drop it if it is "
                "an ID; if it is free text or numbers, vectorise or convert it first.",
                stacklevel=2,
            )
    return readings


def _distinct_cells(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's position among the distinct cells as stripped text; the last is the blank."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r} has a cell that is a container ({error}); "
            "each argument must be a string or a number."
        ) from error
    cells = pd.Series([*(str(value).strip() for value in values.tolist()), ""], dtype=object)
    return np.where(codes < 0, len(values), codes), cells


def _level(cell: str) -> str:
    """One spelling for a category, so that 1, 1.0 and '1' match."""
    whole = _WHOLE_NUMBER.fullmatch(cell)
    return whole[1] if whole else "" if cell == "?" else cell


def _frequent_levels(column: pd.Series, counts: np.ndarray) -> list[str]:
    codes, cells = _distinct_cells(column)
    totals = pd.Series(np.bincount(codes, counts, len(cells))).groupby(cells.map(_level)).sum()
    # In a short table every level is rare, and a few rows are all the evidence there is.
    threshold = min(MIN_LEVEL_COUNT, max(counts.sum() / 50, 1e-9))
    frequent = totals[totals >= threshold - 1e-12].nlargest(MAX_LEVELS)
    # A column of one value says nothing, so no other value may look different to the network.
    return sorted(frequent.index) if np.count_nonzero(totals) > 1 else []


def encode(table: Any, encoding: Encoding | None) -> Matrix:
    """The numeric matrix of a table. Code 0 is for rare and unseen categories."""
    if encoding is None:
        if has_numeric_dtypes(table):
            return as_matrix(table)
        encoding = [{"source": index, "kind": "number"} for index in range(table.shape[1])]
    columns = _columns(table)
    dates = {s: _dates(columns[s]) for s in {e["source"] for e in encoding if e["kind"] == "date"}}
    matrix = np.empty((len(encoding), table.shape[0]))
    for values, entry in zip(matrix, encoding):
        column = columns[entry["source"]]
        if entry["kind"] == "category":
            values[:] = _codes(column, entry["levels"])
        elif entry["kind"] == "date":
            values[:] = _date_part(dates[entry["source"]], entry["part"])
        elif entry["kind"] == "empty" and _kind_of(column) != "number":
            values[:] = np.nan  # training gave no hint of how to read it
        else:
            values[:] = _numbers(column, entry.get("decimal"))
    return matrix.T


def _loosely(level: str) -> str:
    """A level without what a reader changes by guessing its type: case, padding, midnight."""
    level = text.BOOLEANS.get(level.lower(), level.lower())
    if _DECIMAL.fullmatch(level):
        return str(int(level)) if level.lstrip("+-").isdigit() else f"{float(level):.7g}"
    return re.sub(r"[ t]00:00:00$", "", level)


def _codes(column: pd.Series, levels: list[str]) -> np.ndarray:
    codes, cells = _distinct_cells(column)
    exact = {level: slot for slot, level in enumerate(levels, start=1)}
    slots = np.array([exact.get(_level(cell), 0) for cell in cells])
    if levels and len(unmatched := np.intersect1d(np.flatnonzero(slots == 0), codes)):
        loose = {_loosely(level): slot for level, slot in exact.items()}
        if len(loose) == len(exact):  # else such differences tell levels apart
            slots[unmatched] = [loose.get(_loosely(_level(c)), 0) for c in cells.iloc[unmatched]]
    return slots[codes]


def _numbers(column: pd.Series, decimal: str | None) -> np.ndarray:
    if column.dtype.kind == "m" or pd.api.types.infer_dtype(column) == "timedelta":
        column = pd.Series(pd.TimedeltaIndex(column).total_seconds())
    elif pd.api.types.infer_dtype(column) == "time":
        column = column.map(lambda t: 3600 * t.hour + 60 * t.minute + t.second, na_action="ignore")
    if _kind_of(column) == "number":
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, cells = _distinct_cells(column)
    return text.parse_numbers(cells, decimal, column.name)[codes]


def _dates(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if _kind_of(column) == "date":
        return pd.Series(pd.DatetimeIndex(pd.to_datetime(column, utc=True)))
    codes, cells = _distinct_cells(column)
    return text.parse_dates(cells, column.name).iloc[codes]


def _date_part(dates: pd.Series, part: str) -> np.ndarray:
    if part == "seconds":
        values = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
    else:
        values = getattr(dates.dt, part)
    return values.to_numpy(np.float64, na_value=np.nan)
