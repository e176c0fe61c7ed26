"""Times as spreadsheets and exports write them. A column's format is settled once, from its own values.

`datetime` does the parsing, once DATE_TIME has put the fields in ISO order. dateutil would be ten times as slow, and
swaps day and month in silence where a date misfits. DuckDB's and Arrow's `strptime` need a pattern for each
variant, and one column may mix `1/2/24` with `1/2/2024 1:05 PM`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import COMPACT_DATE, NUMBER, SECONDS_BELOW, epoch_ms

ColumnParser = Callable[[list[Any]], list[Any]]
MILLIS_IN = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
TIME_FORMATS = ("day-first", "month-first", "excel", *MILLIS_IN)
MONTHS = {name: n for n, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
DATE_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    # Day, month and year, in an order that `_parse_date` settles.
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<second>\d{1,2}|[a-z]{3,9})[-/., ]{1,2}(?P<third>\d{1,4})"
    # Perhaps a time of day, and after it perhaps a zone.
    r"(?:[ t:,]{1,2}(?P<hour>\d{1,2}):(?P<min_sec>\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<am_pm>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
EXCEL_EPOCH = datetime(1899, 12, 30)
DAY_SECONDS = 86_400
EXCEL_DAYS = (32_874, 54_789)  # the years 1990 to 2049
ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+1\d")  # how Excel saves a long number
COMPACT_PATTERNS = {8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}  # by the number of digits
CENTURY_PIVOT = "70"  # a year of two digits is from 1970 to 2069
SAMPLE_DATES = 200  # looked at for a date that is not ISO 8601
PLAUSIBLE_EPOCH_FROM = 1e9  # the year 2001, in seconds
GOOD_PER_BAD = 9  # values that must fit a format for each that does not, so that a few bad rows do not decide
MAX_BAD_LEAD = 10  # a format is given up once so many more values have misfitted than fitted


def time_parser(
    sample: list[Any], whole_column: Callable[[], Iterable[list[Any]]], time_format: str | None
) -> ColumnParser:
    """A function that turns a column into what `streams.wire` accepts, and leaves bad values for it to refuse.

    `whole_column` gives all of the column. It is read only if `sample` leaves the order of day and month open.
    """
    if time_format:
        return _column_parser(time_format)
    given = [value for value in sample if value not in (None, "")]
    texts = [str(value) for value in given]
    if not given or isinstance(given[0], datetime):
        return _digits_as_ints
    for digits, pattern in COMPACT_PATTERNS.items():
        if _mostly(len(text) == digits and text.isdigit() and COMPACT_DATE.match(text) for text in texts):
            return _column_parser(pattern)
    if _mostly(ROUNDED.fullmatch(text) for text in texts):
        raise FreshrecallError(f"a spreadsheet has rounded its times, as in {texts[0]}; export them in full")
    numbers = (text.replace(",", ".") for text in texts)
    if _mostly(NUMBER.fullmatch(text) and EXCEL_DAYS[0] <= float(text) < EXCEL_DAYS[1] for text in numbers):
        raise FreshrecallError(
            f"its times, such as {texts[0]}, may be a spreadsheet's days or seconds; give --time-format excel or s"
        )
    dates = [match for match in map(DATE_TIME.fullmatch, texts[:SAMPLE_DATES]) if match and not _is_iso(match[0])]
    if not dates:
        return _digits_as_ints
    if not any(map(_is_ambiguous, dates)):
        return _column_parser("day-first")  # either order would do
    if order := next(filter(None, map(_day_month_order, chain([sample], whole_column()))), None):
        return _column_parser(order)
    if 2 * len(dates) < len(texts[:SAMPLE_DATES]):
        return _digits_as_ints  # most are ISO 8601 or numbers, and the few others become bad rows
    raise FreshrecallError(
        f"its dates, such as {dates[0][0]}, may have the day or the month first; "
        "give --time-format day-first or month-first"
    )


def _day_month_order(column: list[Any]) -> str | None:
    """The order of day and month, if some date in the column shows it."""
    for date in dict.fromkeys(str(value).partition(" ")[0] for value in column):
        if (match := DATE_TIME.fullmatch(date.rstrip(","))) and _is_ambiguous(match):
            first, second = int(match["first"]), int(match["second"])
            if first <= 12 < second:
                return "month-first"
            if second <= 12 and (first > 12 or match["mark"] == "."):  # those who write dots put the day first
                return "day-first"
    return None


def date_parser(sample: list[str]) -> Callable[[str], str] | None:
    """If the cells are dates, and their format is clear, a function that gives one in ISO 8601."""
    if not sample or not _mostly(DATE_TIME.fullmatch(cell) and re.search(r"(19|20)\d\d", cell) for cell in sample):
        return None
    try:
        parse = time_parser(sample, tuple, None)
    except FreshrecallError:
        return None

    def iso(cell: str) -> str:
        (moment,) = parse([cell])
        return moment.isoformat().removesuffix("T00:00:00") if isinstance(moment, datetime) else cell

    return iso


def _mostly(verdicts: Iterable[object]) -> bool:
    passed = failed = 0
    for verdict in verdicts:
        passed, failed = passed + bool(verdict), failed + (not verdict)
        if failed > MAX_BAD_LEAD + passed:
            break
    return passed >= GOOD_PER_BAD * failed


def _is_iso(text: str) -> bool:
    try:
        epoch_ms(text)
    except BadRecord:
        return False
    return True


def _is_ambiguous(match: re.Match[str]) -> bool:
    """Whether it starts with two short numbers, which some write day first and others month first."""
    return match["first"].isdigit() and len(match["first"]) <= 2 and match["second"].isdigit()


def _digits_as_ints(column: list[Any]) -> list[Any]:
    """A shortcut: `streams.wire` checks a column of integers at once, but text value by value."""
    with suppress(TypeError, ValueError):
        if "".join(column[:1]).isdigit() and "".join(column).isdigit():
            return list(map(int, column))
    return column


def _column_parser(time_format: str) -> ColumnParser:
    convert = _converter(time_format)

    def one(value: Any) -> Any:
        if value is None or value == "" or isinstance(value, datetime):
            return value
        try:
            return convert(str(value))
        except (ValueError, KeyError, OverflowError):
            # A short number that misfits its column's format must not pass for a time in 1970. The ? spoils it.
            return f"{value}?" if NUMBER.fullmatch(str(value)) and float(value) < PLAUSIBLE_EPOCH_FROM else value

    return lambda column: list(map(one, column))


def _converter(time_format: str) -> Callable[[str], Any]:
    if time_format in MILLIS_IN:
        return lambda text: _from_millis(float(text) * MILLIS_IN[time_format])
    if time_format == "excel":
        return lambda text: EXCEL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * DAY_SECONDS))
    if time_format in TIME_FORMATS:
        return lambda text: _parse_date(text, day_first=time_format == "day-first")
    if "%" not in time_format:
        raise FreshrecallError(f"--time-format takes {', '.join(TIME_FORMATS)}, or a pattern such as %d.%m.%Y")
    return lambda text: datetime.strptime(text, time_format)


def _from_millis(millis: float) -> int | datetime:
    """A small number becomes a datetime, since it would be taken for seconds."""
    return round(millis) if millis >= SECONDS_BELOW else datetime.fromtimestamp(millis / 1000, UTC)


def _parse_date(text: str, day_first: bool) -> datetime:
    match = DATE_TIME.fullmatch(text)
    if not match:
        raise ValueError(text)
    first, _, second, third, hour, min_sec, am_pm, zone = match.groups()
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif (day_first and first.isdigit()) or second.isalpha():
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    if len(year) == 2:
        year = ("19" if year >= CENTURY_PIVOT else "20") + year
    hours = int(hour or 0) % 12 + 12 * (am_pm.lower() == "pm") if am_pm else int(hour or 0)
    date = f"{year}-{MONTHS[month[:3].lower()] if month.isalpha() else int(month):02}-{int(day):02}"
    return datetime.fromisoformat(f"{date}T{hours:02}:{min_sec or '00'}{zone if zone and zone[0] in '+-' else ''}")


def joined_times(dates: Sequence[Any], times: Sequence[Any]) -> list[Any]:
    """For a table that keeps the date and the time of day apart."""
    return [f"{date} {time}".strip() if date else time for date, time in zip(dates, times, strict=True)]


def is_time_of_day(sample: Sequence[Any]) -> bool:
    with suppress(StopIteration):
        return bool(re.match(r"\d\d?:\d\d", str(next(filter(None, sample)))))
    return False
