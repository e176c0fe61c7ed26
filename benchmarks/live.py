"""A whole worker under steady traffic: click to candidate, vector to Milvus, and HTTP reads."""

import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial

import msgspec
import numpy as np

from benchmarks import clients
from benchmarks.site import deployed, seeded_worker, settle, start, usage
from benchmarks.workload import RATE, as_json, prepared
from freshrecall.streams.clock import now_ms

READS = 1000  # a second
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
    }


def reads(pool, deployment, worker, shop, seconds, rate=RATE):
    users, messages = traffic(deployment, shop, seconds * rate / RATE)
    paths = [f"/candidates/{user}" for user in users[:: rate // READS]]
    began = time.time() + 0.5
    sender = pool.submit(clients.clicks, deployment.brokers, deployment.topic("events"), messages, rate, began)
    latency = 1000 * np.array(pool.submit(clients.requests, worker.url, paths, READS, began).result())
    sender.result()
    beside = "" if rate == RATE else f" beside {rate:,} clicks/s"
    found = {f"GET /candidates p{rank}{beside}, ms": np.percentile(latency, rank) for rank in (50, 90)}
    return found | {f"Lists behind after those reads{beside}, s": worker.get("/status")["lags"]["seconds"]}


def run(bench):
    for size in bench.sizes:
        snapshot, shop = prepared(size, bench.work)
        cells = defaultdict(list)
        with deployed(bench) as deployment, ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
            worker = seeded_worker(deployment, snapshot)
            start(worker)
            settle(worker)
            reads(
                pool, deployment, worker, shop, 20 if size == bench.size else 2
            )  # the broker's JVM compiles its paths
            main = size == bench.size
            plan = [(freshness, bench.seconds)] * bench.repeats if main else [(freshness, bench.seconds / 4)]
            asking = [reads, partial(reads, rate=READS)] * bench.repeats if main else [reads]
            for measure, seconds in plan + [(one, min(5, bench.seconds)) for one in asking]:
                for name, value in measure(pool, deployment, worker, shop, seconds).items():
                    cells[name].append(float(value))
        for name, values in cells.items():
            bench.results.add("live", name, {str(size): values})
