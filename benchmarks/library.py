"""The Python API, one event at a time and in bulk, on a new model and on a large one, and beside release 0.1.0."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.peers.candidates_for import THREADS
from benchmarks.workload import RATE, log_file, prepared, timed
from freshrecall.ops.demo.simulator import Shop
from freshrecall.ops.notebook import Recommender
from tests.support.released import installed

SINGLES = 2000
USERS_PER_CALL = 10_000
PEER = Path(__file__).parent / "peers" / "candidates_for.py"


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


def shop_files(size, folder):
    """A catalogue and a log that ends now."""
    shop = Shop(size.items, size.users, new_items=0, rate=RATE, start=int(1000 * (time.time() - size.warm_up / RATE)))
    catalogue = folder / "catalogue.csv"
    pd.DataFrame({"item": record.item, **record.features} for record in shop.catalogue()).to_csv(catalogue, index=False)
    return catalogue, log_file(folder / "log.csv", shop, size.warm_up)


def beside_release(bench):
    """Each build learns the same files under its own defaults. They then take turns to list for the same users."""
    try:
        pythons = installed("0.1.0").python, sys.executable
    except pytest.skip.Exception as reason:
        print(f"  skipped: {reason}")
        return
    files = shop_files(bench.size, bench.work)
    latest_first, calls = pd.read_csv(files[1])["user"][::-1].unique(), 1 + bench.repeats
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        peers = [stack.enter_context(subprocess.Popen([python, "-P", PEER, *files], **pipes)) for python in pythons]
        assert [int(peer.stdout.readline()) for peer in peers] == [bench.size.warm_up] * 2, "both must learn it all"

        def rate(peer, call):
            print(json.dumps(latest_first[call::calls][:USERS_PER_CALL].tolist()), file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        _, *repeats = [[rate(peer, call) for peer in peers] for call in range(calls)]  # the first loads kernels
    then, now = map(list, zip(*repeats, strict=True))
    bench.results.add("release", "Release 0.1.0", {"Threads": 1, "Lists of 50/s": then})
    times = [ours / theirs for theirs, ours in repeats]
    bench.results.add("release", "This build", {"Threads": THREADS, "Lists of 50/s": now, "Times 0.1.0": times})


def run(bench):
    beside_release(bench)
    snapshot, shop = prepared(bench.size, bench.work)
    for column, found in {
        "A new model, records/s": rates(bench, Recommender(), Shop(seed=7), bench.events // 400),
        f"{bench.size}, records/s": rates(bench, Recommender.load(snapshot), shop, bench.events // 20),
    }.items():
        for name, values in found.items():
            bench.results.add("library", name, {column: values})
