"""Checks a batch of input messages and packs those that pass into a journal block."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message

from freshrecall.models.records import Events, Request
from freshrecall.streams.intake.merge import MergedBatch, split
from freshrecall.streams.journal.entries import OFFSET, SPAN_NUMBER, Block, JournalRecord, encode
from freshrecall.streams.kafka.refused import Refused
from freshrecall.streams.wire.decoder import Decoder, Reject

MISPLACED_REQUEST = "a request belongs on the requests topic"
MAX_BLOCK_BYTES = 1_000_000  # encoded: under a broker's default limit, whoever made the journal


class Packed(NamedTuple):
    batch: MergedBatch  # what the block covers
    value: bytes
    refused: list[Refused]  # the records that have no dead letter yet
    rest: list[MergedBatch]  # what is left for later blocks


def pack(batch: MergedBatch, decoder: Decoder, now: int, writer: str, number: int, backlog: bool) -> Packed:
    """Encodes as much of the batch as fits a block. Flattened features can be far larger than their input."""
    rest: list[MergedBatch] = []
    while True:
        records, rejects = _check(batch, decoder, now, backlog)
        block, refused = _block(batch, records, rejects, now, writer, number, backlog)
        if (size := len(value := encode(block))) <= MAX_BLOCK_BYTES:
            return Packed(batch, value, refused, rest)
        if len(batch.messages) == 1:
            detail = f"the record takes {size:,} bytes once it is flattened; the limit is {MAX_BLOCK_BYTES:,}"
            block, refused = _block(batch, [], [Reject(0, "too_large", detail)], now, writer, number, backlog)
            return Packed(batch, encode(block), refused, rest)
        batch, *later = split(batch, size // MAX_BLOCK_BYTES + 1)
        rest = later + rest


def _check(batch: MergedBatch, decoder: Decoder, now: int, backlog: bool) -> tuple[list[JournalRecord], list[Reject]]:
    values, times = list(map(Message.value, batch.messages)), batch.times.tolist()
    records: list[JournalRecord] = []
    rejects: list[Reject] = []
    start = 0
    from_catalog = np.array([buffer.is_catalog for buffer in batch.buffers])[batch.buffer_numbers]
    for is_catalog, run in groupby(from_catalog.tolist()):
        stop = start + len(list(run))
        decoded = decoder.decode(values[start:stop], now, times[start:stop], "catalog" if is_catalog else "event")
        rejects += [reject._replace(position=start + reject.position) for reject in decoded.rejects]
        for record, position in zip(decoded.records, decoded.starts, strict=True):
            if isinstance(record, Request):
                rejects.append(Reject(start + position, "unknown_type", MISPLACED_REQUEST))
                continue
            if isinstance(record, Events):
                record.hurried = backlog
            records.append(record)
        start = stop
    return records, rejects


def _block(
    batch: MergedBatch,
    records: list[JournalRecord],
    rejects: list[Reject],
    now: int,
    writer: str,
    number: int,
    backlog: bool,
) -> tuple[Block, list[Refused]]:
    accepted = np.ones(len(batch.messages), bool)
    refused = []
    for position, cause, detail in sorted(rejects):
        accepted[position] = False
        buffer, offset = batch.buffers[batch.buffer_numbers[position]], int(batch.offsets[position])
        if offset >= buffer.journaled:
            original = batch.messages[position].key(), batch.messages[position].value(), int(batch.times[position])
            refused.append(Refused(cause, detail, buffer.topic, buffer.partition, offset, *original))
    numbers, offsets = batch.buffer_numbers[accepted].astype(SPAN_NUMBER), batch.offsets[accepted].astype(OFFSET)
    arrived = int(batch.times.min(initial=now, where=batch.times > 0))
    return Block(writer, number, batch.spans, records, numbers.tobytes(), offsets.tobytes(), arrived, backlog), refused
