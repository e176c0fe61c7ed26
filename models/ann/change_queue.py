"""The items whose vectors wait to be published, oldest change first. Each waits once, however often it changes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array, record, zeros


class ChangeQueue(NamedTuple):
    waiting: Array  # by item
    ring: Array
    ends: Array  # how many items have left the ring, and have entered it


def new_change_queue(items: int) -> ChangeQueue:
    return ChangeQueue(zeros(items, np.bool_), zeros(items, np.int32), zeros(1, record(head="i8", tail="i8")))


@inlined
def enqueue(queue: ChangeQueue, item: int) -> None:
    if not queue.waiting[item]:
        ends = queue.ends[0]
        queue.waiting[item], queue.ring[ends.tail % len(queue.ring)] = True, item
        ends.tail += 1


@pinned
@kernel
def _enqueue_all(queue: ChangeQueue, items: Array) -> None:
    for item in items:
        enqueue(queue, item)


def enqueue_all(queue: ChangeQueue, items: Array) -> None:
    _enqueue_all(queue, items.astype(np.int32))


def dequeue(queue: ChangeQueue, limit: int) -> Array:
    head, tail = queue.ends[0].item()
    items: Array = queue.ring[np.arange(head, min(head + limit, tail)) % len(queue.ring)]
    queue.waiting[items] = False
    queue.ends["head"] += len(items)
    return items
