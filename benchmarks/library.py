"""The Python API, one event at a time and in bulk, on a new model and on a large one."""

import time

import pandas as pd

from benchmarks.workload import prepared, timed
from freshrecall.ops.demo.simulator import Shop
from freshrecall.ops.notebook import Recommender

SINGLES = 2000


def rates(bench, recommender, shop, bulk):
    def each(call, *columns):
        return len(columns[0]) / timed(lambda: list(map(call, *columns)))

    def learn_one():
        events = shop.events(SINGLES)
        seconds = SINGLES / each(recommender.learn_one, events.users, events.items, events.kinds, events.ts)
        return SINGLES / (seconds + timed(recommender.candidates, "anyone"))  # events wait for the next question

    def candidates_for():
        users = list(dict.fromkeys(shop.events(4 * SINGLES).users))
        return len(users) / timed(recommender.candidates_for, users)

    def learn():
        events = shop.events(bulk)
        frame = pd.DataFrame({"user": events.users, "item": events.items, "kind": events.kinds, "ts": events.ts})
        return bulk / timed(recommender.learn, frame)

    def add_items():
        records = Shop(max(60, bulk // 5)).catalogue()
        frame = pd.DataFrame({"item": f"{r.item} of {time.monotonic_ns()}", **r.features} for r in records)
        return len(frame) / timed(recommender.add_items, frame)

    return {
        "`learn`, a DataFrame": bench.repeat(learn),
        "`learn_one`": bench.repeat(learn_one),
        "`candidates`": bench.repeat(lambda: each(recommender.candidates, shop.events(SINGLES).users)),
        "`candidates_for`": bench.repeat(candidates_for),
        "`add_items`, a DataFrame": bench.repeat(add_items),
    }


def run(bench):
    snapshot, shop = prepared(bench.size, bench.work)
    for column, found in {
        "A new model, records/s": rates(bench, Recommender(), Shop(seed=7), bench.events // 400),
        f"{bench.size}, records/s": rates(bench, Recommender.load(snapshot), shop, bench.events // 20),
    }.items():
        for name, values in found.items():
            bench.results.add("library", name, {column: values})
