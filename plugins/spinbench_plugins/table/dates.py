"""Dates as days since 1970. pandas parses them; this lists the forms to try."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"(19|20)\d\d-(0[1-9]|1[0-2])",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    r"\d\d[-.]\d\d[-.]\d\d",
    rf"\d\d?[- ]{_MONTH}[- ](\d\d|\d{{4}})",
    rf"{_MONTH} \d\d?, \d{{4}}",
)
PATTERN = rf"({'|'.join(_DAYS)})([ t]\d\d?:\d\d.*)?"
"""What looks like a date, with or without a time of day."""

_UNAMBIGUOUS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y")
_DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%d/%m/%y", "%d-%m-%y", "%d.%m.%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_SAMPLE = 20


def readings(texts: Any, day_first: bool | None) -> dict[str, NDArray[Any]]:
    """A Series of text under the formats that read most of it, with infinity for the rest."""
    days = [*_UNAMBIGUOUS]
    if day_first is not False:
        days += _DAY_FIRST
    if day_first is not True:
        days += _MONTH_FIRST
    formats = [day + time for day in days for time in _TIMES]
    likely = [each for each in formats if np.isfinite(_read(texts[:_SAMPLE], each)).any()]
    found = {each: _read(texts, each) for each in ("ISO8601", *likely)}
    fewest = min(np.isinf(values).sum() for values in found.values())
    return {each: values for each, values in found.items() if np.isinf(values).sum() == fewest}


def is_day_first(date_format: str | None) -> bool | None:
    """None for a format that says nothing about the order."""
    day = (date_format or "").partition(" ")[0]
    return day in _DAY_FIRST if day in _DAY_FIRST + _MONTH_FIRST else None


def days_since_1970(moments: Any) -> NDArray[Any]:
    """Of a Series of dates or times. One without a time zone counts as UTC."""
    import pandas as pd

    elapsed = pd.to_datetime(moments, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
    return np.asarray(elapsed / pd.Timedelta(days=1), dtype=np.float64)


def _read(texts: Any, date_format: str) -> NDArray[Any]:
    import pandas as pd

    moments = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    days = days_since_1970(moments)
    return np.where(np.isnan(days), np.inf, days)
