"""Knows a log again by its content, and gives its events ids that are the same each time that it is read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64, xxh3_64_hexdigest

from freshrecall.models.records import NO_TIME, Events
from freshrecall.streams.wire.checked import Record

MAX_TIES = 1_000_000  # distinct events with one time that are remembered, to tell a repeated row from its twin
_ENCODER = msgspec.json.Encoder()


class Identity:
    """Follows the records of a log in order. Nothing here depends on how they were cut into runs.

    An event in time order gets its id from its own fields, and from how many just like it came before. That id stays
    when other rows are added or removed. Any other event gets its id from all that precedes it, since without a time
    the same click in another file is another click.
    """

    def __init__(self, read_at: int, salt: str = "", prefix: str | None = None) -> None:
        """The reader gave `read_at` or later to times that were ahead. With a `prefix`, ids are numbers after it."""
        self.count = 0  # records so far, where each event is one
        self.portable = True  # whether every event so far would have the same id in an edited log
        self.salt = salt  # begins each id that is made from content
        self._read_at, self._prefix = read_at, prefix
        self._hash, self._events, self._newest = xxh3_64(), 0, 0
        self._ties: dict[bytes, int] = {}

    @property
    def digest(self) -> str:
        """Of the records so far."""
        return self._hash.hexdigest()

    def add(self, record: Record) -> Record:
        """Gives the record with an id on every event."""
        if not isinstance(record, Events):
            self._hash.update(_ENCODER.encode(record))
            self.count += 1
            return record
        times = [ts if ts < self._read_at else NO_TIME for ts in record.ts]
        columns = (
            record.users,
            record.items,
            record.kinds,
            times,
            record.ids,
            record.each_context(),
            record.each_value(),
        )
        lines = _ENCODER.encode_lines(list(zip(*columns, strict=True))).splitlines()
        ids = list(self._ids(zip(lines, times, record.ids, strict=True)))
        self.count, self._events = self.count + len(ids), self._events + len(ids)
        return replace(record, ids=ids)

    def _ids(self, events: Iterable[tuple[bytes, int, str]]) -> Iterator[str]:
        update, ties, salt = self._hash.update, self._ties, self.salt
        for number, (line, ts, given) in enumerate(events, self._events):
            update(line)
            if ts > self._newest:
                self._newest = ts
                ties.clear()
            if given:
                yield given
            elif self._prefix is None and ts == self._newest and len(ties) < MAX_TIES:
                ties[line] = twins = ties.get(line, 0) + 1
                yield salt + xxh3_64_hexdigest(line, twins)
            else:
                self.portable = False
                yield salt + self.digest if self._prefix is None else f"{self._prefix}-{number}"
