"""The seeded workloads, and the warmed-up states that the measurements start from."""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, repeat
from typing import NamedTuple

import msgspec

from freshrecall.models.settings import ModelSettings
from freshrecall.ops.demo.simulator import Shop, shopper
from freshrecall.state.storage.saved import Saved
from freshrecall.state.storage.snapshots import read_snapshot, write_snapshot
from freshrecall.streams.clock import now_ms
from freshrecall.streams.journal.header import StateHeader, open_state

BLOCK = 10_000  # records given to the engine at a time
RATE = 3000  # events a second, in simulated time and in the live runs


class Size(NamedTuple):
    items: int
    users: int
    warm_up: int  # events learned before any measurement, after one click from each user

    def __str__(self):
        return f"{self.items:,} items, {self.users:,} users"


def timed(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def blocks(count, size=BLOCK):
    return [min(size, count - done) for done in range(0, count, size)]


def stock(engine, records):
    records = iter(records)
    while batch := list(islice(records, BLOCK)):
        engine.change(batch)


def teach(engine, shop, count, hurried=True):
    """Gives the seconds spent in the engine. By default it learns as in a backlog."""
    seconds = 0
    for size in blocks(count):
        events = shop.events(size)
        events.hurried = hurried
        seconds += timed(engine.change, shop.arrivals()) + timed(engine.learn, events)
    return seconds


def open_shop(size, start):
    return Shop(size.items, size.users, new_items=1e-4, rate=RATE, start=start)


def warmed(size, settings=None):
    """An engine that knows every item and user, and the shop whose traffic it has learned until now."""
    from freshrecall.models.engine import Engine

    start = int(1000 * (time.time() - (size.users + size.warm_up) / RATE))
    engine, shop = Engine(settings or ModelSettings()), open_shop(size, start)
    engine.warm_up()
    stock(engine, shop.catalogue())
    for first in range(0, size.users, BLOCK):
        events = shop.events(min(BLOCK, size.users - first))
        events.users = [shopper(user) for user in range(first, first + len(events))]
        events.hurried = True
        engine.change(shop.arrivals())
        engine.learn(events)
    teach(engine, shop, size.warm_up)
    return engine, shop, start


def stored(size, work):
    """The snapshot of a warmed engine, made once for each work folder, and the time at which its shop opened."""
    path = work / f"{size.items}-{size.users}-{size.warm_up}.snapshot"
    note = path.with_suffix(".start")
    if not note.exists():
        engine, _, start = warmed(size)
        write_snapshot(path, Saved.of(StateHeader(settings=engine.settings).encode(), engine.arrays()))
        note.write_text(json.dumps(start))
    return path, json.loads(note.read_text())


def prepare_all(sizes, work):
    """On two cores, the largest first. Nothing is being timed meanwhile."""
    from freshrecall.models.engine import Engine

    Engine().warm_up()  # or each process would compile
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(stored, sorted(set(sizes), reverse=True), repeat(work)))


def prepared(size, work):
    """That snapshot, and the shop at that point."""
    path, start = stored(size, work)
    shop = open_shop(size, start)
    for count in blocks(size.users + size.warm_up, 100_000):
        shop.events(count)
    shop.arrivals()
    return path, shop


def loaded(size, work, settings=None):
    from freshrecall.models.engine import Engine

    path, shop = prepared(size, work)
    engine = Engine(settings or ModelSettings(), open_state(read_snapshot(path))[1])
    engine.warm_up()
    return engine, shop


def as_json(events, ts=None):
    """(key, value) pairs as a producer would write them."""
    encode, times = msgspec.json.encode, events.ts if ts is None else [ts] * len(events)
    rows = zip(events.users, events.items, events.kinds, times, strict=True)
    return [(user, encode({"user": user, "item": item, "kind": kind, "ts": ts})) for user, item, kind, ts in rows]


def produce(deployment, shop, count, write=as_json):
    """Puts the shop's next events, and its new items, on a deployment's topics."""
    producer, topic = deployment.producer(linger_ms=20, compression_type="lz4"), deployment.topic("events")
    for size in blocks(count, 40_000):
        for key, value in write(shop.events(size), now_ms()):
            producer.produce(topic, value, key)
        deployment.send(msgspec.to_builtins(shop.arrivals()), "catalog", "item", producer)


def log_file(path, shop, count):
    """Writes events as a CSV file."""
    with path.open("w") as file:
        file.write("user,item,kind,ts\n")
        for size in blocks(count):
            events = shop.events(size)
            rows = zip(events.users, events.items, events.kinds, events.ts, strict=True)
            file.writelines(f"{user},{item},{kind},{ts}\n" for user, item, kind, ts in rows)
    return path
