"""Dates and times, typed as such or written in ISO 8601, as a trend and calendar parts."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, ClassVar, NamedTuple, NoReturn
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from .column import Column, as_text, is_marker

HOUR, DAY = 3600, 86_400
EPOCH_WEEKDAY = 3  # 1970 began on a Thursday, and Monday is 0
_EPOCH = datetime(1970, 1, 1)
_ZONE_SUFFIX = re.compile(r" ?(?:UTC|GMT)$| (?=[+-]\d\d(?::?\d\d)?$)")


class Times(NamedTuple):
    """Seconds since 1970, NaN where they are missing."""

    instant: np.ndarray
    clock: np.ndarray  # as the local calendar and clock show them

    def days_into(self, unit: str) -> np.ndarray:
        days = np.floor(self.clock / DAY).astype("datetime64[D]")
        return (days - days.astype(f"datetime64[{unit}]")) / np.timedelta64(1, "D")


PARTS: dict[str, Callable[[Times], np.ndarray]] = {
    "time": lambda times: times.instant,
    "day of the year": lambda times: times.days_into("Y") + 1,
    "day of the month": lambda times: times.days_into("M") + 1,
    "day of the week": lambda times: (times.clock // DAY + EPOCH_WEEKDAY) % 7,
    "time of day": lambda times: times.clock % DAY / HOUR,
    "hour": lambda times: times.clock % DAY // HOUR,
}
DEFAULT_PARTS = ("time", "day of the year", "day of the month", "day of the week", "time of day")


@dataclass(frozen=True)
class DatePart:
    """Read one number from each date of a column."""

    kind: ClassVar[str] = "date"
    source: int
    part: str
    zone: str | None = None  # of the training column. Without one, each date has its own clock.
    has_offsets: bool = False  # whether any of those clocks was not UTC's


def date_parts(column: Column, source: int) -> list[DatePart]:
    zone, has_offsets = zone_of(column), False
    is_naive = isinstance(column.values.dtype, np.dtype) and column.values.dtype.kind == "M"
    if zone is None and not is_naive:
        has_offsets = not np.array_equal(*read_times(column, None), equal_nan=True)
    return [DatePart(source, part, zone, has_offsets) for part in DEFAULT_PARTS]


def zone_of(column: Column) -> str | None:
    """The name of a column's time zone, if it has one that has a name."""
    zone = pd.DatetimeIndex(column.values).tz if column.values.dtype.kind == "M" else None
    # zoneinfo calls the name a key, and pytz a zone.
    return "UTC" if zone is UTC else getattr(zone, "key", getattr(zone, "zone", None))


def read_times(column: Column, zone: str | None) -> Times:
    if column.values.dtype.kind != "M":
        positions, cells = column.distinct()
        dates = [_date(cell, column.name) for cell in cells]
        return Times(*np.array([_times(each, zone) for each in dates])[positions].T)
    index = pd.DatetimeIndex(column.values)
    if zone and index.tz is None:
        first_of_two = np.ones(len(index), bool)  # where the clock is set back
        index = index.tz_localize(zone, ambiguous=first_of_two, nonexistent=pd.Timedelta(hours=1))
    elif zone:
        index = index.tz_convert(zone)
    utc = index if index.tz is None else index.tz_convert(None)
    return Times(_seconds(utc), _seconds(index.tz_localize(None)))


def _seconds(index: pd.DatetimeIndex) -> np.ndarray:
    return (index.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _times(moment: datetime | None, zone: str | None) -> tuple[float, float]:
    if moment is None:
        return np.nan, np.nan
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)
    instant = moment.timestamp()
    if zone:
        moment = datetime.fromtimestamp(instant, ZoneInfo(zone))
    return instant, (moment.replace(tzinfo=None) - _EPOCH).total_seconds()


def _date(cell: Any, name: Any) -> datetime | None:
    if isinstance(cell, pd.Period):
        cell = cell.to_timestamp()
    if isinstance(cell, pd.Timestamp):
        return cell.to_pydatetime(warn=False)
    if isinstance(cell, date):
        return cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)
    # Zero is a common stand-in for no date, and other libraries probe a model with zeros.
    if is_marker(text := as_text(cell)) or text in ("0", "0.0"):
        return None
    iso = _ZONE_SUFFIX.sub(lambda found: "Z" if found[0].strip() else "", text.replace("/", "-"))
    try:
        return datetime.fromisoformat(iso)
    except ValueError:
        # pandas is far slower, but also reads '2020-01' and '2020-1-5'.
        parsed = pd.to_datetime(iso, format="ISO8601", errors="coerce")
    return refuse_date(name, text) if pd.isna(parsed) else _date(parsed, name)


def refuse_date(name: Any, text: str) -> NoReturn:
    raise ValueError(
        f"Column {name!r} holds dates or times, but {text!r} is not an ISO date (year-month-day). "
        "Convert the column with pandas.to_datetime(format=...) or to_timedelta, or name it in "
        "categorical_features."
    )
