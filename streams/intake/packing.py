"""Checks a batch of input messages and packs those that pass into a journal block."""

from __future__ import annotations

from itertools import groupby

import numpy as np
from confluent_kafka import Message

from freshrecall.models.records import Events, Request
from freshrecall.streams.intake.merge import MergedBatch
from freshrecall.streams.journal.entries import OFFSET, SPAN_NUMBER, Block, JournalRecord
from freshrecall.streams.kafka.refused import Refused
from freshrecall.streams.wire.decoder import Decoder, Reject

MISPLACED_REQUEST = "a request belongs on the requests topic"


def pack(
    batch: MergedBatch, decoder: Decoder, now: int, writer: str, number: int, backlog: bool
) -> tuple[Block, list[Refused]]:
    """The block, and the refused records that have no dead letter yet."""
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

    accepted = np.ones(len(values), bool)
    refused = []
    for position, cause, detail in sorted(rejects):
        accepted[position] = False
        buffer, offset = batch.buffers[batch.buffer_numbers[position]], int(batch.offsets[position])
        if offset >= buffer.journaled:
            original = batch.messages[position].key(), values[position], times[position]
            refused.append(Refused(cause, detail, buffer.topic, buffer.partition, offset, *original))
    numbers, offsets = batch.buffer_numbers[accepted].astype(SPAN_NUMBER), batch.offsets[accepted].astype(OFFSET)
    arrived = int(batch.times.min(initial=now, where=batch.times > 0))
    return Block(writer, number, batch.spans, records, numbers.tobytes(), offsets.tobytes(), arrived, backlog), refused
