"""The journal's entries, and the rule by which each input record is applied exactly once."""

from __future__ import annotations

import msgspec
import numpy as np
from msgspec import Struct

from freshrecall.models.records import Change, Events, record_count
from freshrecall.models.settings import ModelSettings
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.migrations import migrated_entry
from freshrecall.state.storage.saved import FORMAT_VERSION
from freshrecall.streams.journal.header import SAME_BUILD

MAGIC = b"FRJ"
SPAN_NUMBER, OFFSET = np.dtype("<u2"), np.dtype("<i8")

JournalRecord = Events | Change
Offsets = dict[str, int]  # by source, the offset to apply next


def source_name(topic_id: str, partition: int) -> str:
    """By id, so that a topic that was deleted and made again is a new source."""
    return f"{topic_id}:{partition}"


class Span(Struct, array_like=True):
    """Says that the block holds every accepted record of `source` from offset `after` up to `end`."""

    source: str
    after: int
    end: int


class Block(Struct, tag="block"):
    """Input records, in the order of learning. Each event of a run counts as one record."""

    writer: str
    number: int  # the writer's blocks count up from 1
    spans: list[Span]
    records: list[JournalRecord]
    span_numbers: bytes  # a SPAN_NUMBER for each record: its index in `spans`
    offsets: bytes  # an OFFSET for each record, in its source
    arrived: int  # the oldest Kafka timestamp, in ms
    backlog: bool  # the writer had more records waiting

    @property
    def record_count(self) -> int:
        return len(self.span_numbers) // SPAN_NUMBER.itemsize


class Start(Struct, tag="start"):
    """The state that the journal builds on. Only the first counts."""

    model: int  # the model version
    settings: ModelSettings
    seq: int  # 0 for an empty state
    digest: str
    offsets: Offsets


class Configure(Struct, tag="configure"):
    """From here on, every worker uses these settings."""

    settings: ModelSettings


class Upgrade(Struct, tag="upgrade"):
    """Only builds of this model version may go on. `writer` offers to give them their state."""

    model: int
    writer: str


class StatePart(Struct, tag="state"):
    """The next bytes of the snapshot that an `Upgrade` announced."""

    writer: str
    data: bytes
    last: bool


Entry = Block | Start | Configure | Upgrade | StatePart
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Entry] = msgspec.msgpack.Decoder(Entry)


def encode(entry: Entry) -> bytes:
    return b"".join((MAGIC, bytes([FORMAT_VERSION]), _encoder.encode(entry)))


def decode(value: bytes | None) -> Entry | None:
    """None for a message that no worker wrote."""
    if not value or not value.startswith(MAGIC) or value == MAGIC:
        return None
    version, body = value[len(MAGIC)], memoryview(value)[len(MAGIC) + 1 :]
    if not 1 <= version <= FORMAT_VERSION:
        raise FreshrecallError(
            f"The journal has an entry of format {version}, and this release reads 1 to {FORMAT_VERSION}. Upgrade it"
        )
    try:
        if version == FORMAT_VERSION:
            return _decoder.decode(body)
        return _decoder.decode(_encoder.encode(migrated_entry(body, version)))
    except (msgspec.DecodeError, KeyError) as error:
        raise FreshrecallError(
            f"The journal has an entry that this build cannot read ({error}). {SAME_BUILD}"
        ) from error


def follows(block: Block, applied: Offsets) -> bool:
    """False if an earlier block never reached the journal. Applying this one would then skip its records."""
    return all(span.after <= applied.get(span.source, 0) for span in block.spans)


def take_new(block: Block, applied: Offsets) -> list[JournalRecord]:
    """The block's records that were not applied before. Advances `applied` past them."""
    if not follows(block, applied):
        return []
    next_offsets = np.array([applied.get(span.source, 0) for span in block.spans], np.int64)
    for span in block.spans:
        applied[span.source] = max(span.end, applied.get(span.source, 0))
    new = np.frombuffer(block.offsets, OFFSET) >= next_offsets[np.frombuffer(block.span_numbers, SPAN_NUMBER)]
    return block.records if new.all() else _select(block.records, new.tolist())


def _select(records: list[JournalRecord], wanted: list[bool]) -> list[JournalRecord]:
    selected: list[JournalRecord] = []
    position = 0
    for record in records:
        mask = wanted[position : position + record_count(record)]
        position += len(mask)
        if any(mask):
            if isinstance(record, Events):
                record = record.where(mask)
            selected.append(record)
    return selected
