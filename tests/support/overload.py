"""Asks a worker for several times what it can answer, while it learns. `python -m tests.support.overload`."""

import argparse
import asyncio
import contextlib
import json
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from tests.support.broker import Broker
from tests.support.clicks import clicks
from tests.support.faults import processes_of
from tests.support.workers import START_SECONDS, Deployment, wait_for

USERS, ITEMS = 20_000, 5000
EVENTS_PER_SECOND = 300
CONNECTIONS = 2000  # the most that the callers hold open
MAX_LAG_SECONDS, MAX_PROBE_SECONDS, MAX_BYTES = 5, 1, 3e9
ZEROS = b"[" + b"0," * 8_000_000 + b"0]"


def peak_memory(worker):
    """The sum of each of its processes' highest resident size, so at least what a cap would ever have counted."""
    total = 0
    for pid in processes_of(worker):
        with contextlib.suppress(OSError, TypeError):
            total += 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    return total


def posted(path, body):
    return b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (path.encode(), len(body), body)


def usual_request(draw, many):
    """For a hundred lists, or for one."""
    users = [f"u{n}" for n in draw.sample(range(USERS), 100)]
    if many:
        return posted("/candidates", json.dumps({"users": users}).encode())
    return f"GET /candidates/{users[0]} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


class Overload:
    def __init__(self, deployment, worker):
        self.deployment, self.worker, self.random = deployment, worker, random.Random(0)
        self.statuses, self.sent = Counter(), 0
        self.lag = self.probe = self.memory = 0  # the highest
        self._producer = deployment.producer()
        self._address, self._idle, self._calling = worker.url.removeprefix("http://").split(":"), [], 0
        self._usual = [usual_request(self.random, many=n % 2) for n in range(2000)]

    def learn(self, count):
        for event in clicks(count, users=USERS, items=ITEMS, first=self.sent):
            self._producer.produce(self.deployment.topic("events"), json.dumps(event), event["user"])
        self._producer.poll(0)
        self.sent += count

    @contextlib.asynccontextmanager
    async def connection(self):
        """An idle one, or else a new one. A client library would take more of the machine than the worker does."""
        streams = self._idle.pop() if self._idle else await asyncio.open_connection(*self._address)
        yield streams
        self._idle.append(streams)

    async def call(self, request):
        async with self.connection() as (reader, writer):
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            if length := re.search(rb"Content-Length: (\d+)", head):
                await reader.readexactly(int(length[1]))
            else:
                while len(await reader.readexactly(int(await reader.readline(), 16) + 2)) > 2:
                    pass
        status = int(head.split()[1])
        assert status != 429 or b"Retry-After" in head
        return status

    async def usual_call(self):
        self._calling += 1
        status = await self.call(self.random.choice(self._usual))
        self.statuses[status], self._calling = self.statuses[status] + 1, self._calling - 1

    async def capacity(self, seconds):
        """The calls a second that it answers, when a few callers each wait for their answer."""

        async def caller():
            while time.monotonic() < deadline:
                await self.usual_call()

        deadline = time.monotonic() + seconds
        await asyncio.gather(*(caller() for _ in range(4)))
        answered, self.statuses = self.statuses[200], Counter()
        return answered / seconds

    async def flood(self, rate, seconds):
        """Callers who do not wait for each other, with the largest calls and stalled uploads among them."""
        largest = posted("/candidates", json.dumps({"users": [f"u{n}" for n in range(1000)], "k": 1000}).encode())
        heavy = [*[largest] * 4, posted("/events", ZEROS), posted("/candidates", ZEROS)]
        began, made, rounds = time.monotonic(), 0, 0
        async with asyncio.TaskGroup() as calls:
            while (elapsed := time.monotonic() - began) < seconds:
                for _ in range(min(int(rate * elapsed) - made, CONNECTIONS - self._calling)):
                    calls.create_task(self.usual_call())
                    made += 1
                if elapsed > 20 * rounds:
                    rounds += 1
                    print(f"{elapsed:3.0f} s: {self.summary()}", flush=True)
                    for request in heavy:
                        calls.create_task(self.call(request))
                    calls.create_task(self.stall())
                await asyncio.sleep(0.01)

    def summary(self):
        self.memory = peak_memory(self.worker)
        return (
            f"statuses {dict(self.statuses)}, highest lag {self.lag:.2f} s, slowest /healthz {self.probe:.2f} s, "
            f"peak memory {self.memory / 1e9:.2f} GB"
        )

    async def stall(self):
        reader, writer = await asyncio.open_connection(*self._address)
        with contextlib.closing(writer):
            writer.write(posted("/events", ZEROS)[:1_000_000])
            assert (await reader.readline()).split()[1] == b"408"

    def feed(self, finished):
        began, before = time.monotonic(), self.sent
        while not finished.wait(0.05):
            self.learn(int(EVENTS_PER_SECOND * (time.monotonic() - began)) + before - self.sent)

    def watch(self, finished):
        """Each probe has a new connection, as an orchestrator's does."""
        while not finished.wait(0.5):
            began = time.monotonic()
            self.worker.get("/healthz")
            self.probe = max(self.probe, time.monotonic() - began)
            self.lag = max(self.lag, self.worker.get("/status")["lags"]["seconds"])

    async def run(self, seconds, factor):
        """Gives the capacity, which is measured while the worker has nothing else to do."""
        capacity, finished = await self.capacity(min(5, seconds / 4)), threading.Event()
        print(f"The capacity is {capacity:.0f} calls a second", flush=True)
        beside = asyncio.gather(*(asyncio.to_thread(task, finished) for task in (self.feed, self.watch)))
        try:
            await self.flood(factor * capacity, seconds)
        finally:
            finished.set()
        await beside
        for _, writer in self._idle:
            writer.close()
        assert self._producer.flush(60) == 0
        self.worker.wait(events=self.sent, lag=0)
        self.memory = peak_memory(self.worker)
        return capacity


def overloaded(deployment, seconds, factor=5, env=None):
    """A worker that has learned a shop, after the flood. Gives what was measured, and the capacity."""
    overload = Overload(deployment, deployment.serve(env=env))
    overload.learn(50_000)
    overload.worker.wait(300, events=50_000, lag=0)
    wait_for(lambda: (overload.worker.status()["milvus"] or {"complete": True})["complete"], "Milvus", START_SECONDS)
    return overload, asyncio.run(overload.run(seconds, factor))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--factor", type=float, default=5, help="times the capacity, which is measured first")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="freshrecall-overload-") as folder,
        Broker(Path(folder) / "kafka") as broker,
        Deployment(broker.address, folder) as deployment,
    ):
        seen, capacity = overloaded(deployment, args.seconds, args.factor, {"FRESHRECALL_MILVUS_ENABLED": "true"})
        summary = seen.summary()
    print(
        f"Made {seen.statuses.total() / args.seconds / capacity:.1f} times the capacity: {summary}. "
        f"All {seen.sent:,} events were learned"
    )
    if seen.lag > MAX_LAG_SECONDS or seen.probe > MAX_PROBE_SECONDS or seen.memory > MAX_BYTES:
        sys.exit(f"That is over {MAX_LAG_SECONDS} s of lag, {MAX_PROBE_SECONDS} s a probe, or {MAX_BYTES / 1e9:g} GB")


if __name__ == "__main__":
    main()
