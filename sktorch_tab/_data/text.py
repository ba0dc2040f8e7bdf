"""What a column of text holds: categories, or numbers or dates that were saved as text."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd

MISSING_MARKERS = frozenset(
    {"", "?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}", "\\n", "na", "n/a", "n.a.", "nan"}
    | {"<na>", "#n/a", "none", "null", "nil", "missing", "unknown"}
)
# Up to this many distinct values lose little as categories, whatever they were meant to be.
FEW_LEVELS = 20

_ORNAMENTS = (
    "R\\$|[$£¥\u20a0-\u20c0%'\N{RIGHT SINGLE QUOTATION MARK}\\s]"  # with all currency signs
)
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_NUMBER = {
    ".": r"[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d+)(?:\.\d*)?|\.\d+)" + _EXPONENT,
    ",": r"[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?" + _EXPONENT,
}
_ISO_DATE = r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d.*)?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_OTHER_DATE = (
    rf"(?:\d{{1,4}}(?:[/. -]\d\d?[/. -]|[/. -]?{_MONTH}[/. -]?)|{_MONTH}\.? \d\d?,? )"
    r"\d{1,4}(?:,? \d.*)?"
    r"|(?:\d+ days? )?\d\d?:\d\d(?::[\d.]+)?(?: ?[APap][Mm])?"
)
_NUMBER_WITH_UNIT = r"([A-Z]{3}) [+-]?\d[\d.,]*|[+-]?\d[\d.,]* ?([^\d\s.,][^\s.,]{0,7})"
BOOLEANS = {"true": "1", "false": "0"}


def is_marker(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(MISSING_MARKERS)


def _bare(cells: pd.Series) -> pd.Series:
    """Drop currency signs and spacing, and spell every minus the same way."""
    bare = cells.str.replace(_ORNAMENTS, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
    return bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True)


def infer_reading(cells: pd.Series, counts: np.ndarray, name: Any) -> list[dict[str, Any]]:
    """Decide how to read distinct text `cells`, which occur `counts` times each."""
    category = [{"kind": "category"}]
    marked = is_marker(cells).to_numpy()
    cells, counts = cells[~marked], counts[~marked]
    if cells.empty:
        return category
    if cells.str.fullmatch(_ISO_DATE).all():
        return [{"kind": "date"}]
    if cells.str.fullmatch("[0-9]+").all():
        return _digits_reading(cells, counts, marked.any())
    bare = _bare(cells)
    readable = {mark: bare.str.fullmatch(form).to_numpy(bool) for mark, form in _NUMBER.items()}
    if any(mask.all() for mask in readable.values()):
        return [{"kind": "number", "decimal": decimal_mark(cells, name)}]
    if len(cells) > FEW_LEVELS:
        _refuse_near_misses(cells, counts, max(readable.values(), key=counts.dot), name)
    return category


def _digits_reading(cells: pd.Series, counts: np.ndarray, marked: bool) -> list[dict[str, Any]]:
    number, category = {"kind": "number", "decimal": "."}, {"kind": "category"}
    widths = cells.str.len()
    if (cells.str.startswith("0") & (widths > 1)).any():
        return [category]
    if widths.min() == widths.max() >= 4:
        if counts.sum() < 3 * len(counts):
            return [number]
        return [number, category] if marked and widths.max() == 4 else [category]
    # A marker explains why numbers became text. Without one they may be codes: offer both.
    return [number] if marked else [number, category]


def _refuse_near_misses(
    cells: pd.Series, counts: np.ndarray, readable: np.ndarray, name: Any
) -> None:
    """Stop where categories would silently replace what are mostly numbers or dates."""
    most = 0.9 * counts.sum()
    few_other_values = 10 * (~readable).sum() <= readable.sum()
    if readable.sum() > FEW_LEVELS and (few_other_values or counts @ readable >= most):
        _refuse_number(name, cells[~readable].iloc[0])
    units = cells.str.extract(f"^(?:{_NUMBER_WITH_UNIT})$").bfill(axis=1)[0]
    if counts @ units.notna().to_numpy() >= most and units.nunique() <= 3:
        _refuse_number(name, cells[units.notna()].iloc[0])
    if counts @ cells.str.fullmatch(f"{_OTHER_DATE}|{_ISO_DATE}").to_numpy(bool) >= most:
        _refuse_date(name, cells[~cells.str.fullmatch(_ISO_DATE)].iloc[0])


def decimal_mark(cells: pd.Series, name: Any) -> str:
    """Tell a decimal point from a decimal comma, or say that the cells allow both."""
    bare = _bare(cells)
    point, comma = (bare.str.fullmatch(_NUMBER[mark]) for mark in ".,")
    if point.sum() != comma.sum():
        return "," if comma.sum() > point.sum() else "."
    doubtful = comma & bare.str.contains(",") & ~cells.str.contains("[$£]")
    # Three digits after every point are a fixed format, unless some cells have no point at all.
    if (dotted := comma & bare.str.contains(".", regex=False)).sum() < comma.sum():
        doubtful |= dotted
    if doubtful.any():
        raise ValueError(
            f"Column {name!r} has numbers as text, and the mark in {cells[doubtful].iloc[0]!r} "
            "could mark thousands or decimals. Convert the column to numbers first, with "
            "thousands= or decimal= in read_csv, or with str.replace and pandas.to_numeric."
        )
    return "."


def parse_numbers(cells: pd.Series, decimal: str | None, name: Any) -> np.ndarray:
    """Read text cells as numbers. Markers such as '?' are missing values, and '5%' is 0.05."""
    cells = cells.map(lambda cell: BOOLEANS.get(cell.lower(), cell))
    marked, bare = is_marker(cells), _bare(cells)
    decimal = decimal or decimal_mark(cells[~marked], name)
    if (unread := ~marked & ~bare.str.fullmatch(_NUMBER[decimal])).any():
        _refuse_number(name, cells[unread].iloc[0])
    plain = bare.str.replace("," if decimal == "." else ".", "").str.replace(",", ".")
    values = plain.mask(marked, "nan").to_numpy(object).astype(np.float64)
    return np.where(cells.str.contains("%"), values / 100, values)


def parse_dates(cells: pd.Series, name: Any) -> pd.Series:
    """Read ISO 8601 text as UTC times."""
    marked = is_marker(cells)
    dates = pd.to_datetime(
        cells.str.replace("/", "-").mask(marked), format="ISO8601", utc=True, errors="coerce"
    )
    if (unread := dates.isna() & ~marked).any():
        _refuse_date(name, cells[unread].iloc[0])
    return dates


def _refuse_number(name: Any, cell: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} holds numbers, but the cell {cell!r} cannot be read as one. Correct "
        "such cells, or make them missing with pandas.to_numeric(errors='coerce'). If the column "
        "holds codes, name it in categorical_features."
    )


def _refuse_date(name: Any, cell: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} holds dates or times, but {cell!r} is not in year-month-day form. "
        "Convert the column with pandas.to_datetime(format=...) or to_timedelta, or name it in "
        "categorical_features."
    )
