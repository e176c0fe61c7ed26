"""Merges input partitions by time, so that a backlog is learned in the order in which it happened."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message
from numpy.typing import NDArray

from freshrecall.streams.journal.entries import Span

BLOCK_RECORDS = 8192
BLOCK_BYTES = 900_000  # of input; a batch exceeds it by at most one record
MAX_WAIT_SECONDS = 1.0  # of fetching, for which a silent partition holds back the others


@dataclass(eq=False)
class PartitionBuffer:
    """One input partition's fetched messages, which wait here for their turn in the journal."""

    topic: str
    partition: int
    source: str
    is_catalog: bool = False
    start: int = -1  # it has been read without a gap from this offset
    next: int = -1  # the offset to fetch
    after: int = 0  # the offset at which its next span begins
    announced: bool = True  # a span has told the journal of the present `start`
    journaled: int = 0  # records below this are in the journal already, and were refused already if bad
    behind: bool = False  # the broker has more
    waited: float = 0.0  # seconds of fetching since the last record
    paused: bool = False
    newest: int = 0  # the Kafka timestamp of the last record fetched
    size: int = 0  # bytes held
    held: list[Message] = field(default_factory=list)
    times: list[int] = field(default_factory=list)  # the Kafka timestamps of `held`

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
        """Its next span, which begins where the last one ended."""
        span = Span(self.source, self.after, end)
        self.after, self.announced = end, True
        return span


class MergedBatch(NamedTuple):
    """The messages of one block. The arrays are parallel to `messages`."""

    buffers: list[PartitionBuffer]
    spans: list[Span]  # parallel to `buffers`
    messages: list[Message]
    buffer_numbers: NDArray[np.int64]
    offsets: NDArray[np.int64]
    times: NDArray[np.int64]


def split(batch: MergedBatch, parts: int) -> list[MergedBatch]:
    """Cuts a batch into about this many, which together have its messages and cover its spans."""
    size = -(-len(batch.messages) // parts)
    afters = [span.after for span in batch.spans]

    def span(number: int, end: int) -> Span:
        after, afters[number] = afters[number], end
        return Span(batch.buffers[number].source, after, end)

    columns = batch.messages, batch.buffer_numbers, batch.offsets, batch.times
    starts = range(0, len(batch.messages), size)
    return [_batch(batch.buffers, span, *columns, slice(start, start + size)) for start in starts]


def empty_batch(buffers: Iterable[PartitionBuffer] = ()) -> MergedBatch:
    """Carries the buffers past offsets that hold no record, such as transaction markers."""
    buffers = list(buffers)
    nothing = np.empty(0, np.int64)
    return MergedBatch(buffers, [buffer.span(buffer.next) for buffer in buffers], [], nothing, nothing, nothing)


def release(buffers: Sequence[PartitionBuffer]) -> Iterator[MergedBatch]:
    """Takes the messages whose turn has come. Of equal times, those of earlier buffers go first.

    A partition with more on the broker may yet give records as old as its newest, so later ones wait for it.
    """
    awaited = [buffer for buffer in buffers if buffer.behind and buffer.waited < MAX_WAIT_SECONDS]
    frontier = min((buffer.newest for buffer in awaited), default=None)
    counts = [
        len(buffer.held) if frontier is None or buffer.newest <= frontier else bisect_right(buffer.times, frontier)
        for buffer in buffers
    ]
    if any(counts):
        yield from _cut(buffers, *_merge(buffers, counts))
    emptied = [buffer for buffer in buffers if not buffer.held]
    if passed := [buffer for buffer in emptied if buffer.next > buffer.after or not buffer.announced]:
        yield empty_batch(passed)


def _merge(
    buffers: Sequence[PartitionBuffer], counts: list[int]
) -> tuple[list[Message], NDArray[np.int64], NDArray[np.int64]]:
    """Takes `counts` messages. Gives them in merged order, with each one's buffer number and time."""
    taken = [buffer.take(count) for buffer, count in zip(buffers, counts, strict=True) if count]
    messages = list(chain.from_iterable(part for part, _ in taken))
    times = np.fromiter(chain.from_iterable(part for _, part in taken), np.int64, len(messages))
    # Times decide only whose turn it is. A partition's records keep their order even if its times go backwards.
    turns = np.repeat(np.arange(len(buffers)), counts)[times.argsort(kind="stable")]
    order = np.empty(len(messages), np.int64)
    order[turns.argsort(kind="stable")] = np.arange(len(messages))
    return list(map(messages.__getitem__, order.tolist())), turns, times[order]


def _cut(
    buffers: Sequence[PartitionBuffer], messages: list[Message], turns: NDArray[np.int64], times: NDArray[np.int64]
) -> Iterator[MergedBatch]:
    """Cuts merged messages into batches that each fit a block."""
    offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
    sizes = np.fromiter(map(len, messages), np.int64, len(messages)).cumsum()
    start = 0
    while start < len(messages):
        full = int(sizes.searchsorted((sizes[start - 1] if start else 0) + BLOCK_BYTES)) + 1
        part = slice(start, min(full, start + BLOCK_RECORDS, len(messages)))
        yield _batch(buffers, lambda number, end: buffers[number].span(end), messages, turns, offsets, times, part)
        start = part.stop


def _batch(
    buffers: Sequence[PartitionBuffer],
    span: Callable[[int, int], Span],
    messages: list[Message],
    turns: NDArray[np.int64],
    offsets: NDArray[np.int64],
    times: NDArray[np.int64],
    part: slice,
) -> MergedBatch:
    """The batch of one part of the messages. `span` gives a buffer's next span, from its number and the end."""
    ends = np.zeros(len(buffers), np.int64)
    np.maximum.at(ends, turns[part], offsets[part] + 1)
    present = ends.nonzero()[0]
    used = [buffers[number] for number in present.tolist()]
    spans = list(map(span, present.tolist(), ends[present].tolist()))
    return MergedBatch(used, spans, messages[part], present.searchsorted(turns[part]), offsets[part], times[part])
