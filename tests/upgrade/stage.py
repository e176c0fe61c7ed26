"""A deployment of the shop, whose workers can be started as a release or as this build."""

import shutil
import signal
import sys
from itertools import groupby

from tests.support.released import freshrecall
from tests.support.workers import PATIENCE

# A test takes checkpoints where it wants them.
RARE_CHECKPOINTS = ["--set", "worker.checkpoint_seconds=600", "--set", "worker.checkpoint_records=1000000000"]
LONG_PATIENCE = 3 * PATIENCE  # for compiling every channel, or learning the whole history, on a busy machine


class Stage:
    def __init__(self, deployment, release, shop):
        self.deployment, self.release, self.shop = deployment, release, shop
        self.rounds = 0  # that were sent, or that the workers were seeded with

    def worker(self):
        return self.deployment.worker(*self.shop.flags, *RARE_CHECKPOINTS)

    def seeded(self, folder):
        """A worker on a copy of a folder that holds the shop's history."""
        worker, self.rounds = self.worker(), self.shop.rounds
        shutil.copytree(folder, worker.data_dir)
        return worker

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
            worker.wait(LONG_PATIENCE)
        return workers

    def start_released(self, *workers):
        return self.start(*workers, released=True)

    def send(self, rounds=1):
        """Sends the next rounds."""
        producer = self.deployment.producer()
        records = self.shop.records(range(self.rounds, self.rounds + rounds))
        for are_items, run in groupby(records, lambda record: record.get("type") == "item"):
            self.deployment.send(run, *(("catalog", "item") if are_items else ()), producer=producer)
        self.rounds += rounds

    def settle(self, *workers):
        """Waits until the workers have learned all the rounds, each event once. Gives the digest that they share."""
        for worker in workers:
            worker.wait(LONG_PATIENCE, events=self.rounds * self.shop.events, lag=0)
        seq = max(worker.wait()["seq"] for worker in workers)  # one may trail by records that are not events
        for worker in workers:
            worker.wait(seq=seq)
        digests = [worker.get("/digest") for worker in workers]
        assert digests == digests[:1] * len(workers)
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
