"""Every other way into a running worker, at the main size, and how lists divide between two workers."""

import http.client
import json
import subprocess
import sys
import time
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from benchmarks.backlog import drain
from benchmarks.site import TIMEOUT_SECONDS, deployed, seeded_worker, settle, start
from benchmarks.workload import as_json, log_file, prepared, produce
from freshrecall.ops.demo.simulator import SHELF, Shop
from freshrecall.streams.clock import now_ms
from tests.support.workers import wait_for

QUEUED = 50_000  # messages in the producer, which refuses more than twice as many


def command(*arguments, **options):
    """Gives the seconds that `freshrecall` took, from launch."""
    line = [sys.executable, "-m", "freshrecall.ops.cli", *map(str, arguments)]
    began = time.perf_counter()
    done = subprocess.run(line, capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()
    return time.perf_counter() - began


def over_http(worker, calls):
    """Gives the seconds for (path, body) calls, one after another on one connection."""
    connection, began = http.client.HTTPConnection(worker.url.removeprefix("http://")), time.perf_counter()
    for path, body in calls:
        connection.request("POST" if body else "GET", path, body)
        response = connection.getresponse()
        assert (response.status, content := response.read())[0] == 200, content
    connection.close()
    return time.perf_counter() - began


def idle(worker, seq=0):
    """The lag is measured now and then, so 0 counts only once the engine has reached `seq`."""

    def reached():
        status = worker.get("/status")
        return status["seq"] >= seq and status["lag"] == 0

    wait_for(reached, "lag 0", TIMEOUT_SECONDS)


def http_rates(bench, worker, shop):
    def posts(calls, size):
        events = [value for _, value in as_json(shop.events(calls * size), now_ms())]
        return [("/events", b"\n".join(events[at : at + size])) for at in range(0, len(events), size)]

    def gets(path, column):
        return [(path.format(quote(name, safe="")), None) for name in getattr(shop.events(300), column)]

    def many_users():
        return [("/candidates", json.dumps({"users": shop.events(500).users}).encode()) for _ in range(4)]

    ways = {
        "`POST /events`, 1 in a call": (1, lambda: posts(200, 1)),
        "`POST /events`, 5,000 in a call": (5000, lambda: posts(4, 5000)),
        "`GET /candidates`": (1, lambda: gets("/candidates/{}", "users")),
        "`GET /candidates`, filtered": (1, lambda: gets("/candidates/{}?filter.category=toys", "users")),
        "`GET /items/{item}/similar`": (1, lambda: gets("/items/{}/similar", "items")),
        "`POST /candidates`, 500 users in a call": (500, many_users),
    }
    for name, (size, make) in ways.items():
        rates = []
        for _ in range(bench.repeats):
            idle(worker)
            rates.append(size * len(calls := make()) / over_http(worker, calls))
        bench.results.add("interfaces", name, {"Records": size * len(calls), "Records/s": rates})


def kafka_rates(bench, deployment, worker, shop):
    producer = deployment.producer(linger_ms=5)  # made once, since a new one takes half a second to get its id

    def requests(count):
        records = [{"type": "request", "id": str(n), "user": user} for n, user in enumerate(shop.events(count).users)]
        answered, began = worker.get("/status")["requests"] + count, time.perf_counter()
        deployment.send(records, "requests", producer=producer)
        wait_for(lambda: worker.get("/status")["requests"] >= answered, "replies", TIMEOUT_SECONDS)
        return time.perf_counter() - began

    with deployed(bench) as unread:

        def send(count):
            log = unread.folder / f"{count}.csv"
            log = log if log.exists() else log_file(log, Shop(bench.size.items, bench.size.users), count)
            return command("send", log, "--again", "--brokers", unread.brokers, "--prefix", unread.prefix)

        for name, count, measure in (
            ("The requests topic", bench.events // 50, requests),
            ("`send`, a small CSV file, from launch", bench.events // 200, send),
            ("`send`, a large one", bench.events // 2, send),
        ):
            idle(worker)
            rates = [count / measure(count) for _ in range(bench.repeats)]
            bench.results.add("interfaces", name, {"Records": count, "Records/s": rates})


def catalogue_rate(bench, deployment, worker):
    """Each repeat adds to the catalogue. The producer shares the cores, so its messages are encoded beforehand."""
    producer, topic = deployment.producer(linger_ms=20, compression_type="lz4"), deployment.topic("catalog")
    records, rates = list(Shop(max(bench.events // 10, SHELF)).catalogue()), []
    wait_for(lambda: worker.get("/status")["partitions"].get(topic), "the catalogue's partition")
    for repeat in range(bench.repeats):
        renamed = (replace(record, item=f"{record.item} of {repeat}") for record in records)
        messages = [(msgspec.json.encode(record), record.item) for record in renamed]
        idle(worker)
        seq, began = worker.get("/status")["seq"], time.perf_counter()
        for value, key in messages:
            while len(producer) >= QUEUED:
                producer.poll(0.01)
            producer.produce(topic, value, key)
        assert producer.flush(TIMEOUT_SECONDS) == 0
        idle(worker, seq + len(messages))
        rates.append(len(messages) / (time.perf_counter() - began))
    cells = {"Records": len(records), "Records/s": rates}
    bench.results.add("interfaces", "New items on the catalogue topic, until lag 0", cells)


def snapshots(bench, deployment, worker):
    path, folder = deployment.folder / "snapshot", deployment.folder / "restored"
    for name, arguments in {
        "`snapshot`, from a running worker": ("snapshot", path, "--from", worker.url),
        "`restore`, from the file": ("restore", path, "--data-dir", folder, "--replace"),
    }.items():
        seconds = [command(*arguments) for _ in range(bench.repeats)]
        bench.results.add("snapshots", name, {"MB": path.stat().st_size / 1e6, "Seconds": seconds})


def division(bench, deployment, workers, shop):
    """Both workers learn every event, and each makes the lists for its partitions."""
    wait_for(
        lambda: all(w.get("/status")["partitions"].get(deployment.topic("events")) for w in workers), "a rebalance"
    )
    before = [settle(worker) for worker in workers]
    produce(deployment, shop, bench.events // 10)
    drain(workers, before[0]["events"] + bench.events // 10)
    after = [worker.get("/status") for worker in workers]
    lists = [now["lists"] - then["lists"] for then, now in zip(before, after, strict=True)]
    assert workers[0].get("/digest") == workers[1].get("/digest")
    for number, status in enumerate(after):
        cells = {
            "Partitions": len(status["partitions"][deployment.topic("events")]),
            "Events learned": status["events"] - before[number]["events"],
            "Lists delivered": lists[number],
            "Share of the lists": lists[number] / sum(lists),
        }
        bench.results.add("division", f"Worker {number + 1}", cells)


def run(bench):
    snapshot, shop = prepared(bench.size, bench.work)
    with deployed(bench) as deployment:
        worker = seeded_worker(deployment, snapshot)
        start(worker)
        settle(worker)
        http_rates(bench, worker, shop)
        snapshots(bench, deployment, worker)
        kafka_rates(bench, deployment, worker, shop)
        second = seeded_worker(deployment, worker.url)
        start(second)
        division(bench, deployment, [worker, second], shop)
        second.stop()
        catalogue_rate(bench, deployment, worker)  # last, since it leaves a far larger state
