"""A refused record, whole and as a worker reports it."""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct

LOST = "lost"  # the cause on a notice that records left retention unread
SHOWN_BYTES = 300


class DeadLetter(Struct):
    time: float
    cause: str
    detail: str
    topic: str
    partition: int
    offset: int
    value: str  # the start of the original, with bytes that are not UTF-8 escaped


class Refused(NamedTuple):
    cause: str
    detail: str
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    arrived: int  # the original's Kafka timestamp, in ms

    def summary(self, when: float) -> DeadLetter:
        start = (self.value or b"")[:SHOWN_BYTES].decode(errors="backslashreplace")
        return DeadLetter(when, self.cause, self.detail, self.topic, self.partition, self.offset, start)
