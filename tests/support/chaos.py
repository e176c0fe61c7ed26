"""Seeded faults on three workers under load. `python -m tests.support.chaos --events 1000000 --faults 60`."""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewPartitions

from tests.support.broker import Broker
from tests.support.chaos_check import check_promise
from tests.support.clicks import clicks
from tests.support.workers import START_SECONDS, Deployment, wait_for

SESSION_SECONDS = 2
CRASHES = [
    "crash after dead letters",
    "crash after appending",
    "crash while applying",
    "crash before lists",
    "crash after lists",
    "crash before committing",
    "crash after committing",
    "crash in a checkpoint",
    "crash after a checkpoint",
]


def processes_of(worker):
    """The command line of each live process in the worker's process group, by process id."""
    table = subprocess.run(["ps", "-Aww", "-o", "pid=,pgid=,stat=,args="], capture_output=True, text=True, check=True)
    rows = (line.split(None, 3) for line in table.stdout.splitlines())
    return {int(row[0]): row[3] for row in rows if int(row[1]) == worker.process.pid and row[2][0] != "Z"}


def damage_checkpoints(data_dir):
    """Overwrites stored pages. Damage to a table's index would stop RocksDB from opening, and the worker with it."""
    for table in data_dir.glob("checkpoints/*.sst"):
        if table.stat().st_size > 100_000:
            with table.open("r+b") as file:
                file.seek(table.stat().st_size // 3)
                file.write(b"\xa5" * 64)


def plantable(deployment, *arguments, env=None):
    """A worker whose `faults` folder arms the faults in planted/sitecustomize.py."""
    worker = deployment.worker(*arguments, env=env)
    worker.faults = worker.data_dir.parent / "faults"
    worker.faults.mkdir()
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent / "planted"), os.environ.get("PYTHONPATH")]))
    worker.env |= {"PYTHONPATH": path, "FRESHRECALL_TEST_FAULTS": str(worker.faults)}
    return worker


