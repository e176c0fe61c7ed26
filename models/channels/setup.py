"""What a channel is made from: its name, its settings, the shared store, and a place for its own arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import DTypeLike

from freshrecall.models.nn.embeddings import WIDTH, Adagrad, Embeddings, embeddings
from freshrecall.models.store.shared import Store
from freshrecall.state.tables.arrays import Array
from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.inventory import RowsInUse
from freshrecall.state.tables.ragged import Ragged


@dataclass(frozen=True)
class ChannelSetup:
    """The arrays that it makes are checkpointed, restored and digested with the rest of the state.

    One with a row for each item, user or feature has room for the cap, and takes memory only as it is written. Row 0
    stands for none, and a row is set to zero when its id is evicted or forgotten.
    """

    name: str
    config: Any
    store: Store

    def stored_name(self, part: str) -> str:
        return f"{self.name}.{part}"

    def item_array(self, part: str, dtype: DTypeLike = np.float32, *shape: int) -> Array:
        return self.store.items.column(self.stored_name(part), dtype, *shape)

    def user_array(self, part: str, dtype: DTypeLike = np.float32, *shape: int) -> Array:
        return self.store.users.column(self.stored_name(part), dtype, *shape)

    def feature_array(self, part: str, dtype: DTypeLike = np.float32, *shape: int) -> Array:
        return self.store.features.column(self.stored_name(part), dtype, *shape)

    def item_ragged(self, part: str, dtype: DTypeLike, most: int) -> Ragged:
        """A row of any length for each item. `most` bounds the cells of all rows together."""
        return self.store.items.ragged(self.stored_name(part), dtype, most)

    def array(self, part: str, initial: Array, used: RowsInUse | None = None) -> Array:
        """Makes any array part of the state. Saved values replace those that it has."""
        return self.store.inventory.adopt(self.stored_name(part), initial, used)

    def stream(self, purpose: str) -> int:
        """A random stream for `nn.draws`. It follows from the seed, the channel and the purpose, not from an array."""
        return crc32(f"{self.name}.{purpose}".encode(), self.store.settings.seed)

    def embeddings(self, part: str, table: IdTable, optimiser: Adagrad) -> Embeddings:
        vectors = table.column(self.stored_name(f"{part}.vectors"), np.float32, WIDTH)
        return embeddings(vectors, table.column(self.stored_name(f"{part}.squares")), self.stream(part), optimiser)
