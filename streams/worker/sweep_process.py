"""The short-lived process that does one sweep, and the messages that it exchanges with the sweeper."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from freshrecall.models.records import ANY_SEQ
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.children import NICENESS, Parent
from freshrecall.streams.clock import now_ms
from freshrecall.streams.kafka.cluster import Cluster, retry_while_away
from freshrecall.streams.kafka.scan import scan
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.worker.list_index import ListIndex

log = logging.getLogger("freshrecall.streams.worker.sweeper")

Share = dict[str, list[int]]  # by candidates topic, the partitions that this worker looks after
USERS_AT_ONCE = 1024  # a few milliseconds of the engine's time, if they are on disk


class SweepJob(Struct, tag=True):
    kafka: KafkaSettings
    folder: str  # of the indexes
    share: Share
    withdrawn: set[str]
    failing: dict[str, dict[str, int]]  # by topic: items, each with the `seq` below which a list of it is outdated
    outdated_below: int  # a list with a lower `seq` is from before a rewind
    census: bool  # every user with a list is wanted too


class Stale(Struct, tag=True):
    """Users whose list must be sent again."""

    users: list[str]


class Listed(Struct, tag=True):
    """Users who have a list."""

    users: list[str]


class SweepEnd(Struct, tag=True):
    error: str | None = None


FromSweep = Stale | Listed | SweepEnd


def sweep(job: SweepJob) -> Iterator[Stale | Listed]:
    cluster, folder = Cluster(job.kafka), Path(job.folder)
    cluster.connect()
    found = retry_while_away(lambda: cluster.describe(job.share))
    paths = {(topic, n): folder / f"{topic}-{n}" for topic in found for n in job.share[topic]}
    for path in set(folder.glob("*")) - set(paths.values()):
        shutil.rmtree(path)
    for (topic, partition), path in paths.items():
        ends = partial(cluster.offsets, [(topic, partition)])
        (low,), (high,) = retry_while_away(partial(ends, earliest=True)), retry_while_away(ends)
        index = ListIndex(path, found[topic].id, low, high)
        if index.next < high or job.census:
            for message in scan(cluster, topic, {partition: index.next}) if index.next < high else ():
                index.add(message)
            index.seal(whole=job.census)
            try:
                folder.mkdir(exist_ok=True, mode=0o700)
                index.save()
            except (OSError, FreshrecallError) as error:
                log.warning("cannot write %s, so the next sweep reads more: %s", path, error)
        items = job.failing.get(topic, {}) | dict.fromkeys(job.withdrawn, ANY_SEQ)
        yield Stale(list(index.outdated(items, job.outdated_below) | index.segment_closer(now_ms())))
        users = index.users() if job.census else []
        yield from (Listed(users[start : start + USERS_AT_ONCE]) for start in range(0, len(users), USERS_AT_ONCE))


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
            for found in sweep(job):
                parent.send(found)
            parent.send(SweepEnd())
        except Exception as error:
            parent.send(SweepEnd(str(error) if isinstance(error, FreshrecallError) else repr(error)))


if __name__ == "__main__":
    main()
