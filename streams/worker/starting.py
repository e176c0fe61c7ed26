"""A worker's way from its data folder to a replica in step with the journal, with or without Kafka at first."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from freshrecall.models.engine import Engine
from freshrecall.models.settings import ModelSettings
from freshrecall.models.warm_up import warm_up
from freshrecall.state.storage.saved import Saved
from freshrecall.streams.journal.follower import Follower
from freshrecall.streams.journal.header import open_state
from freshrecall.streams.journal.joining import Joining, Loaded, Origins
from freshrecall.streams.journal.replica import Replica
from freshrecall.streams.journal.topic import Journal
from freshrecall.streams.kafka.cluster import Cluster, Topic, retry_while_away
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.kafka.input_topics import InputTopics
from freshrecall.streams.kafka.topics import Topics
from freshrecall.streams.kafka.weaknesses import weaknesses

log = logging.getLogger("freshrecall.streams.worker")

CONNECT_SECONDS = 30.0  # after which a worker with no checkpoint gives up
ALONE_SECONDS = 5.0  # after which one with a checkpoint serves it
REMIND_SECONDS = 60.0
LOADING = "loading the model; the first start compiles its kernels, which takes under a minute"


class Joined(NamedTuple):
    found: dict[str, Topic]
    weaknesses: list[str]
    journal: Journal
    joining: Joining
    follower: Follower
    replica: Replica


def join(
    cluster: Cluster,
    topics: Topics,
    origins: Origins,
    settings: ModelSettings,
    tell: Callable[[str], None],
    serve_alone: Callable[[Replica], None],
) -> Joined:
    """`tell` takes what it is doing. `serve_alone` takes the checkpoint, if Kafka is away and there is one."""
    loaded: Loaded | None = None
    logged_at = -REMIND_SECONDS
    while True:
        try:
            tell("connecting to Kafka")
            cluster.connect(CONNECT_SECONDS if origins.store.empty else ALONE_SECONDS)
            found = cluster.create_missing(topics)
            weak = weaknesses(cluster, topics, found)
            for weakness in weak:
                log.warning("%s", weakness)
            journal = Journal(cluster, topics.journal, found[topics.journal].id)
            if origins.store.empty and journal.end() == 0:
                retry_while_away(InputTopics(cluster, topics).commit_start)
            tell(LOADING)
            log.info("%s", LOADING)
            warm_up(Engine, settings)  # before any engine is made, which would compile on one core
            joining, follower = Joining(journal, origins, settings), Follower(cluster.settings, topics.journal)
            return Joined(found, weak, journal, joining, follower, joining.join(follower, loaded))
        except KafkaAway as away:
            if loaded is None:
                tell(LOADING)
                if (loaded := origins.store.load(_load)) is None:
                    raise
                serve_alone(loaded.replica)
            if time.monotonic() - logged_at > REMIND_SECONDS:
                logged_at = time.monotonic()
                log.error("Kafka is away; answering from the checkpoint until it is back. %s", away)


def _load(saved: Saved) -> Loaded:
    return Loaded(saved.header, Replica(*open_state(saved)))
