"""Which values have an order, for filters: numbers, text that is a number, and ISO 8601 dates."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from freshrecall.models.records import Scalar

_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})([eE][-+]?\d{1,2})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Ordered(NamedTuple):
    value: float  # a time is in epoch milliseconds
    is_time: bool


def ordered(value: Scalar) -> Ordered | None:
    """A date with no time is its midnight, and a time with no offset is in UTC."""
    if not isinstance(value, str):
        return None if isinstance(value, bool) else Ordered(float(value), False)
    if _NUMBER.fullmatch(value):
        return Ordered(float(value), False)
    if _DATE.match(value):
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            return Ordered(round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 3), True)
    return None
