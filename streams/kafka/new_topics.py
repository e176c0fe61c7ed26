"""The partitions, replicas and retention with which a worker creates each topic."""

from __future__ import annotations

from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

from freshrecall.streams.kafka.clients import MAX_MESSAGE_BYTES
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import Topics

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
GB = 10**9

REPLICAS, IN_SYNC_REPLICAS = 3, 2
SEGMENT_MS = 6 * HOUR_MS  # only closed segments are deleted or compacted
JOURNAL_SEGMENTS = 8  # at least, within the journal's retention by size
SMALL_SEGMENT_BYTES = 64 << 20  # hosted clusters take none under 50 MiB
COMPACTION_LAG_MS = 6 * HOUR_MS  # the first write after this long closes a segment, which can then be compacted
UNCLEAN_ELECTION = "unclean.leader.election.enable"
REQUESTS_RETENTION_MS = 6 * HOUR_MS
# Kafka keeps an idle group's offsets for 7 days, and those record which dead letters were sent again.
DEAD_LETTERS_RETENTION_MS = 6 * DAY_MS


def new_topic(name: str, topics: Topics, settings: KafkaSettings, replicas: int, more: dict[str, str]) -> NewTopic:
    partitions = 1 if name in (topics.journal, topics.catalog, topics.dead_letters) else settings.partitions
    config = _retention(name, topics, settings) | more
    if replicas >= REPLICAS:
        config["min.insync.replicas"] = IN_SYNC_REPLICAS
    if name not in (topics.events, topics.catalog, topics.requests):
        config["max.message.bytes"] = MAX_MESSAGE_BYTES
    return NewTopic(name, partitions, replicas, config={key: str(value) for key, value in config.items()})


def _retention(name: str, topics: Topics, settings: KafkaSettings) -> dict[str, object]:
    if name == topics.journal:
        size = settings.journal_retention_gb * GB
        return {
            "cleanup.policy": "delete",
            "retention.ms": int(settings.journal_retention_days * DAY_MS),
            "retention.bytes": int(size),
            "segment.bytes": int(min(max(size / JOURNAL_SEGMENTS, SMALL_SEGMENT_BYTES), GB)),
            "segment.ms": SEGMENT_MS,
        }
    if name in (topics.candidates, *topics.profiles.values()):
        return {
            "cleanup.policy": "compact",
            "segment.bytes": SMALL_SEGMENT_BYTES,
            "max.compaction.lag.ms": COMPACTION_LAG_MS,
        }
    if name in (topics.requests, topics.replies):
        return {"retention.ms": REQUESTS_RETENTION_MS, "segment.ms": SEGMENT_MS}
    if name == topics.dead_letters:
        return {"retention.ms": DEAD_LETTERS_RETENTION_MS, "segment.ms": SEGMENT_MS}
    return {}
