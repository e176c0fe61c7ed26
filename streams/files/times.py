"""Times as spreadsheets and exports spell them. A column's spelling is settled once, from its own values."""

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

Respell = Callable[[list[Any]], list[Any]]
MILLIS_IN = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
TIME_FORMATS = ("day-first", "month-first", "excel", *MILLIS_IN)
MONTHS = {name: n for n, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
SPELLED = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<second>\d{1,2}|[a-z]{3,9})[-/., ]{1,2}(?P<third>\d{1,4})"
    r"(?:[ t:,]{1,2}(?P<hour>\d{1,2}):(?P<rest>\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
EXCEL_EPOCH = datetime(1899, 12, 30)
EXCEL_DAYS = (32_874, 54_789)  # the years 1990 to 2049
ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+1\d")  # how Excel saves a long number


def time_reader(sample: list[Any], whole: Callable[[], Iterable[list[Any]]], time_format: str | None) -> Respell:
    """A function that turns a column into what `streams.wire` accepts, and leaves bad values for it to refuse.

    `whole` gives all of the column. It is read only if `sample` leaves the order of day and month open.
    """
    if time_format:
        return _each(_converter(time_format))
    given = [value for value in sample if value not in (None, "")]
    texts = [str(value) for value in given]
    if not given or isinstance(given[0], datetime):
        return _plain
    for digits, pattern in ((8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")):
        if _mostly(len(text) == digits and text.isdigit() and COMPACT_DATE.match(text) for text in texts):
            return _each(_converter(pattern))
    if _mostly(ROUNDED.fullmatch(text) for text in texts):
        raise FreshrecallError(f"a spreadsheet has rounded its times, as in {texts[0]}; export them in full")
    numbers = (text.replace(",", ".") for text in texts)
    if _mostly(NUMBER.fullmatch(text) and EXCEL_DAYS[0] <= float(text) < EXCEL_DAYS[1] for text in numbers):
        raise FreshrecallError(
            f"its times, such as {texts[0]}, may be a spreadsheet's days or seconds; give --time-format excel or s"
        )
    spelled = [match for match in map(SPELLED.fullmatch, texts[:200]) if match and not _is_iso(match[0])]
    if not spelled:
        return _plain
    if not any(map(_needs_order, spelled)):
        return _each(_converter("day-first"))
    if order := next(filter(None, map(_order, chain([sample], whole()))), None):
        return _each(_converter(order))
    if 2 * len(spelled) < len(texts[:200]):
        return _plain  # the odd ones out are refused, each on its own line
    raise FreshrecallError(
        f"its dates, such as {spelled[0][0]}, may have the day or the month first; "
        "give --time-format day-first or month-first"
    )


def _order(column: list[Any]) -> str | None:
    """The order of day and month, if some date in the column shows it."""
    for date in dict.fromkeys(str(value).partition(" ")[0] for value in column):
        if (match := SPELLED.fullmatch(date.rstrip(","))) and _needs_order(match):
            first, second = int(match["first"]), int(match["second"])
            if first <= 12 < second:
                return "month-first"
            if second <= 12 and (first > 12 or match["mark"] == "."):
                return "day-first"
    return None


def date_reader(sample: list[str]) -> Callable[[str], str] | None:
    """If the cells are dates, and their spelling is plain, a function that gives one in ISO 8601."""
    if not sample or not _mostly(SPELLED.fullmatch(cell) and re.search(r"(19|20)\d\d", cell) for cell in sample):
        return None
    try:
        respell = time_reader(sample, tuple, None)
    except FreshrecallError:
        return None

    def read(cell: str) -> str:
        (moment,) = respell([cell])
        return moment.isoformat().removesuffix("T00:00:00") if isinstance(moment, datetime) else cell

    return read


def _mostly(verdicts: Iterable[object]) -> bool:
    """True if at least nine in ten hold, so that a few bad rows do not decide."""
    passed = failed = 0
    for verdict in verdicts:
        passed, failed = passed + bool(verdict), failed + (not verdict)
        if failed > 10 + passed:
            break
    return passed >= 9 * failed


def _is_iso(text: str) -> bool:
    try:
        epoch_ms(text)
    except BadRecord:
        return False
    return True


def _needs_order(match: re.Match[str]) -> bool:
    return match["first"].isdigit() and len(match["first"]) <= 2 and match["second"].isdigit()


def _plain(column: list[Any]) -> list[Any]:
    """Numbers in text become numbers, which spares each a look at what else it might be."""
    with suppress(TypeError, ValueError):
        if "".join(column[:1]).isdigit() and "".join(column).isdigit():
            return list(map(int, column))
    return column


def _each(convert: Callable[[str], Any]) -> Respell:
    def one(value: Any) -> Any:
        if value is None or value == "" or isinstance(value, datetime):
            return value
        try:
            return convert(str(value))
        except (ValueError, KeyError, OverflowError):
            # A short number that misfits its column's spelling must not pass for a time in 1970.
            return f"{value}?" if NUMBER.fullmatch(str(value)) and float(value) < 1e9 else value

    return lambda column: list(map(one, column))


def _converter(time_format: str) -> Callable[[str], Any]:
    if time_format in MILLIS_IN:
        return lambda text: _exact(float(text) * MILLIS_IN[time_format])
    if time_format == "excel":
        return lambda text: EXCEL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if time_format in TIME_FORMATS:
        return lambda text: _spelled(text, day_first=time_format == "day-first")
    if "%" not in time_format:
        raise FreshrecallError(f"--time-format takes {', '.join(TIME_FORMATS)}, or a pattern such as %d.%m.%Y")
    return lambda text: datetime.strptime(text, time_format)


def _exact(millis: float) -> int | datetime:
    return round(millis) if millis >= SECONDS_BELOW else datetime.fromtimestamp(millis / 1000, UTC)


def _spelled(text: str, day_first: bool) -> datetime:
    match = SPELLED.fullmatch(text)
    if not match:
        raise ValueError(text)
    first, _, second, third, hour, rest, half, zone = match.groups()
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third
    elif (day_first and first.isdigit()) or second.isalpha():
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    if len(year) == 2:
        year = ("19" if year >= "70" else "20") + year
    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    date = f"{year}-{MONTHS[month[:3].lower()] if month.isalpha() else int(month):02}-{int(day):02}"
    return datetime.fromisoformat(f"{date}T{hours:02}:{rest or '00'}{zone if zone and zone[0] in '+-' else ''}")


def joined_times(dates: Sequence[Any], times: Sequence[Any]) -> list[Any]:
    """For a table that keeps the date and the time of day apart."""
    return [f"{date} {time}".strip() if date else time for date, time in zip(dates, times, strict=True)]


def is_time_of_day(sample: Sequence[Any]) -> bool:
    with suppress(StopIteration):
        return bool(re.match(r"\d\d?:\d\d", str(next(filter(None, sample)))))
    return False
