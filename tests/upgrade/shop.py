"""A seeded shop, whose records stand in for the large files that a release wrote. It imports nothing of the product.

Its history comes in rounds, each of which can be made alone. Every round brings new items and users, which are busy
for some rounds and then fall idle, so that the caps evict them. A user mostly keeps to one category, and often goes
from an item to one of its few companions.
"""

import random
from typing import NamedTuple

EPOCH_MS = 1_700_000_000_000
ROUND_MS = 3_600_000
CATEGORIES = 20
NEW_ITEMS = 100  # in each round
VISIT = 5  # events
RETRIES = 20  # in each round
KINDS = ["click"] * 38 + ["view"] * 3 + ["cart"] * 2 + ["purchase"] * 2 + ["impression"] * 4 + ["dislike"]
COLOURS = ["red", "green", "blue", "black", "white", "écru", "navy blue"]

# What becomes of an item, by its number modulo 47. It happens two rounds after the item arrives.
HIDDEN, DELETED, EXPIRED, EXPIRING = 7, 17, 27, 37
FAR_MS = EPOCH_MS + 1000 * ROUND_MS  # when EXPIRING items expire, which is after the last round


def item_features(number):
    return {
        "category": f"c{number % CATEGORIES}",
        "colour": COLOURS[number % len(COLOURS)],
        "tags": [f"t{number % 53}", f"t{number % 59}"],
        "price": 5 + number % 61 * 2.5,
        "sale": number % 3 == 0,
        "size": {"eu": 30 + number % 23},
        "title": f"Model m{number % 101} of the line l{number % 89}, made to last for many years",
    }


def user_features(number):
    return {"segment": f"s{number % CATEGORIES}", "age": 18 + number % 57}


class Shop(NamedTuple):
    name: str
    channels: tuple[str, ...]
    rounds: int  # of its history. Later ones bring almost no new users, so that they evict items but no users
    events: int  # in each round, without retries
    new_users: int  # in each round
    busy_rounds: int
    max_users: int
    max_items: int

    @property
    def settings(self):
        return {"model.channels": self.channels, "model.max_users": self.max_users, "model.max_items": self.max_items}

    @property
    def flags(self):
        caps = ["--set", f"model.max_users={self.max_users}", "--set", f"model.max_items={self.max_items}"]
        return ["--channels", ",".join(self.channels), *caps]

    def busy_users(self, round):
        first = min(round, self.rounds - 1) * self.new_users
        return range(first, first + self.busy_rounds * self.new_users)

    def busy_items(self, round):
        return range(round * NEW_ITEMS, (round + self.busy_rounds) * NEW_ITEMS)

    def items_with(self, fate, rounds):
        """The numbers of the items that have met this fate in the first `rounds`."""
        return range(fate, self.busy_items(rounds - 1).stop - 2 * NEW_ITEMS, 47)

    def records(self, rounds):
        for round in rounds:
            yield from self.catalogue(round)
            yield from self.traffic(round)

    def catalogue(self, round):
        """The item records of a round. `photo` items have a supplied vector, no other feature and no events."""
        draw, end = random.Random(f"catalogue {round}"), self.busy_items(round).stop
        for number in range(end - NEW_ITEMS if round else 0, end):
            yield {"type": "item", "item": f"i{number}", "features": item_features(number)}
        for number in range(10):
            vector = [int(draw.random() * 2000 - 1000) / 1000 + 0.0005 for _ in range(16)]
            yield {"type": "item", "item": f"photo{round}-{number}", "features": {"photo": vector}}
        fates = {
            HIDDEN: {"hidden": True},
            DELETED: {"deleted": True},
            EXPIRED: {"expires": EPOCH_MS + round * ROUND_MS + ROUND_MS // 2},
            EXPIRING: {"expires": FAR_MS},
        }
        for number in range(end - 3 * NEW_ITEMS if round else 0, end - 2 * NEW_ITEMS):
            if change := fates.get(number % 47):
                yield {"type": "item", "item": f"i{number}", **change}

    def traffic(self, round):
        """The other records of a round. A `newcomer` has only features, and a `guest` makes a visit and is forgotten.

        Only carts and purchases have ids, so the window for retries cannot hide a record that is applied twice.
        """
        draw, users = random.Random(f"traffic {round}").random, self.busy_users(round)
        if round < self.rounds:
            for number in users[-self.new_users :] if round else users:
                if number % 7:
                    yield {"type": "user", "user": f"u{number}", "features": user_features(number)}
        for number in range(2 * round, 2 * round + 2):
            yield {"type": "user", "user": f"newcomer{number}", "features": user_features(number)}
        yield {"type": "user", "user": f"guest{round}", "features": user_features(round)}
        events, items = [], self.busy_items(round)
        for visit in range(self.events // VISIT):
            number = users[int(draw() * len(users))]
            user = f"u{number}" if visit else f"guest{round}"
            shelf = items[(number if draw() < 0.8 else int(draw() * CATEGORIES)) % CATEGORIES :: CATEGORIES]
            place = int(len(shelf) * (1 - draw() ** 1.5)) % len(shelf)
            for _ in range(VISIT):
                ts = EPOCH_MS + round * ROUND_MS + len(events) * ROUND_MS // self.events
                event = {"user": user, "item": f"i{shelf[place]}", "kind": KINDS[int(draw() * len(KINDS))], "ts": ts}
                if event["kind"] in ("cart", "purchase"):
                    event["id"] = f"e{round}-{len(events)}"
                events.append(event)
                place = (place + 1 + int(draw() ** 2 * 12)) % len(shelf)
        yield from events
        yield from [event for event in events if "id" in event][-RETRIES:]
        yield {"type": "forget", "user": f"guest{round}"}


DEFAULT_CHANNELS = ("itemcf", "two_tower", "content", "trending")
OTHER_CHANNELS = ("usercf", "mf", "fm", "ffm", "nfm", "ncf", "youtube")

GROWN = Shop(
    "grown", DEFAULT_CHANNELS, 200, events=5000, new_users=200, busy_rounds=40, max_users=20_000, max_items=8000
)
EVERY_CHANNEL = Shop(
    "every-channel",
    DEFAULT_CHANNELS + OTHER_CHANNELS,
    20,
    events=2000,
    new_users=100,
    busy_rounds=10,
    max_users=2000,
    max_items=2500,
)
