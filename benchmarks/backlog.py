"""A whole worker starts with a backlog on Kafka: its restart, its learning, and the lists that follow."""

import time
from collections import defaultdict

from benchmarks.site import TIMEOUT_SECONDS, deployed, seeded_worker, start, usage
from benchmarks.workload import prepared, produce


def drain(workers, events):
    """Follows /status until `events` in all are learned and the lag is 0. Gives (time, events, lists, MB) samples."""
    samples, deadline = [], time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        statuses = [worker.get("/status") for worker in workers]
        learned, lists = min(s["events"] for s in statuses), sum(s["lists"] for s in statuses)
        samples.append((time.perf_counter(), learned, lists, usage(workers[0], statuses[0])["worker"][0]))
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
                assert worker.stop() == 0, worker.log()
                found = {"Restart to ready, s": ready, "Peak memory, MB": max(sample[3] for sample in samples)}
                for name, value in (rates(samples, events) | found).items():
                    cells[name].append(value)
                events += count
        bench.results.add("backlog", str(size), {"Backlog": count, **cells})
