"""A network's reading of raw columns: numbers, category codes and the parts of dates."""

import decimal
import unicodedata
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from .._columns.categories import SIGNIFICANT_DIGITS, Category
from .._columns.dates import DAY, EPOCH_WEEKDAY, HOUR, DatePart
from .._columns.encoding import Encoding, all_readers
from .._columns.numbers import Number
from .graph import Graph
from .inputs import Cell, Inputs
from .lookup import last_at_most, number_codes, text_codes

# The calendar repeats after 400 years.
CYCLE = np.array(["1970", "2370"], "datetime64[Y]")
# The years for which a time zone's changes of the clock are in the graph.
ZONE_YEARS = ("1900", "2100")


def add_readers(inputs: Inputs, cells: list[Cell], encoding: Encoding) -> str:
    """The matrix that `encode` gives in Python."""
    graph = inputs.graph
    parts: list[str | float] = []  # a number stands for a constant column
    times: dict[int, tuple[str, str]] = {}
    readers: list[Any] = all_readers(encoding, len(cells))
    for kind, group in groupby(readers, type):
        run = list(group)
        if kind is Number:
            parts.append(inputs.numbers([cells[reader.source] for reader in run]))
        for reader in run:
            cell = cells[reader.source]
            if kind is Number:
                _note_form(inputs, cell, reader)
            elif kind is DatePart:
                if reader.source not in times:
                    times[reader.source] = _times(inputs, cell, reader)
                parts.append(_date_part(graph, *times[reader.source], reader.part))
            elif kind is Category and reader.levels:
                codes = graph.cast(_codes(inputs, cell, reader), np.float64)
                parts.append(graph("Reshape", codes, [-1, 1]))
            else:
                # Training found nothing in this column, so it needs no input.
                parts.append(0.0 if kind is Category else np.nan)
    if not (read := [part for part in parts if isinstance(part, str)]):
        raise ValueError("The model ignores every column, so there is nothing to export.")

    def filled(value: float) -> str:
        return graph("Expand", value, graph("Concat", graph("Shape", read[0], end=1), [1], axis=0))

    return graph.beside([part if isinstance(part, str) else filled(part) for part in parts])


def _note_form(inputs: Inputs, cell: Cell, reader: Number) -> None:
    if reader.is_time:
        inputs.note(cell, "a duration in seconds, or a time of day in seconds since midnight")
    elif reader.largest_percentage:
        inputs.note(cell, "a fraction, such as 0.05 for 5%, or NaN")
    elif reader.decimal:
        inputs.note(cell, "the number that the text stands for, or NaN")


def _codes(inputs: Inputs, cell: Cell, category: Category) -> str:
    names = pd.Series(category.levels, dtype=object)
    if set(names) <= {"True", "False", ""}:
        names = names.replace({"True": "1", "False": "0"})
    # Python's float gives the nearest number, which pandas' own parser may miss by a digit.
    is_numeric = pd.to_numeric(names, errors="coerce").notna() | (names == "")
    if is_numeric.all() and not cell.is_text:
        numbers = np.array([float(name or "nan") for name in names])
        if not pd.Index(numbers).has_duplicates:
            return number_codes(inputs, cell, numbers, _matching_ranges(category, numbers))
    if "" in category.levels:
        inputs.require_unfilled(cell)
    if category.is_also_number:
        inputs.refuse(cell, "its codes differ as text but not as numbers. Make it categorical.")
    return _text_codes(inputs.graph, _stripped(inputs.graph, inputs.text(cell)), category)


def _matching_ranges(category: Category, numbers: np.ndarray) -> np.ndarray:
    """(2, levels): the least and greatest numbers that Python rounds to each level."""
    ranges, digits = np.array([numbers, numbers]), decimal.Context(SIGNIFICANT_DIGITS)
    # Python matches some levels only exactly, such as two that round to the same number.
    of_next = category.codes_of(np.nextafter(numbers, np.inf).tolist())
    is_rounded = (of_next == np.arange(len(numbers)) + 1) & (abs(numbers) < 10**SIGNIFICANT_DIGITS)
    for at in np.flatnonzero(is_rounded):
        level = digits.create_decimal(numbers[at])
        neighbours = np.array([digits.next_minus(level), digits.next_plus(level)], float)
        ranges[:, at] = (float(level) + neighbours) / 2
    return np.array([np.minimum(ranges[0], numbers), np.maximum(ranges[1], numbers)])


