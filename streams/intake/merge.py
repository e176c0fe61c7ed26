"""Merges input partitions by time, so that a backlog is learned in the order in which it happened."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message
from numpy.typing import NDArray

from freshrecall.streams.journal.entries import Span

BLOCK_RECORDS = 8192
BLOCK_BYTES = 900_000  # of input; a block exceeds it by at most one record
PATIENCE = 1.0  # seconds of fetching for which a silent partition holds back the others


@dataclass(eq=False)
class Lane:
    """One input partition, on its way to the journal."""

    topic: str
    partition: int
    source: str
    is_catalog: bool = False
    start: int = -1  # the offset since which it has been read without a break
    next: int = -1  # the offset to fetch
    after: int = 0  # where the journal will have reached before its next span
    announced: bool = True  # the journal has a span for the present start
    known: int = 0  # records below this are in the journal already, and were refused already if bad
    behind: bool = False  # the broker has more
    waited: float = 0.0  # seconds of fetching since the last record
    paused: bool = False
    newest: int = 0  # the Kafka timestamp of the last record fetched
    size: int = 0  # bytes held
    held: list[Message] = field(default_factory=list)
    times: list[int] = field(default_factory=list)

    def restart(self, offset: int, after: int) -> None:
        self.start, self.next, self.after, self.announced = offset, offset, after, False
        self.held, self.times, self.size = [], [], 0

    def add(self, messages: list[Message]) -> None:
        """Takes consecutive messages. A rebalance can deliver some of them twice."""
        offsets: list[int] = list(map(Message.offset, messages))  # type: ignore[arg-type]
        if offsets[0] < self.next or offsets != sorted(set(offsets)):
            fresh = {offset: message for offset, message in zip(offsets, messages, strict=True) if offset >= self.next}
            offsets = sorted(fresh)
            messages = [fresh[offset] for offset in offsets]
        if messages:
            self.held += messages
            self.times += map(itemgetter(1), map(Message.timestamp, messages))
            self.size += sum(map(len, messages))
            self.next, self.newest, self.waited = offsets[-1] + 1, self.times[-1], 0.0

    def take(self, count: int) -> tuple[list[Message], list[int]]:
        messages, times = self.held[:count], self.times[:count]
        del self.held[:count], self.times[:count]
        self.size = self.size - sum(map(len, messages)) if self.held else 0
        return messages, times

    def span(self, end: int) -> Span:
        span = Span(self.source, self.after, end)
        self.after, self.announced = end, True
        return span


class Batch(NamedTuple):
    """The messages of one block. The arrays are parallel to `messages`."""

    lanes: list[Lane]
    spans: list[Span]  # parallel to `lanes`
    messages: list[Message]
    lane_numbers: NDArray[np.int64]
    offsets: NDArray[np.int64]
    times: NDArray[np.int64]


def empty_batch(lanes: Iterable[Lane] = ()) -> Batch:
    """Carries the lanes past offsets that hold no record, such as transaction markers."""
    lanes = list(lanes)
    nothing = np.empty(0, np.int64)
    return Batch(lanes, [lane.span(lane.next) for lane in lanes], [], nothing, nothing, nothing)


def release(lanes: Sequence[Lane]) -> Iterator[Batch]:
    """The held messages that no partition still being fetched can precede. Of equal times, earlier lanes go first."""
    frontier = min((lane.newest for lane in lanes if lane.behind and lane.waited < PATIENCE), default=None)
    counts = [
        len(lane.held) if frontier is None or lane.newest <= frontier else bisect_right(lane.times, frontier)
        for lane in lanes
    ]
    if any(counts):
        yield from _cut(lanes, *_merge(lanes, counts))
    if passed := [lane for lane in lanes if not lane.held and (lane.next > lane.after or not lane.announced)]:
        yield empty_batch(passed)


def _merge(lanes: Sequence[Lane], counts: list[int]) -> tuple[list[Message], NDArray[np.int64], NDArray[np.int64]]:
    taken = [lane.take(count) for lane, count in zip(lanes, counts, strict=True) if count]
    messages = list(chain.from_iterable(part for part, _ in taken))
    times = np.fromiter(chain.from_iterable(part for _, part in taken), np.int64, len(messages))
    # Times decide only whose turn it is. A partition's records keep their order even if its times go backwards.
    turns = np.repeat(np.arange(len(lanes)), counts)[times.argsort(kind="stable")]
    order = np.empty(len(messages), np.int64)
    order[turns.argsort(kind="stable")] = np.arange(len(messages))
    return list(map(messages.__getitem__, order.tolist())), turns, times[order]


def _cut(
    lanes: Sequence[Lane], messages: list[Message], turns: NDArray[np.int64], times: NDArray[np.int64]
) -> Iterator[Batch]:
    offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
    sizes = np.fromiter(map(len, messages), np.int64, len(messages)).cumsum()
    start = 0
    while start < len(messages):
        full = int(sizes.searchsorted((sizes[start - 1] if start else 0) + BLOCK_BYTES)) + 1
        part = slice(start, min(full, start + BLOCK_RECORDS, len(messages)))
        ends = np.zeros(len(lanes), np.int64)
        np.maximum.at(ends, turns[part], offsets[part] + 1)
        present = ends.nonzero()[0]
        used = [lanes[number] for number in present.tolist()]
        spans = [lane.span(end) for lane, end in zip(used, ends[present].tolist(), strict=True)]
        yield Batch(used, spans, messages[part], present.searchsorted(turns[part]), offsets[part], times[part])
        start = part.stop
