"""The names by which the journal knows input partitions. Repeats are told by name and offset, so a name must last.

A source is named by its topic's id, so that a topic that was deleted and made again is a new source. Where the broker
has no ids it is named by the topic's name, and keeps that if the broker gains them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from freshrecall.streams.journal.entries import Block, origins
from freshrecall.streams.kafka.cluster import NO_TOPIC_ID, Topic

_MADE_AGAIN = "+"


def source_name(topic: str, topic_id: str, partition: int, known: Container[str | None], own_events: bool) -> str:
    """`known` are the sources that the deployment has met. `own_events` tells its own topic of events."""
    # Without ids, release 0.1.0 gave both input topics one name. Events keep it, and the catalogue is read again.
    earlier = [f"{name}:{partition}" for name in ([topic, NO_TOPIC_ID] if own_events else [topic])]
    source = next((name for name in earlier if name in known), f"{topic_id}:{partition}")
    while successor(source) in known:
        source = successor(source)
    return source


def successor(source: str) -> str:
    """For a source that is not named by id, once its topic was made again."""
    return source + _MADE_AGAIN


def is_by_id(source: str, topic: str, topic_id: str) -> bool:
    return topic_id != topic and source.startswith(f"{topic_id}:")


def source_records(
    blocks: Iterable[Block], found: Mapping[str, Topic], events: str
) -> dict[tuple[str, int], list[int]]:
    """The offsets of the blocks' records, by topic and partition. A topic that is gone is given by its id."""
    names = {NO_TOPIC_ID: events} | {topic.id: name for name, topic in found.items()}
    records: dict[tuple[str, int], list[int]] = {}
    for block in blocks:
        for source, offset in origins(block):
            topic, _, partition = source.rstrip(_MADE_AGAIN).rpartition(":")
            records.setdefault((names.get(topic, topic), int(partition)), []).append(offset)
    return records


def shown_sources(records: Mapping[tuple[str, int], list[int]]) -> list[str]:
    return [
        f"{topic} partition {partition}, offsets {min(offsets)} to {max(offsets)}"
        for (topic, partition), offsets in sorted(records.items())
    ]