def _text_codes(graph: Graph, text: str, category: Category) -> str:
    """Look text up in lower case, and as it is where only its case tells two levels apart."""
    spellings = _spellings(category)
    lowered = [each.encode().lower().decode() for each in spellings]  # ASCII only, as `_lowered`
    loose = {each: code for each in lowered if (code := category.loose_code(each))}
    exact = {
        spelling: code
        for spelling, lower, code in zip(spellings, lowered, category.codes_of(spellings).tolist())
        if code != loose.get(lower, 0)
    }
    codes = text_codes(graph, _lowered(graph, text), loose)
    if not exact:
        return codes
    exact_codes = text_codes(graph, text, exact)
    return graph("Where", graph("Equal", exact_codes, 0), codes, exact_codes)


def _spellings(category: Category) -> list[str]:
    """Those that training saw, and other likely ones."""
    known = [*category.levels, *category.spellings, "?"]
    variants: list[Any] = [
        str.lower,
        str.upper,
        str.title,
        "{}.0".format,
        partial(unicodedata.normalize, "NFD"),
    ]
    return list(dict.fromkeys([*known, *(vary(text) for vary in variants for text in known)]))


def _lowered(graph: Graph, text: str) -> str:
    """With ASCII letters in lower case. No other locale is on every machine."""
    # The operator refuses zero strings, so one is added and then cut off.
    padded = graph("Concat", graph("Reshape", text, [-1]), [""], axis=0)
    lowered = graph("StringNormalizer", padded, case_change_action="LOWER", locale="C")
    return graph("Slice", lowered, [0], [-1])


def _stripped(graph: Graph, text: str) -> str:
    """Text without outer spaces. A blank splits into no words, so an empty one is appended."""
    words = graph("StringSplit", text, maxsplit=0)
    graph.nodes[-1].output.append(f"{words}/counts")
    blank = graph("Expand", [[[""]]], graph("Concat", graph("Shape", text), [1], axis=0))
    return graph("Gather", graph("Concat", words, blank, axis=2), 0, axis=2)


def _times(inputs: Inputs, cell: Cell, reader: DatePart) -> tuple[str, str]:
    """The instant, and what the clock shows then, in seconds."""
    if reader.has_offsets:
        inputs.refuse(
            cell,
            "its dates have UTC offsets, which one number cannot hold. Fit on dates in a named "
            "time zone, such as pandas.to_datetime(column, utc=True) gives.",
        )
    meaning = "UTC" if reader.zone else "on the date's own clock"
    instant = inputs.seconds(cell, f"a date, as seconds since 1970-01-01 {meaning}, or NaN")
    if not reader.zone:
        return instant, instant
    graph, (changes, offsets) = inputs.graph, _clock_changes(reader.zone)
    offset = graph("Gather", offsets, last_at_most(graph, changes, instant))
    return instant, graph("Add", instant, offset)


def _clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The instants from which a zone has each of its offsets."""

    def offset_at(seconds: np.ndarray) -> np.ndarray:
        utc = pd.DatetimeIndex(seconds.astype("datetime64[s]"))
        local = utc.tz_localize("UTC").tz_convert(zone).tz_localize(None)
        return (local - utc).total_seconds().to_numpy()

    days = np.arange(*np.array(ZONE_YEARS, "datetime64[D]")).astype(np.int64) * DAY
    before = days[:-1][np.diff(offset_at(days)) != 0]
    for step in 2 ** np.arange(DAY.bit_length())[::-1]:
        before = before + step * (offset_at(before + step) == offset_at(before))
    changes = np.append(days[0], before + 1)
    return changes, offset_at(changes)


def _date_part(graph: Graph, instant: str, clock: str, part: str) -> str:
    def whole(x: str, unit: float) -> str:
        return graph("Floor", graph("Div", x, float(unit)))

    def rest(x: str, unit: float) -> str:
        return graph("Sub", x, graph("Mul", whole(x, unit), float(unit)))

    if part == "time":
        return instant
    if part == "time of day":
        return graph("Div", rest(clock, DAY), float(HOUR))
    if part == "hour":
        return whole(rest(clock, DAY), HOUR)
    if part == "day of the week":
        return rest(graph("Add", whole(clock, DAY), float(EPOCH_WEEKDAY)), 7)
    unit = "Y" if part == "day of the year" else "M"
    starts = np.arange(*CYCLE.astype(f"datetime64[{unit}]")).astype("datetime64[D]").astype(float)
    day = rest(whole(clock, DAY), np.ptp(CYCLE.astype("datetime64[D]").astype(float)))
    return graph("Sub", day, graph("Gather", starts - 1, last_at_most(graph, starts, day)))
