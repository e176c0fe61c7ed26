"""Asks a worker for several times what it can answer, while it learns. `python -m tests.support.overload`."""

import argparse
import asyncio
import contextlib
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp

from tests.support.broker import Broker
from tests.support.clicks import clicks
from tests.support.faults import processes_of
from tests.support.workers import Deployment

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


class Overload:
    def __init__(self, deployment, worker):
        self.deployment, self.worker, self.random = deployment, worker, random.Random(0)
        self.statuses, self.sent = Counter(), 0
        self.lag = self.probe = self.memory = 0  # the highest
        self._producer = deployment.producer()

    def learn(self, count):
        for event in clicks(count, users=USERS, items=ITEMS, first=self.sent):
            self._producer.produce(self.deployment.topic("events"), json.dumps(event), event["user"])
        self._producer.poll(0)
        self.sent += count

    async def call(self, session, path, body=None):
        async with session.request("POST" if body else "GET", self.worker.url + path, data=body) as response:
            async for _ in response.content.iter_any():
                pass
            assert response.status != 429 or response.headers["Retry-After"]
            return response.status

    async def usual_call(self, session):
        """Half ask for one list, and half for a hundred."""
        users = [f"u{n}" for n in self.random.sample(range(USERS), 100)]
        request = (
            (f"/candidates/{users[0]}",)
            if self.random.random() < 0.5
            else ("/candidates", json.dumps({"users": users}))
        )
        self.statuses[await self.call(session, *request)] += 1

    async def capacity(self, session, seconds):
        """The calls a second that it answers, when a few callers each wait for their answer."""

        async def caller():
            while time.monotonic() < deadline:
                await self.usual_call(session)

        deadline = time.monotonic() + seconds
        await asyncio.gather(*(caller() for _ in range(4)))
        answered, self.statuses = self.statuses[200], Counter()
        return answered / seconds

    async def flood(self, session, rate, seconds):
        """Callers who do not wait for each other, with the largest calls and stalled uploads among them."""
        largest = json.dumps({"users": [f"u{n}" for n in range(1000)], "k": 1000})
        began, made, rounds = time.monotonic(), 0, 0
        async with asyncio.TaskGroup() as calls:
            while (elapsed := time.monotonic() - began) < seconds:
                for _ in range(int(rate * elapsed) - made):
                    calls.create_task(self.usual_call(session))
                    made += 1
                if elapsed > 20 * rounds:
                    rounds += 1
                    print(f"{elapsed:3.0f} s: {self.summary()}", flush=True)
                    for path, body in [("/candidates", largest)] * 4 + [("/events", ZEROS), ("/candidates", ZEROS)]:
                        calls.create_task(self.call(session, path, body))
                    calls.create_task(self.stall())
                await asyncio.sleep(0.01)

    def summary(self):
        self.memory = peak_memory(self.worker)
        return (
            f"statuses {dict(self.statuses)}, highest lag {self.lag:.2f} s, slowest /healthz {self.probe:.2f} s, "
            f"peak memory {self.memory / 1e9:.2f} GB"
        )

    async def stall(self):
        reader, writer = await asyncio.open_connection(*self.worker.url.removeprefix("http://").split(":"))
        with contextlib.closing(writer):
            writer.write(b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n" + b" " * 10**6)
            assert (await reader.readline()).split()[1] == b"408"

    async def feed(self):
        began, before = time.monotonic(), self.sent
        while True:
            self.learn(int(EVENTS_PER_SECOND * (time.monotonic() - began)) + before - self.sent)
            await asyncio.sleep(0.05)

    async def watch(self):
        """Each probe has a new connection, as an orchestrator's does."""
        while True:
            began = time.monotonic()
            async with aiohttp.ClientSession() as session:
                assert await self.call(session, "/healthz") == 200
                self.probe = max(self.probe, time.monotonic() - began)
                async with session.get(f"{self.worker.url}/status") as response:
                    self.lag = max(self.lag, (await response.json())["lags"]["seconds"])
            await asyncio.sleep(0.5)

    async def run(self, seconds, factor):
        """Gives the capacity."""
        connector, timeout = aiohttp.TCPConnector(limit=CONNECTIONS), aiohttp.ClientTimeout(total=None)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session, asyncio.TaskGroup() as tasks:
            feeding = tasks.create_task(self.feed())
            capacity = await self.capacity(session, min(10, seconds / 4))
            watching = tasks.create_task(self.watch())
            await self.flood(session, factor * capacity, seconds)
            feeding.cancel(), watching.cancel()
        self.memory = peak_memory(self.worker)
        assert self._producer.flush(60) == 0
        self.worker.wait(events=self.sent, lag=0)
        return capacity


def overloaded(deployment, seconds, factor=5, env=None):
    """A worker that has learned a shop, after the flood. Gives what was measured, and the capacity."""
    overload = Overload(deployment, deployment.serve(env=env))
    overload.learn(50_000)
    overload.worker.wait(300, events=50_000, lag=0)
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
        f"Capacity {capacity:.0f} calls a second, made {seen.statuses.total() / args.seconds:.0f} a second: {summary}. "
        f"All {seen.sent:,} events were learned"
    )
    if seen.lag > MAX_LAG_SECONDS or seen.probe > MAX_PROBE_SECONDS or seen.memory > MAX_BYTES:
        sys.exit(f"That is over {MAX_LAG_SECONDS} s of lag, {MAX_PROBE_SECONDS} s a probe, or {MAX_BYTES / 1e9:g} GB")


if __name__ == "__main__":
    main()
