"""Checks a batch of input messages, each by its own topic's format and field names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from confluent_kafka import Message
from numpy.typing import NDArray

from freshrecall.models.records import Change, Request
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.intake.formats import Formats
from freshrecall.streams.intake.merge import MergedBatch
from freshrecall.streams.kafka.dead_letters import first_topic
from freshrecall.streams.kafka.topics import Topics
from freshrecall.streams.schemas.settings import RegistrySettings
from freshrecall.streams.wire.checked import Checked, rearranged
from freshrecall.streams.wire.decoder import Decoder
from freshrecall.streams.wire.orders import Orders
from freshrecall.streams.wire.table_rows import TableRows
from freshrecall.streams.wire.types import BadRecord, WireSettings
from freshrecall.streams.wire.values import Faults, each

if TYPE_CHECKING:
    from freshrecall.streams.schemas.registry import Registry

MISPLACED_REQUEST = "a request belongs on the requests topic"
Numbers = NDArray[np.int64]


def open_registry(settings: RegistrySettings) -> Registry | None:
    if settings.url is None:
        return None
    try:
        from freshrecall.streams.schemas.registry import Registry
    except ImportError as error:
        raise FreshrecallError(
            f"registry.url needs the `registry` extra ({error}). In freshrecall's folder: pip install '.[registry]'"
        ) from None
    return Registry(settings)


class TopicReader:
    """`rows` is for a topic of the catalogue."""

    def __init__(self, fields: WireSettings, registry: Registry | None, rows: TableRows | None) -> None:
        self._decoder, self._registry, self._rows = Decoder(fields), registry, rows
        self._orders = None if rows else Orders.marked_in(fields)

    def check(self, messages: list[Message], times: list[int], now: int) -> tuple[Checked, Numbers]:
        """Also gives the message of each row. An order has a row for each product."""
        values, faults = list(map(Message.value, messages)), Faults()
        if registry := self._registry:
            is_row, timed = self._rows is not None, list(zip(values, times, strict=True))
            values = each(timed, lambda one: registry.as_json(one[0], one[1], is_row), b"", faults)
        if self._orders:
            checked, owners = self._orders.check(self._decoder, values, now, times, faults)
            return checked, np.array(owners, np.int64)
        if self._rows:
            changes = self._changes(self._rows, messages, values, times, faults)
            return self._decoder.check(values, now, times, "catalog", faults, changes), np.arange(len(messages))
        return self._decoder.check(values, now, times, "event", faults), np.arange(len(messages))

    def _changes(
        self, rows: TableRows, messages: list[Message], values: list[bytes | None], times: list[int], faults: Faults
    ) -> dict[int, Change]:
        def key(n: int) -> bytes | None:
            return self._registry.as_json(messages[n].key(), times[n], True) if self._registry else messages[n].key()

        found = each(list(range(len(values))), lambda n: rows.read(values[n], partial(key, n)), None, faults)
        return {n: change for n, change in enumerate(found) if change is not None}


class BatchReader:
    """`compacted` are those of the catalogue's topics that are."""

    def __init__(self, formats: Formats, topics: Topics, compacted: Container[str] = ()) -> None:
        self._formats, self._topics, self._compacted = formats, topics, compacted
        self._registry = open_registry(formats.registry)
        self._readers: dict[str, TopicReader] = {}

    def check(self, batch: MergedBatch, now: int) -> tuple[Checked, Numbers]:
        """Also gives the message of each row. Raises RegistryAway if a schema is needed and cannot be had."""
        parts, owners = [], []
        for topic, chosen in self._by_topic(batch).items():
            is_all = len(chosen) == len(batch.messages)
            messages = batch.messages if is_all else list(map(batch.messages.__getitem__, chosen.tolist()))
            checked, rows = self._reader(topic).check(messages, batch.times[chosen].tolist(), now)
            parts.append(checked)
            owners.append(chosen[rows])
        numbers = np.concatenate(owners)
        order = numbers.argsort(kind="stable")
        checked = parts[0] if len(parts) == 1 else rearranged(parts, order.tolist())
        for row, record in checked.others.items():
            if isinstance(record, Request):
                checked.faults[row] = BadRecord("unknown_type", MISPLACED_REQUEST)
        return checked, numbers[order]

    def _by_topic(self, batch: MergedBatch) -> dict[str, Numbers]:
        """The positions of the messages, by the topic that they were first written to."""
        names = list(dict.fromkeys(buffer.topic for buffer in batch.buffers))
        numbers = np.array([names.index(buffer.topic) for buffer in batch.buffers])[batch.buffer_numbers]
        found = {name: np.flatnonzero(numbers == number) for number, name in enumerate(names)}
        if not self._topics.others:
            return found
        groups: dict[str, list[int]] = defaultdict(list)
        for name, positions in found.items():
            if name in (self._topics.events, self._topics.catalog):  # others' dead letters are sent again on these
                for position in positions.tolist():
                    first = first_topic(batch.messages[position])
                    groups[first if first and self._topics.belongs_to_others(first) else name].append(position)
            else:
                groups[name] += positions.tolist()
        return {name: np.sort(np.array(positions, np.int64)) for name, positions in groups.items()}

    def _reader(self, topic: str) -> TopicReader:
        if topic not in self._readers:
            fields, whole_rows = self._formats.fields_of(topic, self._topics), topic in self._compacted
            is_table = whole_rows or self._topics.belongs_to_others(topic)
            rows = TableRows(fields, is_table) if self._topics.is_catalog(topic) else None
            self._readers[topic] = TopicReader(fields, self._registry, rows)
        return self._readers[topic]
