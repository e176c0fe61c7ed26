"""A deployment of the shop, whose workers can be started as a release or as this build."""

import shutil
import signal
import sys

from tests.support.released import freshrecall
from tests.support.workers import START_SECONDS
from tests.upgrade.shop import EPOCH_MS, ROUND_MS
from tests.upgrade.survey import survey_worker

# A test takes checkpoints where it wants them.
RARE_CHECKPOINTS = ["--set", "worker.checkpoint_seconds=600", "--set", "worker.checkpoint_records=1000000000"]
LONG_START_SECONDS = 3 * START_SECONDS  # for compiling every channel, or learning the whole history, on a busy machine


class Stage:
    def __init__(self, deployment, release, shop):
        self.deployment, self.release, self.shop = deployment, release, shop
        self.rounds = 0  # that were sent, or that the workers were seeded with
        self.other_events = 0  # that were sent

    def worker(self):
        return self.deployment.worker(*self.shop.flags, *RARE_CHECKPOINTS)

    def copied(self, folder):
        """A worker on a copy of a data folder."""
        worker = self.worker()
        shutil.copytree(folder, worker.data_dir)
        return worker

    def seeded(self, folder):
        """The same, for a folder that holds the shop's history and begins the deployment."""
        self.rounds = self.shop.rounds
        return self.copied(folder)

    def restored(self, snapshot):
        """A worker whose folder this build filled from a snapshot."""
        worker = self.worker()
        freshrecall("restore", snapshot, "--data-dir", worker.data_dir)
        return worker

    def launch(self, worker, *, released=False):
        worker.python = self.release.python if released else sys.executable
        return worker.start()

    def start(self, *workers, released=False):
        """Starts the workers together, and waits until all are ready."""
        for worker in workers:
            self.launch(worker, released=released)
        for worker in workers:
            worker.wait(LONG_START_SECONDS)
        return workers

    def start_released(self, *workers):
        return self.start(*workers, released=True)

    def send(self, rounds):
        """Sends the next rounds as fast as Kafka takes them."""
        producer = self.deployment.producer()
        for round in range(self.rounds, self.rounds + rounds):
            self.deployment.send(self.shop.catalogue(round), "catalog", "item", producer)
            self.deployment.send(self.shop.traffic(round), producer=producer)
        self.rounds += rounds

    def play(self, *workers, rounds=1):
        """Has the workers learn the next rounds, each catalogue before its traffic. Gives their digest."""
        producer = self.deployment.producer()
        for round in range(self.rounds, self.rounds + rounds):
            self.deployment.send(self.shop.catalogue(round), "catalog", "item", producer)
            workers[0].wait(START_SECONDS, lag=0)
            self.deployment.send(self.shop.traffic(round), producer=producer)
            workers[0].wait(START_SECONDS, lag=0)
        self.rounds += rounds
        return self.settle(*workers)

    def visit(self, users, items):
        """Sends a click by each user on each item, in the last round's last second."""
        ts = EPOCH_MS + self.rounds * ROUND_MS - 1000
        self.deployment.send({"user": user, "item": item, "ts": ts} for user in users for item in items)
        self.other_events += len(users) * len(items)

    def survey(self, worker):
        return survey_worker(worker, self.shop, self.rounds)

    def settle(self, *workers):
        """Waits until the workers have learned all that was sent, each event once. Gives the digest that they share."""
        for worker in workers:
            worker.wait(LONG_START_SECONDS, events=self.rounds * self.shop.events + self.other_events, lag=0)
        seq = max(worker.wait()["seq"] for worker in workers)  # one may trail by records that are not events
        for worker in workers:
            worker.wait(seq=seq)
        digests = [worker.get("/digest") for worker in workers]
        assert digests == digests[:1] * len(workers), digests
        return digests[0]

    def checkpoint(self, worker, snapshot=None):
        """Has a running worker take a checkpoint, by asking it for a snapshot. Gives the file."""
        snapshot = snapshot or worker.data_dir.with_name("snapshot")
        freshrecall("snapshot", snapshot, "--from", worker.url, python=worker.python)
        return snapshot

    def kill(self, *workers):
        """Kills each worker with its intake, so the group counts it as a member until its session times out."""
        for worker in workers:
            worker.signal_all(signal.SIGKILL)
        for worker in workers:
            worker.process.wait()
