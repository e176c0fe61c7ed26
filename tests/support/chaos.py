"""Seeded faults on three workers and three brokers, under load. `python -m tests.support.chaos --faults 100`."""

import argparse
import contextlib
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.support import faults
from tests.support.chaos_check import check_promise
from tests.support.clicks import EPOCH_MS, clicks
from tests.support.cluster import FENCE_SECONDS, Cluster
from tests.support.released import RELEASES, installed
from tests.support.topics import admin
from tests.support.workers import START_SECONDS, Deployment, wait_for

SESSION_SECONDS = 7  # the default kafka.session_timeout
FAILOVER_SECONDS = 30  # from a broker's death until new events are done
USERS, ITEMS = 5000, 2000
IN_MEMORY = 200  # users, from the upgrade on
UPGRADE = "upgrade from the last release"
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
wait = partial(wait_for, timeout=START_SECONDS, every=0.25)


class Chaos:
    def __init__(self, cluster, deployment, seed, keep_repeats=False):
        self.cluster, self.deployment, self.random = cluster, deployment, random.Random(seed)
        self.backups = deployment.folder / "backups"
        self.env = {
            "FRESHRECALL_WORKER_CHECKPOINT_SECONDS": "3",
            "FRESHRECALL_WORKER_COMPARE_SECONDS": "2",
            "FRESHRECALL_BACKUP_LOCATION": str(self.backups),
            "FRESHRECALL_BACKUP_INTERVAL_SECONDS": "60",
            "FRESHRECALL_MODEL_MAX_USERS": str(IN_MEMORY),
        }
        self.workers = [faults.plantable(deployment, env=self.env) for _ in range(3)]
        for worker in self.workers:
            worker.arguments += [word for peer in self.workers if peer is not worker for word in ("--peer", peer.url)]
            if keep_repeats:
                (worker.faults / "keep repeats").touch()
        self.partitions, self.producer = 6, deployment.producer(topic_metadata_refresh_interval_ms=1000)
        self.sent, self.bots, self.failovers = [], set(), []  # events to be learned, users not to be, and seconds
        self.faults = {name: partial(self.crash_at, name) for name in CRASHES} | {
            "kill -9 the worker": partial(self.restart, signal.SIGKILL),
            "kill -9 all its processes": self.kill_all,
            "SIGTERM": partial(self.restart, signal.SIGTERM),
            "kill -9 its intake": lambda worker: os.kill(wait(partial(faults.intake_of, worker)), signal.SIGKILL),
            "freeze the worker": lambda worker: self.freeze(worker.process.send_signal, SESSION_SECONDS),
            "freeze all its processes": lambda worker: self.freeze(worker.signal_all, SESSION_SECONDS),
            "lose a block": partial(self.fire, "lose a block"),
            "lose its data folder": lambda worker: self.kill_all(worker, shutil.rmtree),
            "damage its checkpoints": lambda worker: self.kill_all(worker, faults.damage_checkpoints),
            "make its model drift": self.drift,
            "add a partition": self.add_partition,
            "kill -9 a broker": self.kill_broker,
            "freeze a broker": lambda _: self.freeze(self.some_broker().process.send_signal, FENCE_SECONDS),
            "roll the brokers": lambda _: cluster.roll(),
            "items that swell past a block": lambda _: self.catalogue(faults.swelling_items(300)),
            "items that are costly to learn": lambda _: self.catalogue(faults.costly_items(8, self.random)),
            "a crawler": self.crawl,
            "an open transaction": self.hold_transaction,
            "an unreadable entry, skipped": self.skip,
            "bots, rewound": self.rewind,
        }

    # Workers

    def fire(self, name, worker):
        (worker.faults / name).touch()
        wait(lambda: not (worker.faults / name).exists(), f"`{name}` to fire in {worker.log_file}")

    def crash_at(self, name, worker):
        self.fire(name, worker)
        assert worker.process.wait(30) == -signal.SIGKILL
        worker.start()

    def restart(self, how, worker):
        assert worker.stop(how) == (0 if how == signal.SIGTERM else -how), worker.log()[-4000:]
        wait(lambda: not faults.processes_of(worker), "the worker's children to exit")
        worker.start()

    def kill_all(self, worker, then=lambda folder: None):
        worker.signal_all(signal.SIGKILL)
        worker.process.wait()
        then(worker.data_dir)
        worker.start()

    def freeze(self, send, seconds):
        send(signal.SIGSTOP)
        time.sleep(seconds + self.random.uniform(1, 3))
        send(signal.SIGCONT)

    def drift(self, worker):
        """Waits for all three to be compared first, since two cannot tell which is right."""
        self.wait_ready()
        before, backups = wait(worker.status), set(self.backups.glob("*/*"))
        since = before["journal_offset"]
        wait(lambda: (r := wait(worker.status)["replicas"])["agreeing"] == 3 and r["position"] > since, "agreement")
        if before["replicas"]["heals"]:  # it would wait for minutes before it healed again
            self.restart(signal.SIGTERM, worker)
            self.wait_ready()
        self.fire("drift", worker)
        written = wait(lambda: (s := wait(worker.status))["replicas"]["heals"] and s, "healing")["checkpoint"][
            "written"
        ]
        wait(lambda: wait(worker.status)["checkpoint"]["written"] > written + 1, "the drift to leave its checkpoints")
        for backup in set(self.backups.glob("*/*.snapshot")) - backups:  # it may have taken one before it knew
            backup.unlink(missing_ok=True)

    def upgrade(self):
        """Begins the deployment with the last release's workers, and replaces them under load."""
        ours = [worker.env for worker in self.workers]
        for worker in self.workers:
            worker.python = installed([*RELEASES][-1]).python
            worker.env = {"FRESHRECALL_MILVUS_ENABLED": "false", "FRESHRECALL_WORKER_CHECKPOINT_SECONDS": "1"}
            worker.start()
        self.wait_ready()
        yield
        wait(lambda: all(wait(worker.status)["checkpoint"]["seq"] for worker in self.workers), "checkpoints")
        for worker in self.workers:
            worker.stop(self.random.choice([signal.SIGTERM, signal.SIGKILL]))
        for worker, env in zip(self.workers, ours, strict=True):
            worker.python, worker.env = sys.executable, env
            worker.arguments.append("--change-settings")
            worker.start()
        yield

    # Brokers

    def some_broker(self):
        """The journal's leader, half of the time."""
        self.cluster.wait_whole()
        return self.random.choice([*self.cluster.brokers, self.cluster.leader(self.deployment.topic("journal"))])

    def kill_broker(self, _):
        """It stays dead until a new event in each partition is done."""
        (broker := self.some_broker()).stop()
        killed, topic, ends = time.monotonic(), self.deployment.topic("events"), {}
        for partition in range(self.partitions):
            self.sent.append(event := {"user": f"probe{partition}", "item": "i0", "ts": EPOCH_MS})
            self.produce(event, partition=partition, then=lambda m: ends.update({m.partition(): m.offset()}))
        wait(lambda: len(ends) == self.partitions, "Kafka to take events again")
        with self.deployment.consumer(self.deployment.prefix) as group:

            def done():
                with contextlib.suppress(KafkaException):
                    commits = group.committed([TopicPartition(topic, n) for n in ends], 2)
                    return all(commit.offset > ends[commit.partition] for commit in commits)

            wait(done, "new events to be done")
        self.failovers.append(time.monotonic() - killed)
        broker.launch()

    def add_partition(self, _):
        self.cluster.wait_whole()
        self.partitions += 1
        client, topic = admin(self.deployment), self.deployment.topic("events")
        client.create_partitions([NewPartitions(topic, self.partitions)])[topic].result()

    # Inputs

    def produce(self, record, key=None, role="events", then=lambda message: None, **options):
        def delivered(error, message):
            self.failures.append(error) if error else then(message)

        value = record if isinstance(record, bytes) else json.dumps(record)
        self.producer.produce(self.deployment.topic(role), value, key, on_delivery=delivered, **options)

    def catalogue(self, items):
        for item in items:
            self.produce(item, item["item"], "catalog")

    def crawl(self, _):
        names = (f"unknown{self.random.random()}" for _ in range(2000))
        self.sent += (seen := [{"user": "crawler", "item": n, "kind": "impression", "ts": EPOCH_MS} for n in names])
        for event in seen:
            self.produce(event, "crawler")

    def hold_transaction(self, _):
        producer = self.deployment.producer(transactional_id=self.deployment.prefix)
        producer.init_transactions(START_SECONDS)
        producer.begin_transaction()
        self.deployment.send([{"user": "aborted", "item": "i0"}], producer=producer)
        time.sleep(self.random.uniform(1, 3))
        producer.abort_transaction(START_SECONDS)

    def skip(self, _):
        offsets = []
        self.produce(faults.UNREADABLE_ENTRY, role="journal", partition=0, then=lambda m: offsets.append(m.offset()))
        (offset,) = wait(lambda: offsets, "Kafka to take the entry")
        skipping = self.deployment.command("skip", offset, "--yes")
        assert skipping.returncode == 0, skipping.stderr
        for worker in self.workers:  # one that was starting may have learned of the skip in time

            def passed(worker=worker):
                with contextlib.suppress(AssertionError):
                    return (worker.status() or {}).get("journal_offset", 0) > offset
                return True

            wait(passed, "the worker to stop or to pass the entry")
            if worker.process.poll() is not None:
                assert f"freshrecall skip {offset}" in worker.refusal()
                worker.start()

    def rewind(self, worker):
        wait(lambda: any(self.backups.glob("*/*.snapshot")), "a backup")
        bots = [f"bot{len(self.bots) + n}" for n in range(50)]
        self.bots.update(bots)
        for bot in bots:
            self.produce({"user": bot, "item": "i7", "ts": EPOCH_MS}, bot)
        for bot in bots:
            wait(lambda bot=bot: worker.get(f"/users/{bot}/history")["known"], "the bots to be learned")
        rewinding = self.deployment.command("rewind", *(f"--user={bot}" for bot in bots), env=self.env)
        assert rewinding.returncode == 0, rewinding.stderr

    # The run

    def schedule(self, count):
        """After the upgrade, every kind comes once before any comes again."""
        names = [UPGRADE]
        while len(names) < count:
            names += self.random.sample(sorted(self.faults), len(self.faults))
        return names[:count]

    def run(self, events, schedule, report=print):
        """`events` come in a burst with each fault, on top of a trickle. Gives the repeats in the journal."""
        self.due, self.failures, finished, upgrade = 0, [], threading.Event(), self.upgrade()
        next(upgrade)
        with ThreadPoolExecutor() as pool:
            feeding = pool.submit(self.feed, finished, self.random.random())
            try:
                for number, name in enumerate(schedule, 1):
                    self.due += events // len(schedule)
                    time.sleep(self.random.uniform(0, 0.5))
                    victim = self.random.choice(wait(self.working, "a worker with partitions"))
                    report(f"{number:3} {name}: worker {self.workers.index(victim)}")
                    next(upgrade) if name == UPGRADE else self.faults[name](victim)
            finally:
                finished.set()
            bad = feeding.result()
        assert self.producer.flush(300) == 0
        assert not self.failures
        repeats = check_promise(self.deployment, self.workers, self.sent, self.bots)
        assert all(worker.status()["idle_users"] > 5 * IN_MEMORY for worker in self.workers)
        assert {message.value() for message in self.deployment.read("dead-letters")} == bad
        return repeats

    def wait_ready(self):
        wait(lambda: all((worker.status() or {}).get("ready") for worker in self.workers), "every worker to be ready")

    def working(self):
        statuses = [worker.status() or {} for worker in self.workers]
        topic = self.deployment.topic("events")
        return [w for w, s in zip(self.workers, statuses, strict=True) if s.get("ready") and topic in s["partitions"]]

    def feed(self, finished, seed):
        """The trickle gives a planted fault work to fire on. Gives the bad records that it sent."""
        bad, count, paid = set(), 0, 0
        while not finished.wait(0.2):
            burst = min(self.due - paid, 2000)
            batch = list(clicks(8 + burst, users=USERS, items=ITEMS, seed=seed, first=count))
            self.sent += batch
            for event in batch:  # keyed by user, by item, or not at all
                self.produce(event, (event["user"], event["user"], event["item"], None)[event["ts"] // 10 % 4])
            count, paid = count + len(batch), paid + burst
            bad.add(record := f"bad record {len(bad)}".encode())
            self.produce(record, record)
            self.producer.poll(0)
        return bad


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep-repeats", action="store_true", help="break deduplication, to see the run fail")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, started = Path(tempfile.mkdtemp(prefix="freshrecall-chaos-")), time.monotonic()
    print(f"Logs and data are in {folder} until the run passes")
    with Cluster(folder) as cluster, Deployment(cluster.address, folder) as deployment:
        chaos = Chaos(cluster, deployment, args.seed, args.keep_repeats)
        repeats = chaos.run(
            args.events,
            chaos.schedule(args.faults),
            lambda line: print(f"{time.monotonic() - started:4.0f} s {line}", flush=True),
        )
    print(
        f"After {time.monotonic() - started:.0f} s: {len(chaos.sent):,} events learned once, {repeats:,} repeats "
        "dropped, one digest on all workers and in a replay of the journal, and a current list for every user.\n"
        f"Seconds from a broker's death until new events were done: {[round(s, 1) for s in chaos.failovers]}"
    )
    if max(chaos.failovers, default=0) > FAILOVER_SECONDS:
        sys.exit(f"That is over {FAILOVER_SECONDS} s")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
