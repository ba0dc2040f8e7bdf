"""Numbers, durations and times of day, typed as such or written as text."""

import datetime
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd

from .column import BOOLEANS, FEW_CELLS, PLAIN_NUMBERS, Column, as_text, is_marker

_ASCII = str.maketrans(
    "\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}"
    "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}",
    "-'   ",
)
_CURRENCY = "(?:R\\$|[$£¥\u20a0-\u20c0])"
_ORNAMENTED = re.compile(rf"([+-]?) *(?:{_CURRENCY} *)?(.*?) *(?:{_CURRENCY}|%)?")
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([ '])\d{3}(?:\1\d{3})*(?:[.,]\d+)?")
_TRAILING_MINUS = re.compile(r"\d.*[.,]\d\d-")  # as accounting systems write amounts
_EXPONENT = r"(?:[eE][+-]?\d+)?"
# By decimal mark. With a point, the commas may group digits as in India.
FORMS = {
    ".": re.compile(
        r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d+)(?:\.\d*)?|\.\d+)" + _EXPONENT
    ),
    ",": re.compile(r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?" + _EXPONENT),
}
# Numbers this far beyond the largest percentage of training are not fractions.
LOST_SIGN_RATIO = 3


@dataclass(frozen=True)
class Number:
    """Read a column as numbers. Markers such as '?' are missing values, and '5%' is 0.05."""

    kind: ClassVar[str] = "number"
    source: int
    decimal: str | None = None  # None if training had no text to show it
    # Among codes such as postcodes, up to this share of the cells may be other text, read as NaN.
    max_unread: float = 0.0
    ignored: str = ""  # characters that are dropped wherever they stand
    is_time: bool = False  # whether training had durations or times of day, which are in seconds
    # As a fraction. It is 0 if training's text had no percent sign, and None if it was mixed.
    largest_percentage: float | None = None

    def read(self, column: Column) -> Any:
        numbers = self._read(column)
        if self.largest_percentage and not column.is_sparse:
            _require_fractions(column, numbers, self.largest_percentage)
        return numbers

    def _read(self, column: Column) -> Any:
        values = column.values
        if column.is_sparse:
            return values
        if values.dtype.kind == "m":
            return pd.TimedeltaIndex(values).total_seconds().to_numpy(np.float64, na_value=np.nan)
        if not isinstance(values, np.ndarray):
            if values.dtype.kind in "fiub":
                return values.to_numpy(np.float64, na_value=np.nan)
        elif pd.api.types.infer_dtype(values, skipna=False) in PLAIN_NUMBERS:
            return values.astype(np.float64, copy=False)
        positions, cells = column.distinct()
        texts = [cell.strip() for cell in cells if isinstance(cell, str)]
        had_no_percent = self.decimal is None or self.largest_percentage == 0
        if had_no_percent and (text := next((t for t in texts if "%" in t), None)):
            warnings.warn(
                f"Column {column.name!r} had plain numbers in training, but now has {text!r}, "
                "which is read as a fraction. If training had percentage points, remove the sign.",
                stacklevel=2,
            )
        decimal = self.decimal or decimal_mark(texts, column.name)
        numbers = [self._number(cell, decimal) for cell in cells]
        if None in numbers:
            is_unread = np.array([number is None for number in numbers])
            allowed = self.max_unread and max(self.max_unread * len(positions), FEW_CELLS)
            if np.count_nonzero(is_unread[positions]) > allowed:
                refuse_number(column.name, as_text(cells[is_unread.argmax()]))
        return np.array(numbers, np.float64)[positions]

    def _number(self, cell: Any, decimal: str) -> float | None:
        if isinstance(cell, int | float | Decimal):
            return float(cell)
        if isinstance(cell, datetime.timedelta | np.timedelta64):
            return pd.Timedelta(cell).total_seconds()
        if isinstance(cell, datetime.time):
            return 3600.0 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
        if is_marker(text := as_text(cell)):
            return np.nan
        kept = text.translate(dict.fromkeys(map(ord, self.ignored))) if self.ignored else text
        digits = bare(BOOLEANS.get(kept.lower(), kept))
        if not FORMS[decimal].fullmatch(digits):
            return None
        value = float(digits.replace("," if decimal == "." else ".", "").replace(",", "."))
        return value / 100 if "%" in text else value


def _require_fractions(column: Column, numbers: np.ndarray, largest: float) -> None:
    """Percentages that have lost their sign would be a hundred times too large."""
    sizes = np.abs(numbers[~np.isnan(numbers)])
    # A few rows may be unusually large fractions, but hardly above 1.
    limit = max(LOST_SIGN_RATIO * largest, 1 if len(sizes) < FEW_CELLS else 0)
    are_large = 2 * np.count_nonzero(sizes > limit) > len(sizes)
    if are_large and not any("%" in str(cell) for cell in column.distinct()[1]):
        raise ValueError(
            f"Column {column.name!r} had percent signs in training, but now has plain numbers "
            f"such as {sizes.max():g}. Put the sign back, or divide them by 100."
        )


def bare(text: str) -> str:
    """A number without its currency or percent sign, or the spaces between its thousands."""
    text = text if text.isascii() else text.translate(_ASCII)
    if match := _ORNAMENTED.fullmatch(text):
        text = match[1] + match[2]
    if text.startswith("(") and text.endswith(")"):
        return "-" + bare(text[1:-1].strip())
    if _TRAILING_MINUS.fullmatch(text):
        return "-" + bare(text[:-1])
    spaced = _SPACED_THOUSANDS.fullmatch(text)
    return text.replace(spaced[1], "") if spaced else text


def decimal_mark(texts: Iterable[str], name: Any) -> str:
    """Tell a decimal point from a decimal comma, or say that the cells allow both."""
    digits = {text: bare(text) for text in texts}
    point, comma = ([t for t, d in digits.items() if FORMS[mark].fullmatch(d)] for mark in ".,")
    if len(point) != len(comma):
        return "," if len(comma) > len(point) else "."
    doubtful = [text for text in comma if "," in text and not re.search("[$£]", text)]
    # Three digits after every point are a fixed format, unless some cells have no point at all.
    if len(dotted := [text for text in comma if "." in text]) < len(comma):
        doubtful += dotted
    if doubtful:
        raise ValueError(
            f"Column {name!r} has numbers as text, and the mark in {doubtful[0]!r} "
            "could mark thousands or decimals. Convert the column to numbers first, with "
            "thousands= or decimal= in read_csv, or with str.replace and pandas.to_numeric."
        )
    return "."


def refuse_number(name: Any, text: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} holds numbers, but the cell {text!r} cannot be read as one. Correct "
        "such cells, remove any unit with str.replace, or replace them with None. If the column "
        "holds codes, name it in categorical_features."
    )
