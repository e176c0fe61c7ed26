"""Ratings in a log. One in the lowest two fifths of its scale makes its event a dislike."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from freshrecall.models.kinds import DISLIKE, NOT_POSITIVE, meaning_of
from freshrecall.models.records import Events
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.wire.checked import Decoded
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import Faults, each, finite_number, shown

DISLIKED_SHARE = 0.4  # of a scale, from its low end
USUAL_TOPS = (1, 5, 10, 100)
STARS = 5
WITHIN_SCALE = 0.9  # the share of ratings that a scale must hold, so that a few mistyped ones do not decide
UNRATED = (0, -1)  # what published logs write for "had it, and gave no rating"
UNCHANGED_KINDS = ("view", *NOT_POSITIVE)  # beside a view, a rating is the item's average and not the user's opinion
SCALE = re.compile(r"(?:(-?\d+(?:\.\d+)?)\s*(?:\.\.|-|,|:|to)\s*)?(\d+(?:\.\d+)?)")
REMEDY = 'give --rating-scale LOW..HIGH, or --rating-column "" to count every rating as a click'


class Scale(NamedTuple):
    low: float
    high: float

    @property
    def disliked_up_to(self) -> float:
        return round(self.low + DISLIKED_SHARE * (self.high - self.low), 9)


class Ratings:
    def __init__(self, name: str, scale: str | None, whole_column: Iterable[list[Any]]) -> None:
        """`whole_column` is read only if there is no `scale`, to find one."""
        self._name, self._assumed = name, scale is None
        self.scale = _parsed_scale(str(scale)) if scale is not None else _likely_scale(name, whole_column)
        self._disliked = self._unrated = 0

    def check(self, column: list[Any], faults: Faults) -> list[bool]:
        """Whether each is a dislike."""
        return each(column, self._is_low, False, faults)

    def mark_dislikes(self, decoded: Decoded, low: list[bool]) -> None:
        for start, record in zip(decoded.starts, decoded.records, strict=True):
            if isinstance(record, Events):
                for n, kind in enumerate(record.kinds):
                    if low[start + n] and meaning_of(kind, ()) not in UNCHANGED_KINDS:
                        record.kinds[n] = DISLIKE
                        self._disliked += 1

    def note(self) -> str:
        """Once all is read."""
        unrated = f"; {self._unrated:,} below {self.scale.low:g} mean no rating" if self._unrated else ""
        return (
            f"`{self._name}` {'seems to run' if self._assumed else 'runs'} from {self.scale.low:g} to "
            f"{self.scale.high:g}, so up to {self.scale.disliked_up_to:g} is a dislike, "
            f"which makes {self._disliked:,}{unrated}. To change that, {REMEDY}"
        )

    def _is_low(self, cell: object) -> bool:
        if cell is None or cell == "":
            return False
        if (rating := finite_number(cell)) is not None:
            if self.scale.low <= rating <= self.scale.high:
                return rating <= self.scale.disliked_up_to
            if rating in UNRATED:
                self._unrated += 1
                return False
        scale = f"from {self.scale.low:g} to {self.scale.high:g}"
        raise BadRecord("wrong_type", f"`{self._name}` is {shown(cell)}, not a rating {scale}; {REMEDY}")


def _parsed_scale(text: str) -> Scale:
    """A lone number is the top of a scale from 1, or from 0 if that is 1."""
    if match := SCALE.fullmatch(text.strip()):
        high = float(match[2])
        if (low := float(match[1] or high > 1)) < high:
            return Scale(low, high)
    raise FreshrecallError(f"--rating-scale takes the lowest and the highest rating, as in 1..5, not {shown(text)}")


def _likely_scale(name: str, whole_column: Iterable[list[Any]]) -> Scale:
    counts: Counter[float] = Counter()
    for column in whole_column:
        counts.update(round(rating, 2) for rating in map(finite_number, column) if rating is not None)

    def between(low: float, high: float) -> int:
        """Above `low`, up to and with `high`."""
        return sum(count for rating, count in counts.items() if low < rating <= high)

    positive = sum(count for rating, count in counts.items() if rating > 0)
    top = next((top for top in USUAL_TOPS if between(0, top) >= WITHIN_SCALE * positive), None)
    if top is not None:
        negative = sum(count for rating, count in counts.items() if rating < 0 and (top == 1 or rating not in UNRATED))
        halves = top == STARS and any(rating % 1 for rating in counts)
        scale = Scale(0.5 if halves else 1, top)
        if negative > (1 - WITHIN_SCALE) * positive or (negative and top == 1):
            scale = Scale(-top, top)
        # Zeros are ratings, unless they outnumber all the other low ones.
        elif top == 1 or (
            any(0 <= rating < scale.low for rating in counts) and not 0 < between(0, scale.disliked_up_to) < counts[0]
        ):
            scale = Scale(0, top)
        if not positive or between(scale.disliked_up_to, top):
            return scale
    raise FreshrecallError(
        f"cannot tell the scale of `{name}`, which runs from {min(counts):g} to {max(counts):g}; {REMEDY}"
    )
