"""Raw columns to one numeric matrix: numbers, category codes and the parts of dates."""

import warnings
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._data.matrix import Matrix, codes_in
from .categories import Category, warn_of_unknown_cells
from .column import FEW_CELLS, Column, as_text, is_marker
from .dates import PARTS, DatePart, Times, date_parts, read_times
from .frames import cells_of, columns_of, has_numeric_dtypes, is_frame, read_numbers, stack
from .numbers import Number
from .text import readers_of_text


@dataclass(frozen=True)
class Empty:
    """A column without a value in training, which gave no hint of how to read it."""

    kind: ClassVar[str] = "empty"
    source: int

    def read(self, column: Column) -> np.ndarray:
        if np.count_nonzero(pd.notna(column.values)) >= FEW_CELLS and not _is_blank(column):
            warn_of_unknown_cells(column.name)
        return np.full(len(column.values), np.nan)


# A reader makes one column of the matrix from the `source` column of the table.
Reader: TypeAlias = Number | DatePart | Category | Empty
# None stands for a table whose columns are all plain numbers.
Encoding: TypeAlias = list[Reader] | None


def fit_encoding(
    table: Any, categorical: np.ndarray, rows: np.ndarray, is_stream: bool
) -> Encoding:
    """Learn from some of a table's `rows` how to read each column."""
    if has_numeric_dtypes(table) and not categorical.any():
        # read_csv gives floats for a chunk in which a column of text is empty.
        may_get_text = is_stream and is_frame(table) and any(map(_is_blank, columns_of(table)))
        if not may_get_text:
            return None
    if sp.issparse(table):
        raise ValueError("categorical_features cannot be used with sparse X; one-hot encode it.")
    empty: list[Reader] = [Empty(source) for source in range(table.shape[1])]
    return extend_encoding(empty, table, categorical, rows, is_stream)


def extend_encoding(
    encoding: Encoding, table: Any, categorical: np.ndarray, rows: np.ndarray, is_stream: bool
) -> Encoding:
    """Add what more rows show: new levels, and the kind of a column that was empty so far.

    Each column of the matrix stays where it is, and new ones come last.
    """
    may_be_coded = {each.source for each in encoding or () if isinstance(each, Category | Empty)}
    if not may_be_coded.issuperset(np.flatnonzero(categorical)):
        raise ValueError("categorical_features cannot change while training continues.")
    if encoding is None:
        return None
    columns = columns_of(table)
    if len(rows) < table.shape[0]:
        columns = [Column(name, values[rows]) for name, values in columns]
    kept: list[Reader] = []
    added: list[Reader] = []
    for reader in encoding:
        source, column = reader.source, columns[reader.source]
        found: list[Reader] = [reader]
        if isinstance(reader, Empty) and not _is_blank(column, counts_markers=is_stream):
            found = _readers(column, source, categorical[source])
        if isinstance(last := found[-1], Category):
            found[-1] = last = last.with_levels(column, is_stream)
            if last.is_unique and not last.is_also_number:
                _warn_of_unique_values(column.name, len(last.levels))
        kept.append(found[0])
        added += found[1:]
    return kept + added


def _is_blank(column: Column, counts_markers: bool = True) -> bool:
    """Whether all cells are missing, or with `counts_markers` also text such as 'N/A'."""
    if counts_markers and column.kind == "text":
        return all(is_marker(as_text(cell)) for cell in column.distinct()[1])
    return not column.is_sparse and bool(pd.isna(column.values).all())


def _readers(column: Column, source: int, is_categorical: bool) -> list[Reader]:
    kind = "category" if is_categorical else column.kind
    if kind == "text":
        return [*readers_of_text(column, source)]
    if kind == "date":
        return [*date_parts(column, source)]
    return [Category(source) if kind == "category" else Number(source, is_time=column.is_time)]


def _warn_of_unique_values(name: Any, n_kept: int) -> None:
    exception = f" (apart from {n_kept:,} that do)" if n_kept else ""
    warnings.warn(
        f"Column {name!r} is ignored, as its values hardly repeat{exception}. Drop it if it is an "
        "ID; if it is free text or numbers, vectorise or convert it first.",
        stacklevel=2,
    )


def encode(table: Any, encoding: Encoding) -> Matrix:
    """The numeric matrix of a table."""
    if encoding is None and has_numeric_dtypes(table):
        return read_numbers(table)
    columns, matrix = cells_of(table), []
    times: dict[int, Times] = {}
    for reader in all_readers(encoding, table.shape[1]):
        column = columns[reader.source]
        if not isinstance(reader, DatePart):
            matrix.append(reader.read(column))
            continue
        if reader.source not in times:
            times[reader.source] = read_times(column, reader.zone)
        matrix.append(PARTS[reader.part](times[reader.source]))
    return stack(matrix)


def count_levels(encoding: list[Reader], X: Matrix, rows: np.ndarray) -> list[Reader]:
    """Count some `rows` of the encoded matrix towards the slots of their levels."""
    return [
        each.with_counts(codes_in(X, index)[rows]) if isinstance(each, Category) else each
        for index, each in enumerate(encoding)
    ]


def all_readers(encoding: Encoding, n_columns: int) -> list[Reader]:
    return encoding or [Number(source) for source in range(n_columns)]


def sources_of(encoding: Encoding, n_columns: int) -> np.ndarray:
    """The table's column behind each column of the matrix."""
    return np.array([reader.source for reader in encoding]) if encoding else np.arange(n_columns)


def categories_of(encoding: Encoding) -> dict[int, Category]:
    """By column of the matrix."""
    return {index: each for index, each in enumerate(encoding or ()) if isinstance(each, Category)}


def store_reader(reader: Reader) -> dict[str, Any]:
    values = {each.name: getattr(reader, each.name) for each in fields(reader)}
    return {"kind": reader.kind, **values}


def restore_reader(stored: dict[str, Any]) -> Reader:
    kinds: dict[str, Any] = {each.kind: each for each in (Number, DatePart, Category, Empty)}
    return kinds[stored["kind"]](**{name: v for name, v in stored.items() if name != "kind"})
