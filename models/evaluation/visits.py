"""Cuts a log into visits. Events that share a user and a time form one, and an event with no time is one by itself."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from itertools import chain

from freshrecall.models.kinds import NOT_POSITIVE, meaning_of
from freshrecall.models.records import NO_TIME, Change, Events, Request

Batches = Iterable[Iterable[Events | Change | Request]]


def runs(batches: Batches) -> Iterator[Events | Change]:
    """The log's changes, and between them its events, in runs that cut no visit in two. Requests are passed over."""
    held = Events([], [], [], [], [])  # the newest time's events: their visits may go on
    for record in chain.from_iterable(batches):
        if isinstance(record, Events):
            held = Events.joined([held, record])
            if whole := _whole_visits(held.ts, len(record)):
                yield held[:whole]
                held = held[whole:]
        elif not isinstance(record, Request):
            if held:
                yield held
                held = held[:0]
            yield record
    if held:
        yield held


def _whole_visits(times: list[int], added: int) -> int:
    """How many events come before those of the newest time. All but the last `added` have one time."""
    for end in range(len(times), max(len(times) - added - 1, 0), -1):
        if times[end - 1] != times[-1] or times[-1] == NO_TIME:
            return end
    return 0


def visits_of(events: Events) -> Iterator[tuple[int, list[int]]]:
    """Each visit's rows, after the row at which its time's events end."""
    visits: dict[str, list[int]] = {}
    following = [*events.ts[1:], None]
    for row, (user, ts, next_ts) in enumerate(zip(events.users, events.ts, following, strict=False)):
        visits.setdefault(user, []).append(row)
        if ts != next_ts or ts == NO_TIME:
            for visit in visits.values():
                yield row + 1, visit
            visits = {}


def positives(events: Events, weighed: Container[str]) -> Events:
    """`weighed` are the kinds that the settings give a weight."""
    other = {kind for kind in set(events.kinds) if meaning_of(kind, weighed) in NOT_POSITIVE}
    if not other and min(events.values, default=0) >= 0:
        return events
    return events.where(
        [n >= 0 and kind not in other for kind, n in zip(events.kinds, events.each_value(), strict=True)]
    )
