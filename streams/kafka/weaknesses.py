"""Finds the settings of existing topics that weaken the promise."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from freshrecall.streams.kafka.clients import MAX_MESSAGE_BYTES
from freshrecall.streams.kafka.cluster import Cluster, Topic, retry_while_away
from freshrecall.streams.kafka.new_topics import IN_SYNC_REPLICAS, REPLICAS, UNCLEAN_ELECTION
from freshrecall.streams.kafka.topics import Topics, is_pattern, matches


def weaknesses(cluster: Cluster, topics: Topics, found: dict[str, Topic]) -> list[str]:
    """A sentence for each, with its remedy. `found` are the deployment's own topics; others' are theirs to set."""
    configs = retry_while_away(lambda: cluster.configs(found))
    wanted = cluster.settings.replication or min(REPLICAS, cluster.brokers)
    return [
        f"the topic {name} {weakness}"
        for name, topic in found.items()
        for weakness in _of_topic(name, topic, configs.get(name, {}), topics, wanted)
    ]


def _of_topic(name: str, topic: Topic, config: dict[str, str], topics: Topics, replicas: int) -> Iterator[str]:
    if topic.replicas < replicas:
        yield f"has {topic.replicas} of {replicas} replicas, so it outlasts fewer failures; reassign its partitions"
    if topic.replicas >= REPLICAS and int(config.get("min.insync.replicas", REPLICAS)) < IN_SYNC_REPLICAS:
        yield f"takes writes that only one broker has; set min.insync.replicas={IN_SYNC_REPLICAS}"
    if config.get(UNCLEAN_ELECTION) == "true" and topic.replicas > 1:
        yield f"can lose acknowledged records in a failover; set {UNCLEAN_ELECTION}=false"
    policy, holds_lists = config.get("cleanup.policy"), name in (topics.candidates, *topics.profiles.values())
    if policy and holds_lists and "compact" not in policy:
        yield "is not compacted, so lists will expire; set cleanup.policy=compact"
    if policy and name in (topics.journal, topics.events) and "compact" in policy:
        yield "is compacted, so records can go before they are learned; set cleanup.policy=delete"
    limit = int(config.get("max.message.bytes", MAX_MESSAGE_BYTES))
    if limit < MAX_MESSAGE_BYTES and name not in (topics.events, topics.catalog, topics.requests):
        yield f"may refuse a large message, which stops the workers; set max.message.bytes={MAX_MESSAGE_BYTES}"


def absent_inputs(topics: Topics, found: Collection[str]) -> list[str]:
    """A sentence for each name or pattern of others' topics that leads to none."""
    return [
        f"no topic {'matches' if is_pattern(entry) else 'is named'} {entry}; it is read once its owner creates it"
        for entry in topics.others
        if not any(matches(entry, name) and topics.belongs_to_others(name) for name in found)
    ]
