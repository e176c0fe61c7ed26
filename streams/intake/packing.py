"""Checks a batch of input messages and packs those that pass into a journal block."""

from __future__ import annotations

from itertools import groupby

import numpy as np
from confluent_kafka import Message

from freshrecall.models.records import Request
from freshrecall.streams.intake.merge import Batch
from freshrecall.streams.journal.entries import Block, Record
from freshrecall.streams.kafka.refused import Refused
from freshrecall.streams.wire.decoder import Decoder, Reject

MISPLACED_REQUEST = "a request belongs on the requests topic"


def pack(
    batch: Batch, decoder: Decoder, now: int, writer: str, number: int, backlog: bool
) -> tuple[Block, list[Refused]]:
    """The block, and the refused records that have no dead letter yet."""
    values, times = list(map(Message.value, batch.messages)), batch.times.tolist()
    records: list[Record] = []
    rejects: list[Reject] = []
    start = 0
    for is_catalog, run in groupby(np.array([lane.is_catalog for lane in batch.lanes])[batch.lane_numbers].tolist()):
        stop = start + len(list(run))
        decoded = decoder.decode(values[start:stop], now, times[start:stop], "catalog" if is_catalog else "event")
        rejects += [reject._replace(position=start + reject.position) for reject in decoded.rejects]
        for record, position in zip(decoded.records, decoded.starts, strict=True):
            if isinstance(record, Request):
                rejects.append(Reject(start + position, "unknown_type", MISPLACED_REQUEST))
            else:
                records.append(record)
        start = stop

    accepted = np.ones(len(values), bool)
    refused = []
    for position, cause, detail in sorted(rejects):
        accepted[position] = False
        lane, offset = batch.lanes[batch.lane_numbers[position]], int(batch.offsets[position])
        if offset >= lane.known:
            original = batch.messages[position].key(), values[position], times[position]
            refused.append(Refused(cause, detail, lane.topic, lane.partition, offset, *original))
    lanes, offsets = batch.lane_numbers[accepted].astype("<u2"), batch.offsets[accepted].astype("<i8")
    arrived = int(batch.times.min(initial=now, where=batch.times > 0))
    return Block(writer, number, batch.spans, records, lanes.tobytes(), offsets.tobytes(), arrived, backlog), refused
