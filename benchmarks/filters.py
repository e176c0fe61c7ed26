"""Filters that are new on each request, beside an unfiltered list."""

import random
import time

import numpy as np

from benchmarks.workload import loaded, stock, timed
from freshrecall.models.records import ItemRecord, Request, UserRecord
from freshrecall.models.settings import ModelSettings

QUERIES = 400
SELLERS, REGIONS, MAX_COST = 5000, 12, 10_000
NAMES = ("seller", "regions", "cost", "stock")


def features(draw):
    regions = [f"r{n}" for n in draw.sample(range(REGIONS), REGIONS // 2)]
    values = f"s{draw.randrange(SELLERS)}", regions, round(draw.uniform(0, MAX_COST), 2), draw.randrange(50)
    return dict(zip(NAMES, values, strict=True))


def filters(draw):
    def costs(share):
        low = draw.uniform(0, MAX_COST * (1 - share))
        return {"cost": {"$gte": low, "$lt": low + share * MAX_COST}}

    return {
        "None": lambda: None,
        "A range that half pass": lambda: costs(1 / 2),
        "A range that 1 in 30 passes": lambda: costs(1 / 30),
        "A range that 1 in 300 passes": lambda: costs(1 / 300),
        "A range that 1 in 5,000 passes": lambda: costs(1 / 5000),
        "One seller of 5,000": lambda: {"seller": f"s{draw.randrange(SELLERS)}"},
        "The user's region, which half pass": lambda: {"regions": {"$user": "region"}},
        "In stock, in their region, not their own, and under a price": lambda: {
            "stock": {"$gt": 0},
            "regions": {"$user": "region"},
            "seller": {"$ne": {"$user": "id"}},
            "cost": {"$lt": draw.uniform(0.5, 1) * MAX_COST},
        },
    }


def run(bench):
    for size in (size for size in bench.sizes if size.items >= bench.size.items):
        (engine, shop), draw = loaded(size, bench.work, ModelSettings(filter_only=NAMES)), random.Random(0)
        items, now, label = engine.item_ids(), engine.stats().clock, f"{size.items:,} items"
        seconds = timed(stock, engine, (ItemRecord(item, patch=features(draw)) for item in items))
        first = timed(engine.answer, [Request(items=[], filter={"cost": {"$lt": 1}})])
        times = {name: [] for name in filters(draw)}
        for _ in range(QUERIES):  # in turn, so that no filter finds its own data in the CPU's cache
            for name, make in filters(draw).items():
                engine.learn(click := shop.events(1))
                engine.change([UserRecord(click.users[0], patch={"region": f"r{draw.randrange(REGIONS)}"})])
                engine.change([ItemRecord(draw.choice(items), patch={"stock": draw.randrange(50)})])
                request, began = Request(user=click.users[0], filter=make(), ts=now), time.perf_counter()
                engine.answer([request])
                times[name].append(1e6 * (time.perf_counter() - began))
        for name, each in times.items():
            median, plain = float(np.median(each)), float(np.median(times["None"]))
            bench.results.add("filters", name, {f"µs at {label}": median, f"Times unfiltered, {label}": median / plain})
        cells = {"A feature's first use, ms": 1000 * first, "Patches/s": len(items) / seconds}
        bench.results.add("indexing", label, cells)
