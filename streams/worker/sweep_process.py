"""The short-lived process that does one sweep, and the messages that it exchanges with the sweeper."""

from __future__ import annotations

import contextlib
import logging
import os
import threading

import msgspec
from confluent_kafka import KafkaException
from msgspec import Struct

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.children import NICENESS, Parent
from freshrecall.streams.kafka.cluster import Cluster
from freshrecall.streams.kafka.scan import scan
from freshrecall.streams.kafka.settings import KafkaSettings

log = logging.getLogger("freshrecall.streams.worker.sweeper")

Share = dict[str, list[int]]  # by candidates topic, the partitions that this worker looks after


class SweepJob(Struct, tag=True):
    kafka: KafkaSettings
    share: Share
    items: set[str]  # those that are withdrawn


class SweepResult(Struct, tag=True):
    users: list[str]


class ListedItems(Struct, gc=False):
    """The fields of a list that a sweep reads."""

    user: str
    items: list[str]


def stale_users(job: SweepJob) -> list[str]:
    """Those whose last list on any of the topics holds one of the items."""
    cluster = Cluster(job.kafka)
    cluster.connect()
    decode = msgspec.json.Decoder(ListedItems).decode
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
    parent: Parent[SweepJob] = Parent(SweepJob)
    os.nice(NICENESS)

    def exit_with_parent() -> None:
        with contextlib.suppress(EOFError, OSError):
            parent.receive(None)
        os._exit(0)

    with contextlib.suppress(EOFError, OSError):
        job = parent.receive(None)
        assert job
        threading.Thread(target=exit_with_parent, daemon=True).start()
        try:
            parent.send(SweepResult(stale_users(job)))
        except (FreshrecallError, KafkaException) as error:
            log.warning("%s", error)


if __name__ == "__main__":
    main()
