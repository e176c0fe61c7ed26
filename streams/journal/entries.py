"""The journal's entries, and the rule by which each input record is applied exactly once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from freshrecall.models.records import Change, Events, ItemRecord, Merge, record_count
from freshrecall.models.settings import ModelSettings
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.migrations import migrated_entry
from freshrecall.state.storage.saved import FORMAT_VERSION
from freshrecall.streams.journal.header import SAME_BUILD
from freshrecall.streams.wire.values import Faults, id_column

MAGIC = b"FRJ"
SPAN_NUMBER, OFFSET = np.dtype("<u2"), np.dtype("<i8")

Offset = Annotated[int, Meta(ge=0, le=np.iinfo(OFFSET).max)]
JournalRecord = Events | Change
Offsets = dict[str, int]  # by source, the offset to apply next


class Span(Struct, array_like=True):
    """Says that the block holds every accepted record of `source` from offset `after` up to `end`."""

    source: str
    after: Offset
    end: Offset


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
    """The next bytes of the snapshot of an `Upgrade` or a `Rewind`."""

    writer: str
    data: bytes
    last: bool


class Skip(Struct, tag="skip"):
    """The entries at these offsets change no model. A worker looks ahead for this when it starts."""

    positions: list[int]


class Without(Struct, frozen=True):
    """What a rewind leaves out."""

    users: frozenset[str] = frozenset()
    items: frozenset[str] = frozenset()
    stretch: tuple[int, int] | None = None  # of events' times, in ms; its end is not part of it


class Rewind(Struct, tag="rewind"):
    """From here on, the state is that in `writer`'s parts, with the entries since applied less what is `without`."""

    writer: str
    position: int  # the offset at which that state stands. Its parts come after it
    since: int  # the offset of the first entry that lost records
    without: Without
    earlier: list[str]  # the writers of the rewinds that it keeps. If it missed one, it does not count


class Check(Struct, tag="check"):
    """Asks every worker to report on its state at this offset."""

    worker: str
    time: float


class Report(Struct, tag="report"):
    """A worker's answer to a `Check`."""

    worker: str
    position: int  # of the check
    digest: str  # of a sample of the state
    platform: str  # a hash of the CPU type and of the libraries that compute
    started: float  # epoch seconds


class Unreadable(NamedTuple):
    """Stands for an entry that is damaged or missing."""

    cause: str


Entry = Block | Start | Configure | Upgrade | StatePart | Skip | Rewind | Check | Report


class Read(NamedTuple):
    position: int
    entry: Entry | Unreadable | None  # None if no worker wrote it
    checksum: int | None = None  # of its bytes


_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Entry] = msgspec.msgpack.Decoder(Entry)


def encode(entry: Entry) -> bytes:
    return b"".join((MAGIC, bytes([FORMAT_VERSION]), _encoder.encode(entry)))


def key_of(entry: Entry) -> bytes | None:
    """Its Kafka key. Blocks and parts have none, so a search for other entries need not decode them."""
    return None if isinstance(entry, Block | StatePart) else str(entry.__struct_config__.tag).encode()


def decode(value: bytes | None) -> Entry | Unreadable | None:
    """None for a message that no worker wrote."""
    if not value or not value.startswith(MAGIC) or value == MAGIC:
        return None
    version, body = value[len(MAGIC)], memoryview(value)[len(MAGIC) + 1 :]
    if not 1 <= version <= FORMAT_VERSION:
        raise FreshrecallError(
            f"The journal has an entry of format {version}, and this release reads 1 to {FORMAT_VERSION}. Upgrade it"
        )
    try:
        entry = _decoder.decode(body if version == FORMAT_VERSION else _encoder.encode(migrated_entry(body, version)))
    except (msgspec.DecodeError, KeyError, UnicodeError, RecursionError) as error:
        return Unreadable(f"this build cannot read it ({error}). {SAME_BUILD}")
    if isinstance(entry, Block) and (damage := _damage(entry)):
        return Unreadable(f"it is damaged: {damage}")
    return entry


def _damage(block: Block) -> str | None:
    """Finds what its types cannot rule out, and kernels take on trust."""
    count, faults = sum(map(record_count, block.records)), Faults()
    if (len(block.span_numbers), len(block.offsets)) != (count * SPAN_NUMBER.itemsize, count * OFFSET.itemsize):
        return "it has not one offset for each record"
    if count and np.frombuffer(block.span_numbers, SPAN_NUMBER).max() >= len(block.spans):
        return "a record has no source"
    changed = []
    for record in block.records:
        if not isinstance(record, Events):
            changed.append(record.item if isinstance(record, ItemRecord) else record.user)
            changed += [record.guest] if isinstance(record, Merge) else []
            continue
        if not record.is_even():
            return "the columns of its events differ in length"
        id_column(record.users, "user", faults)
        id_column(record.items, "item", faults)
        id_column(list(filter(None, record.ids)), "id", faults)
    id_column(changed, "id", faults)
    return next((fault.detail for fault in faults.values()), None)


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


def origins(block: Block) -> Iterator[tuple[str, int]]:
    """The source and offset of each of its records."""
    numbers, offsets = np.frombuffer(block.span_numbers, SPAN_NUMBER), np.frombuffer(block.offsets, OFFSET)
    return zip((block.spans[number].source for number in numbers.tolist()), offsets.tolist(), strict=True)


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
