"""Which records a rewind leaves out."""

from __future__ import annotations

from freshrecall.models.records import Events, ItemRecord, UserRecord
from freshrecall.streams.journal.entries import JournalRecord, Without


def kept(records: list[JournalRecord], without: Without) -> list[JournalRecord]:
    """Every `forget` stays, and so does whatever an item record says about offering the item."""
    return [rest for record in records if (rest := _rest_of(record, without)) is not None]


def _rest_of(record: JournalRecord, without: Without) -> JournalRecord | None:
    if isinstance(record, Events):
        (start, end), users, items = without.stretch or (0, 0), without.users, without.items
        wanted = [
            not (user in users or item in items or start <= ts < end)
            for user, item, ts in zip(record.users, record.items, record.ts, strict=True)
        ]
        return record if all(wanted) else record.where(wanted) if any(wanted) else None
    if isinstance(record, ItemRecord) and record.item in without.items:
        flags = ItemRecord(record.item, hidden=record.hidden, deleted=record.deleted, expires=record.expires)
        return None if flags == ItemRecord(record.item) else flags
    return None if isinstance(record, UserRecord) and record.user in without.users else record
