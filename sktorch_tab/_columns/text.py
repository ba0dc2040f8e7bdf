"""What a column of text holds: categories, or numbers or dates that were saved as text."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from .categories import FEW_LEVELS, Category
from .column import Column, as_text, is_marker
from .dates import DatePart, date_parts, refuse_date
from .numbers import FORMS, Number, bare, decimal_mark, refuse_number

# A column is meant as numbers or dates if this share of its rows are.
MOSTLY = 0.9
MAX_UNITS = 3  # with more suffixes than this, cells such as '12b' are codes and not measurements
MIN_CODE_WIDTH = 4  # of digits that all have one width, as postcodes do

_DIGITS = re.compile("[0-9]{1,99}")
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d.*)?")
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = "(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_ANY_DATE = re.compile(
    rf"(?:{_WEEKDAY},? )?"
    rf"(?:\d{{1,4}}(?:[/. -]\d\d?[/. -]|[/. -]?{_MONTH}[/. -]?)|{_MONTH}\.? \d\d?,? )"
    r"\d{1,4}(?:,? \d.*)?"
    r"|(?:\d+ days? )?\d\d?:\d\d(?::[\d.]+)?(?: ?[APap][Mm])?"
    rf"|{_ISO_DATE.pattern}"
)
_NUMBER_WITH_UNIT = re.compile(r"([A-Z]{3}) [+-]?\d[\d.,]*|[+-]?\d[\d.,]* ?([^\d\s.,][^\s.,]{0,7})")


def readers_of_text(column: Column, source: int) -> list[Number | DatePart | Category]:
    positions, cells = column.distinct()
    every = [as_text(cell) for cell in cells[:-1]]
    is_value = np.array([not is_marker(text) for text in every], bool)
    texts = [text for text, keep in zip(every, is_value) if keep]
    counts = np.bincount(positions, minlength=len(cells))[:-1][is_value]
    if not texts:
        return [Category(source)]
    if all(map(_ISO_DATE.fullmatch, texts)):
        return [*date_parts(column, source)]
    if all(map(_DIGITS.fullmatch, texts)):
        category = Category(source, is_also_number=True)
        if _look_like_codes(texts):
            return [Number(source, ".", max_unread=0.5), category]
        # A marker explains why numbers became text. Without one they may still be codes.
        number = _number(column, source, texts)
        return [number, category] if is_value.all() else [number]
    digits = [bare(text) for text in texts]
    readable = [np.array([bool(form.fullmatch(d)) for d in digits]) for form in FORMS.values()]
    if any(mask.all() for mask in readable):
        return [_number(column, source, texts)]
    if len(texts) > FEW_LEVELS:
        _refuse_near_misses(texts, counts, max(readable, key=counts.dot), column.name)
    return [Category(source)]


def _number(column: Column, source: int, texts: list[str]) -> Number:
    reader = Number(source, decimal_mark(texts, column.name))
    has_percent = ["%" in text for text in texts]
    if not any(has_percent):
        return replace(reader, largest_percentage=0.0)
    largest = float(np.nanmax(np.abs(reader.read(column))))
    return replace(reader, largest_percentage=largest) if largest and all(has_percent) else reader


def _look_like_codes(digits: list[str]) -> bool:
    widths = set(map(len, digits))
    is_padded = any(len(text) > 1 and text.startswith("0") for text in digits)
    return is_padded or (len(widths) == 1 and min(widths) >= MIN_CODE_WIDTH)


def _refuse_near_misses(
    texts: list[str], counts: np.ndarray, readable: np.ndarray, name: Any
) -> None:
    """Stop where categories would silently replace what are mostly numbers or dates."""
    most = MOSTLY * counts.sum()
    few_other_values = 10 * (~readable).sum() <= readable.sum()
    if readable.sum() > FEW_LEVELS and (few_other_values or counts @ readable >= most):
        refuse_number(name, texts[readable.argmin()])
    measures = [_NUMBER_WITH_UNIT.fullmatch(bare(text)) for text in texts]
    has_unit = np.array([match is not None for match in measures])
    units = {match[1] or match[2] for match in measures if match}
    # Plain numbers may be mixed with amounts such as '1.2K'. Beside '12b' they are codes too.
    has_decimals = any("." in match[0] for match in measures if match)
    if counts @ (has_unit | (readable & has_decimals)) >= most and len(units) <= MAX_UNITS:
        refuse_number(name, texts[has_unit.argmax()])
    if counts @ np.array([bool(_ANY_DATE.fullmatch(text)) for text in texts]) >= most:
        refuse_date(name, next(text for text in texts if not _ISO_DATE.fullmatch(text)))
