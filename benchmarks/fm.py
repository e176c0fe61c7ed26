"""The factorisation machine's training, beside river's on the same events and features."""

from collections import defaultdict, deque

import numpy as np
from river.facto import FMClassifier

from benchmarks.workload import teach, timed, warmed
from freshrecall.models.settings import ModelSettings

RIVER_CLICKS = 500
RECENT = 8  # a user's items that the model reads


def ours(bench, engine, shop):
    """Clicks a second in the channel's kernel, as in a backlog. It also moves the changed vectors in the index."""
    channel = engine.channels["fm"]
    kernel = channel.learn

    def once():
        totals = defaultdict(float)

        def learn(examples):
            totals["seconds"] += timed(kernel, examples)
            totals["clicks"] += len(examples.rows)

        channel.learn = learn
        teach(engine, shop, bench.events // 20)
        return totals["clicks"] / totals["seconds"]

    return bench.repeat(once)


def samples(shop, features):
    """Each click with one negative, as river takes them. Ours has 47."""
    events, recent, rows = shop.events(RIVER_CLICKS), defaultdict(lambda: deque(maxlen=RECENT)), []
    for user, clicked, other in zip(events.users, events.items, reversed(events.items), strict=True):
        side = {"user": user} | {f"seen {item}": 1 for item in recent[user]}
        for item, label in ((clicked, True), (other, False)):
            rows.append((side | {"item": item} | {name: str(value) for name, value in features[item].items()}, label))
        recent[user].append(clicked)
    return rows


def run(bench):
    # An item has two rows: its own, and one as a user's latest.
    size = bench.size._replace(users=max(3 * bench.size.users - 2 * bench.size.items, bench.size.users), warm_up=0)
    engine, shop, _ = warmed(size, ModelSettings(channels=("fm",), max_users=2 * size.users))
    stats = engine.stats()
    rates = ours(bench, engine, shop)
    features = defaultdict(dict, {record.item: record.features for record in shop.catalogue()})
    theirs = {}
    for factors in (10, engine.vector_channels["fm"] - 1):
        model = FMClassifier(n_factors=factors, seed=0)

        def learn(rows, model=model):
            for x, y in rows:
                model.learn_one(x, y)

        theirs[factors] = bench.repeat(lambda learn=learn: RIVER_CLICKS / timed(learn, samples(shop, features)))
        cells = {"Factors": factors, "Clicks/s": theirs[factors]}
        bench.results.add("fm", f"river's `FMClassifier`, {factors} factors", cells)
    cells = {
        "Factors": factors,
        "Clicks/s": rates,
        "Features": stats.users + 2 * stats.items + stats.features,
    }
    bench.results.add("fm", "freshrecall", cells | {"Times river": float(np.median(rates) / np.median(theirs[10]))})
