"""The log that `--log` names, beside as many events of a simulated shop with about as many users and items.

Each starts from an empty model with default settings, and has no features. Reading the file is part of each time.
"""

import random

from benchmarks.interfaces import command
from benchmarks.workload import log_file, timed
from freshrecall.ops.demo.simulator import SHELF, Shop
from freshrecall.ops.notebook import Recommender

LISTS = 5000


def learn_and_list(log):
    recommender = Recommender()
    recommender.engine.warm_up()
    learning, stats = timed(recommender.learn, log), recommender.engine.stats()
    users = random.Random(0).sample(known := recommender.engine.user_ids(), min(LISTS, len(known)))
    return stats, stats.events / learning, len(users) / timed(recommender.candidates_for, users)


def measure(bench, name, log):
    """Gives the counts of the model that learned it."""
    (stats, *_), learning, lists = zip(*bench.repeat(lambda: learn_and_list(log)), strict=True)
    cells = {"Events": stats.events, "Users": stats.users, "Items": stats.items}
    cells |= {"`learn`, events/s": list(learning), "`candidates_for`, lists/s": list(lists)}
    cells["`evaluate`, events/s"] = stats.events / command("evaluate", log, "--no-features")
    bench.results.add("real_log", name, cells)
    return stats


def run(bench):
    if bench.log is None:
        print("  skipped, for want of --log: a real log")
        return
    log = bench.log.absolute()
    name = log.parent.name if log.name.startswith("events.") else log.name
    stats = measure(bench, f"`{name}`", log)
    shop = Shop(max(SHELF, stats.items), stats.users, seed=7)
    measure(bench, f"A shop the size of `{name}`", log_file(bench.work / "shop.csv", shop, stats.events))
