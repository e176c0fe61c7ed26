"""The engine in this process at 10 million items and 20 million users, most of them on disk. One run."""

import resource
import time

from benchmarks.kernels import checkpoints, costs, overlaps
from benchmarks.workload import Size, warmed
from freshrecall.models.settings import ModelSettings
from freshrecall.state.storage.records import Records

ITEM_ROOM = 1.2  # the cap over the catalogue, as by default at a million
USERS_PER_ITEM = 2


def run(bench):
    size, began = Size(bench.huge, USERS_PER_ITEM * bench.huge, bench.warm_up), time.perf_counter()
    Records.work_in(bench.work / "users")
    engine, shop, _ = warmed(size, ModelSettings(max_items=int(ITEM_ROOM * size.items)))
    cells = {"Events a user": 1 + size.warm_up / size.users, "Minutes to learn": (time.perf_counter() - began) / 60}
    found, users = costs(bench, engine, shop)
    stats = engine.stats()
    cells |= found | {"Users on disk": stats.idle_users, "Their size, MB": stats.idle_bytes / 1e6}
    bench.results.add("scaling", str(size), cells)
    bench.results.add("scaling", str(size), overlaps(engine, users))
    bench.results.add("scaling", str(size), checkpoints(bench, engine, shop))
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # with the simulator's 0.7 GB
    bench.results.add("scaling", str(size), {"Peak memory, MB": kilobytes * 1024 / 1e6})
