"""Applies item records to the catalogue, and tells the channels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from freshrecall.models.channels.base import Channel
from freshrecall.models.channels.vector import VectorChannel
from freshrecall.models.records import ItemRecord
from freshrecall.models.store.catalogue import Catalogue
from freshrecall.models.store.shared import Store


class ItemChanges:
    def __init__(self, store: Store, catalogue: Catalogue, channels: Sequence[Channel]) -> None:
        self._store, self._catalogue, self._channels = store, catalogue, channels
        self._feeds = [channel.changes for channel in channels if isinstance(channel, VectorChannel)]

    def apply(self, records: Sequence[ItemRecord]) -> None:
        """Takes records within one tick. The caller advances the clock."""
        rows = []
        for seq, record in enumerate(records, self._store.seq):
            item, features = self._catalogue.apply_item(record, seq)
            rows.append(item)
            if features is not None:
                for channel in self._channels:
                    channel.item_changed(item, features)
        for feed in self._feeds:
            feed.note_edited(np.array(rows, np.int32))
