"""Small engines, and seeded records to feed them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np

from freshrecall.models.engine import Engine
from freshrecall.models.records import CandidateList, Change, Events, Forget, ItemRecord, Merge, Request, UserRecord
from freshrecall.models.settings import DEFAULT_CHANNELS, ModelSettings, Profile
from freshrecall.ops.demo.simulator import Shop
from freshrecall.state.tables.arrays import Array, Arrays

START = 1_767_225_600_000
SMALL: dict[str, Any] = {
    "max_users": 5000,
    "max_items": 5000,
    "max_features": 20_000,
    "max_history": 200_000,
    "retry_window": 5000,
}
TIGHT: dict[str, Any] = {"max_users": 64, "max_items": 128, "max_features": 128, "max_history": 900, "retry_window": 64}

EventRow = tuple[Any, ...]  # user and item, optionally followed by kind, ts, id, context and value


def engine_with(*channels: str, saved: Arrays | None = None, **settings: Any) -> Engine:
    """With the default channels if none is named."""
    return Engine(ModelSettings(channels=channels or DEFAULT_CHANNELS, **SMALL | settings), saved)


def events(*rows: EventRow, start: int = START, gap: int = 1000) -> Events:
    filled = [(*row, *("click", start + n * gap, "", None, 1.0)[len(row) - 2 :]) for n, row in enumerate(rows)]
    return Events.of_rows(filled)


def feed(engine: Engine, records: Iterable[EventRow | Change]) -> None:
    """Applies a mix of event rows and changes, batching neighbours of one sort."""
    for is_event, run in groupby(records, lambda record: isinstance(record, tuple)):
        batch: list[Any] = list(run)
        if is_event:
            engine.learn(events(*batch))
        else:
            engine.change(batch)


def ask(engine: Engine, user: str | None = None, profile: Profile | None = None, **request: Any) -> CandidateList:
    return engine.answer([Request(user=user, **request)], profile or Profile())[0]


def shop_engine(
    *channels: str, count: int = 6000, items: int = 300, users: int = 200, **settings: Any
) -> tuple[Engine, Shop]:
    """An engine that has learned a simulated shop's catalogue and `count` of its events, and the shop."""
    shop, engine = Shop(items, users, seed=3), engine_with(*channels, **settings)
    engine.change(list(shop.catalogue()))
    engine.change([UserRecord(f"shopper-{n}", {"age": 20 + n % 40, "country": "ABC"[n % 3]}) for n in range(100)])
    engine.learn(shop.events(count))
    return engine, shop


def mixed_records(seed: int, count: int, users: int = 60, items: int = 150) -> list[EventRow | Change]:
    """Every sort of record, with baskets, retries, contexts, late events and ids that keep changing."""
    random, user, ts = np.random.default_rng(seed), "u0", START
    records: list[EventRow | Change] = []
    for n in range(count):
        draw, item = random.random(), f"i{int(items * random.random() ** 2) + n // 40}"
        if random.random() < 0.7:
            user, ts = f"u{random.integers(users) + n // 60}", ts + int(random.integers(60_000))
        if draw < 0.06:
            features: Any = {"category": f"c{random.integers(6)}", "price": float(random.lognormal(3, 1))}
            records.append(ItemRecord(item, features | ({"v": random.normal(size=8).tolist()} if draw < 0.01 else {})))
        elif draw < 0.075:
            flag = str(random.choice(["hidden", "deleted", "expires"]))
            value: Any = ts + int(random.integers(3_600_000)) if flag == "expires" else bool(random.random() < 0.6)
            records.append(ItemRecord(item, **{flag: value}))
        elif draw < 0.085:
            records.append(UserRecord(user, {"country": f"n{random.integers(4)}", "age": int(random.integers(90))}))
        elif draw < 0.088:
            records.append(Forget(user))
        else:
            kind = str(random.choice(["click", "purchase", "impression", "dislike"], p=[0.8, 0.05, 0.12, 0.03]))
            late = int(random.integers(10 ** random.integers(7, 10))) if random.random() < 0.05 else 0
            context = {"device": f"d{random.integers(3)}"} if random.random() < 0.2 else None
            records.append((user, item, kind, ts - late, f"e{n - random.integers(3)}" if draw > 0.8 else "", context))
    return records


def every_record(seed: int, count: int) -> list[EventRow | Change]:
    """`mixed_records`, with merges, patches, values, and the kinds that take back or teach nothing."""
    random, records = np.random.default_rng(seed), mixed_records(seed, count)
    for n, record in enumerate(records):
        if isinstance(record, tuple) and (draw := random.random()) < 0.2:
            user, item, kind, *rest = record
            if draw < 0.005:
                records[n] = Merge(f"u{random.integers(60) + n // 60}", user)
            elif draw < 0.02:
                records[n] = ItemRecord(item, patch={"price": None if draw < 0.01 else draw})
            else:
                kind = str(random.choice([kind, "add_to_cart", "retract", "seen", "ignore"]))
                records[n] = (user, item, kind, *rest, float(random.integers(-1, 100)))
    return records


def differing_arrays(one: Engine, other: Engine) -> list[str]:
    ours, theirs = one.arrays(), other.arrays()
    return [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()]


def non_finite(arrays: Arrays) -> list[str]:
    """The arrays, and the fields of arrays of records, that hold a NaN or an infinity."""
    found = []
    for name, array in arrays.items():
        fields: dict[str, Array] = {f"{name}.{field}": array[field] for field in array.dtype.names or ()}
        found += non_finite(fields)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            found.append(name)
    return found
