"""A whole worker under steady traffic: click to candidate, vector to Milvus, and HTTP reads."""

import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, wait

import msgspec
import numpy as np

from benchmarks import clients
from benchmarks.site import deployed, megabytes, seeded_worker, settle, start, usage
from benchmarks.workload import RATE, as_json, prepared
from freshrecall.streams.clock import now_ms

READS = 1000  # a second
READ_SHARE = 1 / 6  # of `--seconds`: the length of a run of reads
WARM_UP_SHARE = 1 / 4  # and of the one that is not counted, in which the broker's JVM compiles its paths
LEAD_SECONDS = 2  # for the clients to connect


def traffic(deployment, shop, seconds):
    events = shop.events(int(seconds * RATE))
    deployment.send(msgspec.to_builtins(shop.arrivals()), "catalog", "item")
    return events.users, as_json(events, now_ms())


def freshness(pool, deployment, worker, shop, seconds):
    users, messages = traffic(deployment, shop, seconds)
    before, began, brokers = settle(worker), time.time() + LEAD_SECONDS, deployment.brokers
    # Only a user's first click is timed: the first list that follows cannot be for any other.
    due = {user: began + number / RATE for number, user in reversed(list(enumerate(users)))}
    lists = pool.submit(clients.first_lists, brokers, deployment.topic("candidates"), len(due), began + seconds + 120)
    sender = pool.submit(clients.clicks, brokers, deployment.topic("events"), messages, RATE, began)
    milvus = before["milvus"]
    place = milvus["uri"], next(iter(milvus["collections"].values()))
    probe = pool.submit(clients.vectors, brokers, deployment.topic("catalog"), *place, began, seconds)
    samples = [usage(worker, before)]
    while wait([sender], 0.5).not_done:
        samples.append(usage(worker, before))
    sender.result()
    arrived = lists.result()
    assert arrived.keys() == due.keys(), "every user must get a list"
    latency = [1000 * (arrived[user] - since) for user, since in due.items()]
    after = worker.get("/status")
    return {
        "Click to list p50, ms": np.percentile(latency, 50),
        "Click to list p99, ms": np.percentile(latency, 99),
        "Checkpoints meanwhile": after["checkpoint"]["written"] - before["checkpoint"]["written"],
        "Vector in Milvus p99, s": np.percentile(probe.result(), 99),
        "Worker, cores": (samples[-1]["worker"][1] - samples[0]["worker"][1]) / seconds,
        "Worker, MB": max(sample["worker"][0] for sample in samples),
        "Milvus Lite, cores": (samples[-1]["milvus"][1] - samples[0]["milvus"][1]) / seconds,
        "Milvus Lite, MB": max(sample["milvus"][0] for sample in samples),
        "Peak memory with Milvus Lite, MB": max(map(megabytes, samples)),
    }


def reads(pool, deployment, worker, shop, seconds):
    """Reads for users who are clicking, beside the same rate of clicks."""
    users, messages = traffic(deployment, shop, seconds)
    paths = [f"/candidates/{user}" for user in users[:: RATE // READS]]
    before, began = settle(worker), time.time() + LEAD_SECONDS / 2
    sender = pool.submit(clients.clicks, deployment.brokers, deployment.topic("events"), messages, RATE, began)
    latency, refusals = pool.submit(clients.requests, worker.url, paths, READS, began).result()
    sender.result()
    after = worker.get("/status")
    return {f"GET /candidates p{rank}, ms": 1000 * np.percentile(latency, rank) for rank in (50, 90, 99)} | {
        "Reads refused": refusals,
        "Checkpoints during those reads": after["checkpoint"]["written"] - before["checkpoint"]["written"],
        "Lists behind after those reads, s": after["lags"]["seconds"],
    }


def run(bench):
    """At the main size only."""
    snapshot, shop = prepared(bench.size, bench.work)
    cells = defaultdict(list)
    with deployed(bench) as deployment, ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        worker = seeded_worker(deployment, snapshot)
        start(worker)
        reads(pool, deployment, worker, shop, WARM_UP_SHARE * bench.seconds)
        for measure, share in [(freshness, 1), (reads, READ_SHARE)] * bench.repeats:
            for name, value in measure(pool, deployment, worker, shop, share * bench.seconds).items():
                cells[name].append(float(value))
    for name, values in cells.items():
        bench.results.add("live", name, {str(bench.size): values})
