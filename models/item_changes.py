"""Applies item records to the catalogue, and tells the channels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from freshrecall.models.channels.base import Channel
from freshrecall.models.channels.vector import VectorChannel
from freshrecall.models.records import ItemRecord
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.features import ChangedItems
from freshrecall.models.store.shared import TICK, Store
from freshrecall.state.jit.threads import threads

_WORTH_THREADS = 64  # items. Fewer are done before another thread has woken


def _takes_single_items(channel: Channel) -> bool:
    """Whether it has an `item_changed` that no `items_changed` has taken the place of."""
    classes = map(vars, type(channel).__mro__)
    return "items_changed" not in next(own for own in classes if "item_changed" in own or "items_changed" in own)


def _runs(records: Sequence[ItemRecord], longest: int) -> Iterator[tuple[int, int]]:
    """Cuts them so that no item comes twice in a run."""
    start, seen = 0, set[str]()
    for n, record in enumerate(records):
        if record.item in seen or n - start == longest:
            yield start, n
            start, seen = n, set()
        seen.add(record.item)
    yield start, len(records)


class ItemChanges:
    def __init__(self, store: Store, catalogue: Catalogue, channels: Sequence[Channel]) -> None:
        self._store, self._catalogue = store, catalogue
        self._run_hooks = [c.items_changed for c in channels if type(c).items_changed is not Channel.items_changed]
        self._item_hooks = [channel.item_changed for channel in channels if _takes_single_items(channel)]
        # `item_changed` may read anything in the store, so it must find no later record there.
        self._longest_run = 1 if self._item_hooks else TICK
        self._feeds = [channel.changes for channel in channels if isinstance(channel, VectorChannel)]

    def apply(self, records: Sequence[ItemRecord]) -> None:
        """Takes records within one tick. The caller advances the clock."""
        for start, end in _runs(records, self._longest_run):
            items, changed = self._catalogue.apply_items(records[start:end], self._store.seq + start)
            if changed:
                self._tell_channels(changed)
            edited = items.astype(np.intp)  # NumPy indexes by these several times sooner
            for feed in self._feeds:
                feed.note_edited(edited)

    def _tell_channels(self, changed: ChangedItems) -> None:
        """Each channel writes only its own arrays, so their order and their threads change nothing."""
        for hook in self._item_hooks:
            hook(changed.items.item(), changed.features[0])
        threads.run([partial(hook, changed) for hook in self._run_hooks], alone=len(changed.items) < _WORTH_THREADS)
