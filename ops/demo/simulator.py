"""A simulated shop: seeded, skewed traffic with sessions, tastes, trends and new arrivals.

Items stand on shelves of one category and brand. A shopper has a few favourite shelves, and a session mostly
browses one of them. Places on shelves are fixed: a new item takes the place of an old one, as a new shopper does.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from freshrecall.models.records import Events, ItemRecord
from freshrecall.state.errors import FreshrecallError

Indices = NDArray[np.int64]

GOODS = {
    "shoes": ("trail shoes", "sandals", "loafers", "boots", "trainers"),
    "camping": ("tent", "sleeping bag", "stove", "lantern", "hammock"),
    "kitchen": ("skillet", "chef knife", "stockpot", "whisk", "baking tray"),
    "coffee": ("grinder", "kettle", "moka pot", "mug", "milk jug"),
    "audio": ("headphones", "speaker", "turntable", "amplifier", "earbuds"),
    "cycling": ("helmet", "saddle", "bike lamp", "pannier", "pump"),
    "garden": ("trowel", "planter", "hose", "shears", "bird feeder"),
    "clothes": ("raincoat", "jumper", "scarf", "shirt", "jeans"),
    "office": ("notebook", "desk lamp", "fountain pen", "keyboard", "chair"),
    "toys": ("kite", "puzzle", "train set", "robot", "building blocks"),
    "pets": ("dog bed", "leash", "cat tree", "food bowl", "fish tank"),
    "fitness": ("yoga mat", "kettlebell", "skipping rope", "bottle", "foam roller"),
}
CATEGORIES = tuple(GOODS)
BRANDS = ("Alder", "Brook", "Cairn", "Dune", "Ember", "Fjord", "Grove", "Heath", "Inlet", "Juniper", "Kelp")
COLOURS = ("red", "navy", "olive", "black", "cream", "teal", "amber")
KINDS = {"click": 0.9, "cart": 0.06, "purchase": 0.025, "impression": 0.01, "dislike": 0.005}

MAX_SIZE = 100_000_000
SHELF = 60  # places on a shelf
FAVOURITES = 3  # shelves that a shopper likes
MEAN_SESSION = 6  # events
ROUND = 8192  # events made at a time, so that the stream does not depend on how it is asked for
TRENDS = 12  # items in fashion; one is replaced each round
NEW_TREND_PROBABILITY = 0.3  # that a round also puts one of its new items in fashion
FAVOURITE_PROBABILITY = 0.8  # that a session is on one of the shopper's favourite shelves
MEAN_GAP = 150  # events of other shoppers between two clicks of a session
SHELF_SKEW, SHOPPER_SKEW, CHOICE_SKEW = 0.7, 0.4, 0.8  # exponents of power laws; a choice is within a shelf or list
# What a click goes to, and the cumulative probabilities of all but the last.
NEXT_ON_SHELF, SAME_SHELF, SAME_CATEGORY, TRENDING, ANYTHING = range(5)
MOVE_THRESHOLDS = (0.3, 0.75, 0.87, 0.97)


class Shop:
    """`new_items` and `new_users` are arrivals per event. `rate` is events per simulated second."""

    def __init__(
        self,
        items: int = 2000,
        users: int = 5000,
        *,
        seed: int = 0,
        new_items: float = 0.001,
        new_users: float = 0.0,
        rate: float = 100.0,
        start: int = 1_767_225_600_000,
    ) -> None:
        if not (SHELF <= items <= MAX_SIZE and 1 <= users <= MAX_SIZE and seed >= 0):
            raise FreshrecallError(
                f"A simulated shop has {SHELF} to {MAX_SIZE:,} items, 1 to {MAX_SIZE:,} users and a seed of 0 or more"
            )
        self._rng = np.random.default_rng(seed)
        self._items, self._users = np.arange(items), np.arange(users)  # who has each place now
        self._shelves = -(-items // SHELF)
        self._new_items, self._new_users = new_items, new_users
        self._rate, self._start = rate, start
        self._tastes = self._skewed(self._shelves, SHELF_SKEW, users * FAVOURITES).reshape(users, FAVOURITES)
        self._trends = self._rng.integers(0, items, TRENDS)
        self._waiting = np.empty((3, 0), np.int64)  # user, item, kind
        self._arrivals: list[int] = []
        self._sent = 0

    def catalogue(self) -> Iterator[ItemRecord]:
        """The items on sale now."""
        return map(self._record, self._items.tolist())

    def arrivals(self) -> list[ItemRecord]:
        """The items that are new since the last call. Send them before the events that were just taken."""
        numbers, self._arrivals = self._arrivals, []
        return [self._record(number) for number in numbers]

    def events(self, count: int) -> Events:
        """The next events, in order of time."""
        rounds = [self._round() for _ in range(self._waiting.shape[1], count, ROUND)]
        ready = np.concatenate([self._waiting, *rounds], axis=1) if rounds else self._waiting
        self._waiting = ready[:, count:]
        users, items, kinds = ready[:, :count]
        ts = self._start + (np.arange(self._sent, self._sent + count) * (1000 / self._rate)).astype(np.int64)
        self._sent += count
        distinct, which = np.unique(items, return_inverse=True)
        names = np.array([self._name(item) for item in distinct.tolist()], object)
        kind_names = np.array(list(KINDS), object)
        shoppers = [shopper(user) for user in users.tolist()]
        return Events(shoppers, names[which].tolist(), kind_names[kinds].tolist(), ts.tolist(), [""] * count)

    def _skewed(self, size: int, exponent: float, count: int) -> Indices:
        """Ranks below `size`, with probability falling as rank^-exponent."""
        power = 1 - exponent
        ranks: NDArray[np.float64] = (1 + self._rng.random(count) * ((size + 1) ** power - 1)) ** (1 / power) - 1
        return np.minimum(ranks, size - 1).astype(np.int64)

    def _turn_over(self) -> None:
        """Replaces a trend, and the items and shoppers that leave in this round."""
        rng = self._rng
        self._trends[rng.integers(TRENDS)] = rng.integers(len(self._items))
        places = np.unique(rng.integers(0, len(self._items), rng.poisson(self._new_items * ROUND)))
        self._items[places] += len(self._items)
        self._arrivals += self._items[places].tolist()
        if len(places) and rng.random() < NEW_TREND_PROBABILITY:
            self._trends[rng.integers(TRENDS)] = places[0]
        places = np.unique(rng.integers(0, len(self._users), rng.poisson(self._new_users * ROUND)))
        self._users[places] += len(self._users)

    def _round(self) -> Indices:
        """The next ROUND events, as rows of users, items and kinds."""
        self._turn_over()
        rng, shelves = self._rng, self._shelves
        lengths = rng.geometric(1 / MEAN_SESSION, ROUND // 2)
        session = np.repeat(np.arange(len(lengths)), lengths)[:ROUND]
        first = (np.cumsum(lengths) - lengths)[session]
        shopper_of = self._skewed(len(self._users), SHOPPER_SKEW, len(lengths))
        liked = self._tastes[shopper_of, self._skewed(FAVOURITES, CHOICE_SKEW, len(lengths))]
        shelf = np.where(
            rng.random(len(lengths)) < FAVOURITE_PROBABILITY, liked, self._skewed(shelves, SHELF_SKEW, len(lengths))
        )[session]

        move = np.searchsorted(MOVE_THRESHOLDS, rng.random(ROUND))
        along = (self._skewed(SHELF, CHOICE_SKEW, len(lengths))[session] + np.arange(ROUND) - first) % SHELF
        position = np.where(move == NEXT_ON_SHELF, along, self._skewed(SHELF, CHOICE_SKEW, ROUND))
        same_category = (shelf + len(CATEGORIES) * rng.integers(-2, 3, ROUND)) % shelves
        place = (position * shelves + np.where(move == SAME_CATEGORY, same_category, shelf)) % len(self._items)
        place = np.where(move == TRENDING, self._trends[self._skewed(TRENDS, CHOICE_SKEW, ROUND)], place)
        place = np.where(move == ANYTHING, rng.integers(0, len(self._items), ROUND), place)

        # Each session starts at a random moment of the round, so they overlap.
        gaps = np.cumsum(rng.exponential(MEAN_GAP, ROUND))
        order = np.argsort(rng.uniform(0, ROUND, len(lengths))[session] + gaps - gaps[first], kind="stable")
        kind = rng.choice(len(KINDS), ROUND, p=list(KINDS.values()))
        return np.stack([self._users[shopper_of[session]], self._items[place], kind])[:, order]

    def _traits(self, item: int) -> tuple[str, str, str, str]:
        position, shelf = divmod(item % len(self._items), self._shelves)
        category = CATEGORIES[shelf % len(CATEGORIES)]
        brand = BRANDS[shelf // len(CATEGORIES) % len(BRANDS)]
        colour = COLOURS[(position + item // len(self._items)) % len(COLOURS)]
        return category, brand, colour, GOODS[category][position % len(GOODS[category])]

    def _name(self, item: int) -> str:
        _, brand, colour, good = self._traits(item)
        return f"{brand} {colour} {good} {item}"

    def _record(self, item: int) -> ItemRecord:
        category, brand, colour, good = self._traits(item)
        # Each brand is dearer than the one before, and a prime scatters the prices within it.
        price = round(5 * (1 + BRANDS.index(brand)) * 1.02 ** (item * 7919 % 101), 2)
        return ItemRecord(
            self._name(item), {"category": category, "brand": brand, "colour": colour, "type": good, "price": price}
        )


def shopper(number: int) -> str:
    return f"shopper-{number}"
