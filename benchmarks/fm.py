"""The factorisation machine's training, beside river's on the same events and features."""

from collections import defaultdict, deque

import numpy as np
from river.facto import FMClassifier

from benchmarks.workload import teach, timed, warmed
from freshrecall.models.settings import ModelSettings

RIVER_SAMPLES = 1000
RECENT = 8  # a user's items that the model reads


def ours(bench, engine, shop):
    """Times the channel's kernel, which also moves the changed vectors in the index. A sample is a user and an item."""
    channel = engine.channels["fm"]
    kernel = channel.learn

    def once():
        totals = defaultdict(float)

        def learn(examples):
            totals["seconds"] += timed(kernel, examples)
            kept = examples.rows["kept"]
            totals["steps"] += np.count_nonzero(kept)
            totals["samples"] += np.count_nonzero(kept) + np.count_nonzero(examples.negatives[kept])

        channel.learn = learn
        teach(engine, shop, bench.events // 20)
        return totals["samples"] / totals["seconds"], totals["steps"] / totals["seconds"]

    return map(list, zip(*bench.repeat(once), strict=True))


def samples(shop, features):
    """Clicked and unclicked items by turns, as river takes them."""
    events, recent, rows = shop.events(RIVER_SAMPLES // 2), defaultdict(lambda: deque(maxlen=RECENT)), []
    for user, clicked, other in zip(events.users, events.items, reversed(events.items), strict=True):
        side = {"user": user} | {f"seen {item}": 1 for item in recent[user]}
        for item, label in ((clicked, True), (other, False)):
            rows.append((side | {"item": item} | {name: str(value) for name, value in features[item].items()}, label))
        recent[user].append(clicked)
    return rows


def run(bench):
    # An item has two rows: as a candidate, and as part of a history.
    size = bench.size._replace(users=max(3 * bench.size.users - 2 * bench.size.items, bench.size.users), warm_up=0)
    engine, shop, _ = warmed(size, ModelSettings(channels=("fm",), max_users=2 * size.users))
    stats = engine.stats()
    rates, steps = ours(bench, engine, shop)
    features = defaultdict(dict, {record.item: record.features for record in shop.catalogue()})
    theirs = {}
    for factors in (10, engine.vector_channels["fm"] - 1):
        model = FMClassifier(n_factors=factors, seed=0)

        def learn(rows, model=model):
            for x, y in rows:
                model.learn_one(x, y)

        theirs[factors] = bench.repeat(lambda learn=learn: RIVER_SAMPLES / timed(learn, samples(shop, features)))
        cells = {"Factors": factors, "Samples/s": theirs[factors]}
        bench.results.add("fm", f"river's `FMClassifier`, {factors} factors", cells)
    cells = {
        "Factors": factors,
        "Samples/s": rates,
        "Steps/s": steps,
        "Features": stats.users + 2 * stats.items + stats.features,
    }
    bench.results.add("fm", "freshrecall", cells | {"Times river": float(np.median(rates) / np.median(theirs[10]))})
