"""Finds lists on the candidates topics that hold an item that is hidden, deleted or expired.

It reads the topics, so it needs no state and holds after any restart. The reading is done by a short-lived process.
"""

from __future__ import annotations

import contextlib
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable

import msgspec
from confluent_kafka import KafkaException
from msgspec import Struct

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.children import Child, Parent
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.scan import scan
from freshrecall.streams.kafka.settings import KafkaSettings

log = logging.getLogger("freshrecall.streams.worker.sweeper")

LOOK_SECONDS = 0.5
LOOK_SHARE = 0.002  # of the engine's time, for looking at what has expired
REST_FACTOR = 2  # a sweep is followed by a rest this many times as long

Share = dict[str, list[int]]  # by candidates topic, the partitions that this worker looks after


class Job(Struct, tag=True):
    kafka: KafkaSettings
    share: Share
    items: set[str]


class Found(Struct, tag=True):
    users: list[str]


class Listed(Struct, gc=False):
    user: str
    items: list[str]


class Sweeper:
    def __init__(
        self,
        kafka: KafkaSettings,
        withdrawn: Callable[[], set[str]],
        withdrawals: Callable[[], int],
        share: Callable[[], Share],
    ) -> None:
        """`withdrawals` is cheap, and changes whenever a record withdraws an item."""
        self.found: deque[list[str]] = deque()
        self._kafka, self._withdrawn, self._withdrawals, self._share = kafka, withdrawn, withdrawals, share
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sweeper", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        swept: set[str] = set()
        cause, next_look = None, 0.0
        while not self._stopping.wait(LOOK_SECONDS):
            started = time.monotonic()
            withdrawals, share = self._withdrawals(), self._share()
            changed = cause != (withdrawals, share)
            if not changed and started < next_look:
                continue
            cpu = time.thread_time()
            items = self._withdrawn()
            next_look = started + (time.thread_time() - cpu) / LOOK_SHARE
            cause = withdrawals, share
            if items and any(share.values()) and (changed or not items <= swept):
                if not self._sweep(Job(self._kafka, share, items)):
                    cause = None
                self._stopping.wait(REST_FACTOR * (time.monotonic() - started))
            swept = items

    def _sweep(self, job: Job) -> bool:
        """False if it must be done again."""
        child: Child[Found] = Child("freshrecall.streams.worker.sweeper", Found)
        try:
            child.send(job)
            while not self._stopping.is_set():
                if found := child.receive(0.1):
                    self.found.append(found.users)
                    return True
        except (EOFError, OSError):
            log.warning("a sweep for withdrawn items did not finish; it will be tried again")
        finally:
            child.close()
        return False

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(0.5)


def stale_users(job: Job) -> list[str]:
    """Those whose last list on any of the topics holds one of the items."""
    cluster = Cluster(job.kafka)
    cluster.connect()
    decode = msgspec.json.Decoder(Listed).decode
    users: set[str] = set()
    for topic, partitions in job.share.items():
        stale: dict[object, str] = {}
        lows = cluster.offsets(((topic, partition) for partition in partitions), earliest=True)
        for message in scan(cluster, topic, dict(zip(partitions, lows, strict=True))):
            stale.pop(message.key(), None)
            try:
                listed = decode(message.value() or b"")
            except msgspec.DecodeError:
                continue  # a tombstone
            if not job.items.isdisjoint(listed.items):
                stale[message.key()] = listed.user
        users.update(stale.values())
    return list(users)


def main() -> None:
    parent: Parent[Job] = Parent(Job)
    os.nice(10)

    def exit_with_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            parent.receive(None)
        os._exit(0)

    with contextlib.suppress(EOFError, OSError):
        job = parent.receive(None)
        assert job
        threading.Thread(target=exit_with_parent, daemon=True).start()
        try:
            parent.send(Found(stale_users(job)))
        except (FreshrecallError, KafkaException) as error:
            log.warning("%s", error)


if __name__ == "__main__":
    main()
