import json

from confluent_kafka import Message

from freshrecall.streams.intake import packing
from freshrecall.streams.intake.formats import Formats
from freshrecall.streams.intake.merge import PartitionBuffer, release
from freshrecall.streams.intake.reading import BatchReader
from freshrecall.streams.journal.entries import decode, take_new
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import topic_names
from tests.support.faults import swelling_items


def packed(records):
    """The blocks of records that alternate between two partitions, and those refused."""
    buffers = [PartitionBuffer("catalog", n, f"c:{n}", is_catalog=True, next=0) for n in range(2)]
    for time, record in enumerate(records, 1):
        place = {"topic": "catalog", "partition": time % 2, "offset": time, "timestamp": (1, time)}
        buffers[time % 2].add([Message(value=json.dumps(record).encode(), **place)])
    batches, values, refused = list(release(buffers)), [], []
    reader = BatchReader(Formats(), topic_names(KafkaSettings(topics={"catalog": "catalog"})))
    while batches:
        block = packing.pack(batches.pop(0), reader, 10**12, "w", len(values) + 1, False)
        values, refused, batches = [*values, block.value], refused + block.refused, block.rest + batches
    return values, refused


def learned(values):
    applied = {}
    return [record.item for value in values for record in take_new(decode(value), applied)]


def test_records_that_swell_are_cut_into_blocks_that_fit_and_follow_each_other():
    records = [*swelling_items(60), {"item": "plain"}]
    values, refused = packed(records)
    assert sum(map(len, values)) > 5 * packing.MAX_BLOCK_BYTES
    assert max(map(len, values)) <= packing.MAX_BLOCK_BYTES
    assert (learned(values), refused) == ([record["item"] for record in records], [])


def test_a_record_that_alone_is_too_large_for_a_block_is_refused(monkeypatch):
    monkeypatch.setattr(packing, "MAX_BLOCK_BYTES", 50_000)
    values, (refused,) = packed([{"item": "before"}, *swelling_items(1), {"item": "after"}])
    assert (learned(values), refused.cause, refused.offset) == (["before", "after"], "too_large", 2)
