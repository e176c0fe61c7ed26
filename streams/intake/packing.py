"""Checks a batch of input messages and packs those that pass into a journal block."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from freshrecall.streams.intake.merge import MergedBatch, split
from freshrecall.streams.intake.reading import BatchReader, Numbers
from freshrecall.streams.journal.entries import OFFSET, SPAN_NUMBER, Block, JournalRecord, encode
from freshrecall.streams.kafka.dead_letters import first_topic
from freshrecall.streams.kafka.refused import Refused
from freshrecall.streams.wire.types import BadRecord
from freshrecall.streams.wire.values import Faults

MAX_BLOCK_BYTES = 1_000_000  # encoded: under a broker's default limit, whoever made the journal


class _Accepted(NamedTuple):
    records: list[JournalRecord]
    messages: Numbers  # the position of each record's message. An order's events share one
    faults: Faults  # of the other messages


class Packed(NamedTuple):
    batch: MergedBatch  # what the block covers
    value: bytes
    refused: list[Refused]  # the records that have no dead letter yet
    rest: list[MergedBatch]  # what is left for later blocks


def pack(batch: MergedBatch, reader: BatchReader, now: int, writer: str, number: int, backlog: bool) -> Packed:
    """Encodes as much of the batch as fits a block. Flattened features can be far larger than their input."""
    rest: list[MergedBatch] = []
    while True:
        checked = _check(batch, reader, now, backlog)
        block = _block(batch, checked, now, writer, number, backlog)
        if (size := len(value := encode(block))) <= MAX_BLOCK_BYTES:
            return Packed(batch, value, _refused(batch, checked.faults), rest)
        if len(batch.messages) == 1:
            detail = f"the record takes {size:,} bytes once it is flattened; the limit is {MAX_BLOCK_BYTES:,}"
            checked = _Accepted([], checked.messages[:0], {0: BadRecord("too_large", detail)})
            value = encode(_block(batch, checked, now, writer, number, backlog))
            return Packed(batch, value, _refused(batch, checked.faults), rest)
        batch, *later = split(batch, size // MAX_BLOCK_BYTES + 1)
        rest = later + rest


def _check(batch: MergedBatch, reader: BatchReader, now: int, backlog: bool) -> _Accepted:
    if not batch.messages:
        return _Accepted([], np.empty(0, np.int64), {})
    checked, owners = reader.check(batch, now)
    checked.events.hurried = backlog
    records = cast(list[JournalRecord], checked.in_order().records)  # the reader refuses requests
    faults = {int(owners[row]): fault for row, fault in checked.faults.items()}
    return _Accepted(records, np.delete(owners, list(checked.faults)), faults)


def _block(batch: MergedBatch, accepted: _Accepted, now: int, writer: str, number: int, backlog: bool) -> Block:
    numbers = batch.buffer_numbers[accepted.messages].astype(SPAN_NUMBER).tobytes()
    offsets = batch.offsets[accepted.messages].astype(OFFSET).tobytes()
    arrived = int(batch.times.min(initial=now, where=batch.times > 0))
    return Block(writer, number, batch.spans, accepted.records, numbers, offsets, arrived, backlog)


def _refused(batch: MergedBatch, faults: Faults) -> list[Refused]:
    refused = []
    for position, fault in sorted(faults.items()):
        buffer, offset = batch.buffers[batch.buffer_numbers[position]], int(batch.offsets[position])
        if offset >= buffer.journaled:
            message = batch.messages[position]
            original = message.key(), message.value(), int(batch.times[position]), first_topic(message)
            refused.append(Refused(fault.cause, fault.detail, buffer.topic, buffer.partition, offset, *original))
    return refused
