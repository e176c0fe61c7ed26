"""A refused record, whole and as a worker reports it."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from msgspec import Struct

LOST = "lost"  # the cause on a notice that records left retention unread
SKIPPED = "skipped"  # the cause on the records of a journal entry that an operator skipped
SHOWN_BYTES = 300
RECENT_LETTERS = 100  # kept in a worker's memory


class DeadLetter(Struct):
    time: float
    cause: str
    detail: str
    topic: str
    partition: int
    offset: int
    value: str  # the start of the original, with bytes that are not UTF-8 escaped


class Refused(NamedTuple):
    """A record as it arrived, with where it came from and why it was refused."""

    cause: str
    detail: str
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    arrived: int  # the original's Kafka timestamp, in ms
    first_topic: str | None = None  # the other's topic that it came from, if it was sent again on one of ours

    def summary(self, when: float) -> DeadLetter:
        start = (self.value or b"")[:SHOWN_BYTES].decode(errors="backslashreplace")
        return DeadLetter(when, self.cause, self.detail, self.topic, self.partition, self.offset, start)


class NewDeadLetters(Struct, tag=True):
    """Tells the worker of some new dead letters."""

    counts: dict[str, int]  # by cause
    latest: list[DeadLetter]

    @staticmethod
    def of(letters: list[DeadLetter]) -> NewDeadLetters:
        return NewDeadLetters(dict(Counter(letter.cause for letter in letters)), letters[-RECENT_LETTERS:])
