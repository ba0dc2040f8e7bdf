"""One column of a table, whichever library it came from."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

MISSING_MARKERS = frozenset(
    {"", "?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "\\n", "na", "n/a", "n.a.", "nan"}
    | {"<na>", "#n/a", "none", "null", "nil", "missing", "unknown", "nat"}
)
FEW_CELLS = 10  # fewer odd cells than this do not show that a column's format has changed
BOOLEANS = {"true": "1", "false": "0"}
# What pandas calls the contents of a column of objects.
PLAIN_NUMBERS = ("integer", "floating", "mixed-integer-float", "boolean")
_NUMBERS = (*PLAIN_NUMBERS, "decimal", "timedelta", "time")
_DATES = ("date", "datetime", "datetime64", "period")


class Column(NamedTuple):
    name: Any
    values: Any  # a NumPy or pandas array

    @property
    def kind(self) -> str:
        """What the types alone say: 'category', 'number', 'date' or 'text'."""
        dtype = self.values.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return "category"
        if dtype.kind == "c":
            raise ValueError(f"Complex data not supported, in column {self.name!r}.")
        if dtype.kind in "fiubm":
            return "number"
        contents = pd.api.types.infer_dtype(self.values)
        if contents in _NUMBERS:
            return "number"
        return "date" if dtype.kind == "M" or contents in _DATES else "text"

    @property
    def is_time(self) -> bool:
        """Whether it holds durations or times of day."""
        return pd.api.types.infer_dtype(self.values) in ("timedelta", "timedelta64", "time")

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values.dtype, pd.SparseDtype) and self.values.fill_value == 0

    def distinct(self) -> tuple[np.ndarray, list[Any]]:
        """Each row's position among the distinct cells, and those cells. The last is the blank.

        Parsing text in Python is slow, so readers parse each distinct cell only once.
        """
        if len(self.values) == 1 and isinstance(cell := self.values[0], str):
            return np.zeros(1, int), [cell, ""]
        try:
            positions, cells = pd.factorize(self.values)
        except TypeError as error:
            raise TypeError(
                f"Column {self.name!r} has a cell that is a container ({error}); "
                "each argument must be a string or a number."
            ) from error
        positions[positions < 0] = len(cells)
        return positions, [*cells.tolist(), ""]


def as_text(cell: Any) -> str:
    return str(cell).strip()


def is_marker(text: str) -> bool:
    """Whether text stands for a missing value."""
    return text.lower() in MISSING_MARKERS
