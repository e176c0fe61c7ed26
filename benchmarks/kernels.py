"""The engine in this process: cost at ten times the items, users or history, its reads, and each channel."""

import shutil
import threading

import numpy as np

from benchmarks.workload import loaded, prepare_all, teach, timed
from freshrecall.models.channel_names import CHANNEL_NAMES
from freshrecall.models.records import Request
from freshrecall.models.settings import DEFAULT_CHANNELS, ModelSettings
from freshrecall.state.storage.checkpoints import Checkpoints

USERS_PER_CALL = 256  # as in a backlog
QUERIES = 100


def costs(bench, engine, shop):
    """Microseconds for an event, and for a list for a user who has just clicked."""
    count, events, steady, lists = bench.events // 40, [], [], []
    for _ in range(bench.repeats):
        events.append(1e6 * teach(engine, shop, count) / count)
        recent = shop.events(count // 4)
        steady.append(1e6 * timed(engine.learn, recent) / len(recent))
        users = list(dict.fromkeys(recent.users))
        calls = [users[at : at + USERS_PER_CALL] for at in range(0, len(users), USERS_PER_CALL)]
        lists.append(1e6 * sum(timed(engine.lists, call) for call in calls) / len(users))
    return {"µs an event, backlog": events, "µs an event, steady": steady, "µs a list": lists}, users


def overlap(engine, users):
    """The worst channel's share of the exact top 50 that its index finds."""
    shares = []
    for channel in engine.vector_channels:
        queries = [engine.query_vector(channel, Request(user=user)) for user in users[-QUERIES:]]
        found = [[set(engine.search(channel, query, 50, exact)[0]) for exact in (False, True)] for query in queries]
        shares.append(float(np.mean([len(near & exact) / len(exact) for near, exact in found])))
    return min(shares)


def reads(bench, engine, shop, users, size):
    items, users = shop.events(QUERIES).items, users[:QUERIES]
    kinds = {
        "A user": [Request(user=user) for user in users],
        "An unknown user": [Request(user=f"not {user}") for user in users],
        "A basket of 5": [Request(items=items[at : at + 5]) for at in range(QUERIES - 5)],
        "A history of 20": [Request(history=items[at : at + 20]) for at in range(QUERIES - 20)],
        "Only seen items": [Request(user=user, only_seen=True) for user in users],
        "A user, k = 1,000": [Request(user=user, k=1000) for user in users],
        "A user, excluding 100 items": [Request(user=user, exclude=items) for user in users],
        "A user, explained": [Request(user=user, explain=True) for user in users],
    }
    calls = {name: [(engine.answer, [request]) for request in requests] for name, requests in kinds.items()}
    calls["Similar items"] = [(engine.similar, item) for item in items]
    for relation in ("alike", "together"):
        calls[f"Similar items, `{relation}`"] = [(engine.similar, item, Request(relation=relation)) for item in items]
    for name, some in calls.items():
        each = bench.repeat(lambda some=some: 1e6 * sum(timed(*call) for call in some) / len(some))
        bench.results.add("reads", name, {f"µs at {size.items:,} items": each})


def checkpoints(bench, engine, shop):
    """A checkpoint while another thread learns 3,000 events a second."""
    lock, done, folder = threading.Lock(), threading.Event(), bench.work / "checkpointed"

    def learn():
        while not done.wait(0.01):
            with lock:
                teach(engine, shop, 30, hurried=False)

    learner = threading.Thread(target=learn)
    learner.start()
    try:
        with Checkpoints(folder) as store:
            runs = bench.repeat(lambda: store.save_live(lock, lambda: (b"", engine.arrays())))
    finally:
        done.set()
        learner.join()
    shutil.rmtree(folder)
    return {
        "State, MB": runs[0].state_bytes / 1e6,
        "Checkpoint, s": [run.seconds for run in runs],
        "Its pause, ms": [1000 * run.pause for run in runs],
    }


def scaling(bench):
    for size in [*bench.sizes, *bench.fewer_users]:
        engine, shop = loaded(size, bench.work)
        cells, users = costs(bench, engine, shop)
        cells = {"Events a user": 1 + size.warm_up / size.users, **cells, "Index overlap": overlap(engine, users)}
        if size in bench.sizes:
            reads(bench, engine, shop, users, size)
            cells |= checkpoints(bench, engine, shop)
        bench.results.add("scaling", str(size), cells)


def channels(bench):
    """Each channel that is off by default is added to the default ones."""
    for extra in [None, *(name for name in CHANNEL_NAMES if name not in DEFAULT_CHANNELS)]:
        settings = ModelSettings(channels=(*DEFAULT_CHANNELS, *filter(None, [extra])))
        engine, shop = loaded(bench.fewer_users[0], bench.work, settings)
        # A new channel is young, and makes the blend so, which is a passing cost.
        engine.arrays()["blend.progress"]["young_since"] = 0
        if (progress := engine.arrays().get(f"{extra}.progress")) is not None and "stored" in progress.dtype.names:
            progress["stored"] = engine.channels[extra].config.replay_examples
        teach(engine, shop, bench.warm_up // 10)
        name = f"With `{extra}`" if extra else "The default channels"
        bench.results.add("channels", name, costs(bench, engine, shop)[0])


def run(bench):
    prepare_all([*bench.sizes, *bench.fewer_users], bench.work)
    scaling(bench)
    channels(bench)
