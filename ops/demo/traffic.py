"""What the demo sends, and which user it follows."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Iterable
from itertools import chain, cycle
from typing import Protocol

from freshrecall.models.records import Events, record_count
from freshrecall.ops.demo.simulator import BRANDS, Shop
from freshrecall.streams.clock import now_ms
from freshrecall.streams.wire.checked import Record

CLICK_SECONDS = 1.5
INTERESTS = ("camping", "coffee", "cycling", "toys")  # the categories that the followed shopper browses, in turn
CLICKS_PER_SESSION = 5
ITEMS_PER_INTEREST = 50
FOLLOW_SECONDS = 2.0  # a log's user is followed until this long after their last event


class Traffic(Protocol):
    title: str
    followed: str | None
    finished: bool

    def take(self, count: int) -> list[Record]:
        """About `count` more records."""


class ShopTraffic:
    """The simulated shop, and one more shopper who clicks slowly enough to watch."""

    def __init__(self) -> None:
        self.title, self.finished = "a simulated shop", False
        self.followed: str | None = "visitor"
        self._shop = Shop()
        catalogue = list(self._shop.catalogue())
        self._unsent: list[Record] = [*catalogue]
        brand = [item for item in catalogue if item.features and item.features["brand"] == BRANDS[0]]
        shelves = [
            [i.item for i in brand if i.features and i.features["category"] == interest] for interest in INTERESTS
        ]
        sessions = (
            shelf[at : at + CLICKS_PER_SESSION]
            for at in range(0, ITEMS_PER_INTEREST, CLICKS_PER_SESSION)
            for shelf in shelves
        )
        self._clicks = cycle(chain.from_iterable(sessions))
        self._clicked = 0.0

    def take(self, count: int) -> list[Record]:
        events = self._shop.events(count)
        if time.monotonic() - self._clicked > CLICK_SECONDS:
            self._clicked = time.monotonic()
            events.users[-1], events.items[-1], events.kinds[-1] = "visitor", next(self._clicks), "click"
        events.ts = [now_ms()] * count
        records, self._unsent = [*self._unsent, *self._shop.arrivals(), events], []
        return records


class LogTraffic:
    """A real log, with its own times. It follows whoever is busiest, until they fall quiet."""

    def __init__(self, title: str, batches: Iterable[list[Record]]) -> None:
        self.title, self.finished = title, False
        self.followed: str | None = None
        self._records = chain.from_iterable(batches)
        self._rest: deque[Record] = deque()
        self._heard = 0.0

    def take(self, count: int) -> list[Record]:
        taken: list[Record] = []
        while count > 0:
            record = self._rest.pop() if self._rest else next(self._records, None)
            if record is None:
                self.finished = True
                break
            if isinstance(record, Events) and len(record) > count:
                self._rest.append(record[count:])
                record = record[:count]
            taken.append(record)
            count -= record_count(record)
        users = Counter(user for record in taken if isinstance(record, Events) for user in record.users)
        if users and time.monotonic() - self._heard > FOLLOW_SECONDS:
            self.followed = users.most_common(1)[0][0]
        if self.followed in users:
            self._heard = time.monotonic()
        return taken
