"""Small engines and record streams for the model tests."""

from itertools import groupby

import numpy as np

from freshrecall.models.engine import Engine
from freshrecall.models.records import Events, Forget, ItemRecord, Request, UserRecord
from freshrecall.models.settings import ModelSettings
from freshrecall.ops.demo.simulator import Shop

START = 1_767_225_600_000
SMALL = {"max_users": 5000, "max_items": 5000, "max_features": 20_000, "max_history": 200_000, "retry_window": 5000}


def engine_with(*channels, saved=None, **settings):
    return Engine(ModelSettings(**SMALL | settings | ({"channels": channels} if channels else {})), saved)


def events(*rows, start=START, gap=1000):
    """Rows are (user, item), optionally followed by kind, ts and id."""
    filled = [(*row, *("click", start + n * gap, "")[len(row) - 2 :]) for n, row in enumerate(rows)]
    return Events(*map(list, zip(*filled, strict=True)))


def feed(engine, records):
    """Applies a mix of event rows and changes, batching neighbours of one sort."""
    for is_event, run in groupby(records, lambda record: isinstance(record, tuple)):
        batch = list(run)
        if is_event:
            engine.learn(events(*batch))
        else:
            engine.change(batch)


def ask(engine, user=None, profile=None, **request):
    return engine.answer([Request(user=user, **request)], *filter(None, [profile]))[0]


def shop_engine(*channels, count=6000, items=300, users=200, **settings):
    shop, engine = Shop(items, users, seed=3), engine_with(*channels, **settings)
    engine.change(list(shop.catalogue()))
    engine.change([UserRecord(f"shopper-{n}", {"age": 20 + n % 40, "country": "ABC"[n % 3]}) for n in range(100)])
    engine.learn(shop.events(count))
    return engine, shop


def mixed_records(seed, count, users=60, items=150):
    """Every sort of record, with baskets, retries, late events and ids that keep changing."""
    random, records, ts = np.random.default_rng(seed), [], START
    user = "u0"
    for n in range(count):
        draw, item = random.random(), f"i{int(items * random.random() ** 2) + n // 40}"
        if random.random() < 0.7:
            user, ts = f"u{random.integers(users) + n // 60}", ts + int(random.integers(60_000))
        if draw < 0.06:
            features = {"category": f"c{random.integers(6)}", "price": float(random.lognormal(3, 1))}
            records.append(ItemRecord(item, features | ({"v": random.normal(size=8).tolist()} if draw < 0.01 else {})))
        elif draw < 0.075:
            flag = str(random.choice(["hidden", "deleted", "expires"]))
            value = ts + int(random.integers(3_600_000)) if flag == "expires" else bool(random.random() < 0.6)
            records.append(ItemRecord(item, **{flag: value}))
        elif draw < 0.085:
            records.append(UserRecord(user, {"country": f"n{random.integers(4)}", "age": int(random.integers(90))}))
        elif draw < 0.088:
            records.append(Forget(user))
        else:
            kind = str(random.choice(["click", "purchase", "impression", "dislike"], p=[0.8, 0.05, 0.12, 0.03]))
            late = int(random.integers(10**7)) if random.random() < 0.03 else 0
            records.append((user, item, kind, ts - late, f"e{n - random.integers(3)}" if draw > 0.8 else ""))
    return records
