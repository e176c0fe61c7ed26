"""A whole worker starts with a backlog on Kafka: its restart, its learning, and the lists that follow."""

import time
from collections import defaultdict

from benchmarks.site import TIMEOUT_SECONDS, deployed, megabytes, seeded_worker, start, usage
from benchmarks.workload import prepared, produce


def drain(workers, events):
    """Follows /status until `events` in all are learned and the lag is 0.

    Gives samples of (time, events, lists, MB without Milvus Lite, MB with it).
    """
    samples, deadline = [], time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        statuses = [worker.get("/status") for worker in workers]
        learned, lists = min(s["events"] for s in statuses), sum(s["lists"] for s in statuses)
        at, used = time.perf_counter(), usage(workers[0], statuses[0])
        samples.append((at, learned, lists, used["worker"][0], megabytes(used)))
        if learned >= events and not any(status["lag"] for status in statuses):
            return samples
        time.sleep(0.2)
    raise TimeoutError(statuses)


def rates(samples, before):
    """Learning is timed from its first progress. Lists are timed from when it ends until the last is delivered."""
    last = samples[-1]
    learned = next(sample for sample in samples if sample[1] == last[1])
    delivered = next(sample for sample in samples if sample[2] == last[2])
    first = next(sample for sample in samples if sample[1] > before)
    assert first[1] < learned[1], "the backlog is too short to time: raise --events"
    found = {"Learning, events/s": (learned[1] - first[1]) / (learned[0] - first[0])}
    if delivered[0] > learned[0]:
        found["Lists of 50 delivered/s"] = (delivered[2] - learned[2]) / (delivered[0] - learned[0])
    found["Until lag 0, events/s"] = (last[1] - first[1]) / (last[0] - first[0])
    return found


def until_published(worker):
    """Publishing is held back in a backlog. Gives the seconds until Milvus Lite has caught up, and the peak MB."""
    began, peak = time.monotonic(), 0
    while (seconds := time.monotonic() - began) < TIMEOUT_SECONDS:
        status = worker.get("/status")
        peak = max(peak, megabytes(usage(worker, status)))
        if status["milvus"]["complete"] and status["milvus"]["behind_seconds"] < seconds:
            return seconds, peak
        time.sleep(0.2)
    raise TimeoutError(status)


def run(bench):
    for size in bench.sizes:
        snapshot, shop = prepared(size, bench.work)
        count = bench.events if size == bench.size else bench.events // 4
        cells, events = defaultdict(list), size.users + size.warm_up
        with deployed(bench) as deployment:
            worker = seeded_worker(deployment, snapshot)
            for _ in range(bench.repeats):
                produce(deployment, shop, count)
                ready = start(worker)
                samples = drain([worker], events + count)
                assert samples[-1][1] == events + count, "every event must count once"
                publishing, peak = until_published(worker)
                assert worker.stop() == 0, worker.log()
                found = {
                    "Restart to ready, s": ready,
                    "Milvus Lite is current, s after lag 0": publishing,
                    "Peak memory with Milvus Lite, MB": max(peak, *(sample[4] for sample in samples)),
                    "Without it, MB": max(sample[3] for sample in samples),
                }
                for name, value in (rates(samples, events) | found).items():
                    cells[name].append(value)
                events += count
        bench.results.add("backlog", str(size), {"Backlog": count, **cells})