class Chaos:
    def __init__(self, broker, deployment, seed, keep_repeats=False, checkpoint_seconds=1.5):
        self.broker, self.deployment, self.random = broker, deployment, random.Random(seed)
        env = {
            "FRESHRECALL_KAFKA_SESSION_TIMEOUT": str(SESSION_SECONDS),
            "FRESHRECALL_WORKER_CHECKPOINT_SECONDS": str(checkpoint_seconds),
        }
        self.workers = [plantable(deployment, env=env) for _ in range(3)]
        for worker in self.workers * keep_repeats:
            (worker.faults / "keep repeats").touch()
        self.partitions = 6
        self.faults = {name: partial(self.crash_at, name) for name in CRASHES} | {
            "kill -9 the worker": partial(self.restart, signal.SIGKILL),
            "kill -9 all its processes": self.kill_all,
            "SIGTERM": partial(self.restart, signal.SIGTERM),
            "kill -9 its intake": self.kill_intake,
            "freeze the worker": lambda worker: self.freeze(worker.process.send_signal),
            "freeze all its processes": lambda worker: self.freeze(worker.signal_all),
            "lose a block": partial(self.fire, "lose a block"),
            "lose its data folder": lambda worker: self.kill_all(worker, shutil.rmtree),
            "damage its checkpoints": lambda worker: self.kill_all(worker, damage_checkpoints),
            "add a partition": self.add_partition,
            "kill -9 the broker": self.restart_broker,
        }

    def fire(self, name, worker):
        (worker.faults / name).touch()
        wait_for(lambda: not (worker.faults / name).exists(), f"`{name}` to fire in {worker.log_file}", 120)

    def crash_at(self, name, worker):
        self.fire(name, worker)
        assert worker.process.wait(30) == -signal.SIGKILL
        worker.start()

    def restart(self, how, worker):
        assert worker.stop(how) == (0 if how == signal.SIGTERM else -how), worker.log()[-4000:]
        wait_for(lambda: not processes_of(worker), "the worker's children to exit")
        worker.start()

    def kill_all(self, worker, then=lambda folder: None):
        worker.signal_all(signal.SIGKILL)
        worker.process.wait()
        then(worker.data_dir)
        worker.start()

    def kill_intake(self, worker):
        for pid, command in processes_of(worker).items():
            if "streams.intake" in command:
                os.kill(pid, signal.SIGKILL)

    def freeze(self, send):
        send(signal.SIGSTOP)
        time.sleep(SESSION_SECONDS + self.random.uniform(1, 2))
        send(signal.SIGCONT)

    def add_partition(self, _):
        self.partitions += 1
        admin, topic = AdminClient({"bootstrap.servers": self.broker.address}), self.deployment.topic("events")
        admin.create_partitions([NewPartitions(topic, self.partitions)])[topic].result()

    def restart_broker(self, _):
        self.broker.stop()
        self.broker.start()

    def schedule(self, count):
        """Every kind comes once before any comes again."""
        names = []
        while len(names) < count:
            names += self.random.sample(sorted(self.faults), len(self.faults))
        return names[:count]

    def run(self, events, schedule, report=print):
        for worker in self.workers:
            worker.start()
        for worker in self.workers:
            worker.wait(START_SECONDS)
        sent = list(
            clicks(events, users=max(500, events // 20), items=max(500, events // 50), seed=self.random.random())
        )
        self.allowed = 0
        with ThreadPoolExecutor() as pool:
            feeding = pool.submit(self.feed, sent)
            try:
                for number, name in enumerate(schedule, 1):
                    self.allowed = events * number // (len(schedule) + 1)
                    time.sleep(self.random.uniform(0, 0.5))
                    victim = self.random.choice(wait_for(self.working, "a worker with partitions", START_SECONDS))
                    report(f"{number:3} {name}: worker {self.workers.index(victim)}")
                    self.faults[name](victim)
            finally:
                self.allowed = None
            bad = feeding.result()
        repeats = check_promise(self.deployment, self.workers, sent)
        letters = {message.value() for message in self.deployment.read("dead-letters")}
        assert letters == bad
        return repeats

    def working(self):
        statuses = [worker.status() or {} for worker in self.workers]
        topic = self.deployment.topic("events")
        return [w for w, s in zip(self.workers, statuses, strict=True) if s.get("ready") and topic in s["partitions"]]

    def feed(self, events):
        """Sends each fault's share of the events, and then a trickle, so that a planted fault has work to fire on."""
        producer, topic, bad = (
            self.deployment.producer(topic_metadata_refresh_interval_ms=1000),
            self.deployment.topic("events"),
            set(),
        )
        failures, done = [], 0
        send = partial(producer.produce, topic, on_delivery=lambda error, _: error and failures.append(error))
        while done < len(events):
            due = len(events) if self.allowed is None else self.allowed
            step = max(2, min(due - done, 2000 if self.allowed is None else len(events) // 2000)) * (
                len(producer) < 50_000
            )
            for event in events[done : done + step]:
                # Keyed by user, by item, or not at all.
                send(json.dumps(event), (event["user"], event["user"], event["item"], None)[event["ts"] // 10 % 4])
            done += step
            bad.add(record := f"bad record {len(bad)}".encode())
            send(record, record)
            producer.poll(0)
            time.sleep(0.02)
        assert producer.flush(300) == 0
        assert not failures
        return bad


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep-repeats", action="store_true", help="break deduplication, to see the run fail")
    args = parser.parse_args()
    folder, started = Path(tempfile.mkdtemp(prefix="freshrecall-chaos-")), time.monotonic()
    print(f"Logs and data are in {folder} until the run passes")
    with Broker(folder / "kafka") as broker, Deployment(broker.address, folder) as deployment:
        chaos = Chaos(broker, deployment, args.seed, args.keep_repeats, max(1.5, args.events / 125_000))
        repeats = chaos.run(
            args.events,
            chaos.schedule(args.faults),
            lambda line: print(f"{time.monotonic() - started:4.0f} s {line}", flush=True),
        )
    shutil.rmtree(folder)
    print(
        f"Passed in {time.monotonic() - started:.0f} s: {args.events:,} events learned once, {repeats:,} repeats "
        "dropped, one digest on all workers and in a replay of the journal, and a current list for every user"
    )


if __name__ == "__main__":
    main()
