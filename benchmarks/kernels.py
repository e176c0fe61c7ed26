"""The engine in this process: cost at ten times the items, users or history, its reads, and each channel."""

import shutil
import threading
from collections import defaultdict

import numpy as np

from benchmarks.workload import loaded, prepare_all, teach, timed
from freshrecall.models.channel_names import CHANNEL_NAMES, CONTENT
from freshrecall.models.kinds import IMPRESSION
from freshrecall.models.records import Request
from freshrecall.models.settings import DEFAULT_CHANNELS, ModelSettings
from freshrecall.models.store.shared import SEEN_KEPT
from freshrecall.state.storage.checkpoints import Checkpoints

USERS_PER_CALL = 256  # as in a backlog
QUERIES = 100
TIE = 1e-6  # scores that differ by less than this share are equal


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


def overlap_of(found, scores, count):
    """The share of the `count` best scores that those `found` hold. Of items that tie for last place, any will do."""
    last = np.partition(scores, -count)[-count]
    tie = TIE * abs(last)
    places_for_ties = count - np.count_nonzero(scores > last + tie)
    above, tied = np.count_nonzero(found > last + tie), np.count_nonzero(abs(found - last) <= tie)
    return (above + min(tied, places_for_ties)) / count


def found_for_list(engine, user):
    """By vector channel: how many items the user's default list asks of it, and the rows that it finds.

    For `content` those are its shortlist, which it goes on to order by another score.
    """
    engine.answer([Request(user=user)])
    space, found = engine._retriever._spaces[-1], {}
    for n, (name, search) in enumerate(zip(engine.channels, space.searches, strict=True)):
        if name == CONTENT:
            matches = search.scratch.model.matches
            found[name] = space.counts[n], matches.ids[1 : matches.size[0]].copy()
        elif name in engine.vector_channels:
            found[name] = space.counts[n], search.candidates[space.pool.sources[: len(search.candidates)] >> n & 1 > 0]
    return found


def overlaps(engine, users):
    """For each vector channel, the share of the exact best eligible items that it finds for a default list."""
    shares, offered = defaultdict(list), engine.store.offered(engine.stats().clock)
    for user in users[-QUERIES:]:
        had = [entry.item for entry in engine.history(user, SEEN_KEPT) if entry.kind != IMPRESSION]
        for name, (count, rows) in found_for_list(engine, user).items():
            if count:
                vectors = engine.channels[name].index.vectors[: len(offered)]
                scores = np.where(offered, vectors @ engine.query_vector(name, Request(user=user)), -np.inf)
                scores[engine.store.items.rows(had)] = -np.inf
                shares[name].append(overlap_of(scores[rows], scores, count))
    means = {f"Overlap, `{name}`": float(np.mean(of_users)) for name, of_users in shares.items()}
    return {"Index overlap": min(means.values()), **means}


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
        cells = {"Events a user": 1 + size.warm_up / size.users, **cells, **overlaps(engine, users)}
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
