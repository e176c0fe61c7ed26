"""`freshrecall skip`: shows journal entries that stop the workers, and has every worker pass over them."""

from __future__ import annotations

import argparse
from collections import Counter
from typing import TYPE_CHECKING

from freshrecall.models.records import Forget, ItemRecord, record_count
from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.ops.console.logs import printable
from freshrecall.state.errors import FreshrecallError

if TYPE_CHECKING:
    from freshrecall.streams.journal.entries import Read
    from freshrecall.streams.journal.topic import Journal

MAX_ENTRIES = 10_000


def offsets(text: str) -> range:
    """An argparse type: an offset, or the first and the last with a dash between."""
    first, _, last = text.partition("-")
    if not (found := range(int(first), int(last or first) + 1)):
        raise ValueError
    return found


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("offsets", type=offsets, metavar="OFFSET", help="in the journal, as in 812 or 812-815")
    parser.add_argument("--yes", action="store_true", help="skip them; without this, they are only shown")
    parser.add_argument("--force", action="store_true", help="skip them although some worker has applied them")
    add_settings_arguments(parser, "brokers", "prefix")


def run(args: argparse.Namespace) -> None:
    from freshrecall.streams.journal.entries import Block, Skip, Start, Upgrade
    from freshrecall.streams.journal.sources import shown_sources, source_records
    from freshrecall.streams.journal.topic import Journal
    from freshrecall.streams.kafka.cluster import retry_while_away
    from freshrecall.streams.kafka.dead_letters import set_aside
    from freshrecall.streams.kafka.input_topics import InputTopics
    from freshrecall.streams.kafka.topics import topic_names

    kafka, wanted = load_settings(args).kafka, args.offsets
    if len(wanted) > MAX_ENTRIES:
        raise FreshrecallError(f"That is {len(wanted):,} entries; the limit is {MAX_ENTRIES:,} at once")
    journal, topics = Journal.connect(kafka), topic_names(kafka)
    if not (low := journal.start()) <= wanted.start < wanted.stop <= (high := journal.end()):
        raise FreshrecallError(f"The journal {journal.name} holds offsets {low} to {high - 1}")
    reads = list(journal.each(wanted.start, wanted.stop))
    blocks = [read.entry for read in reads if isinstance(read.entry, Block)]
    found = retry_while_away(InputTopics(journal.cluster, topics).find)
    sources = source_records(blocks, found, topics.events)
    for line in [*map(_shown, reads), *(f"Source records: {source}" for source in shown_sources(sources))]:
        print(printable(line))
    records = (record for block in blocks for record in block.records)
    if withdrawals := sum(map(_withdraws, records)):
        print(f"{withdrawals:,} of them forget a user or withdraw an item. If you skip them, send those again.")
    if not args.yes:
        print("Nothing has changed. Add --yes to skip.")
        return
    if any(isinstance(read.entry, Start | Upgrade | Skip) for read in reads):
        raise FreshrecallError("A start, an upgrade or a skip cannot be skipped")
    if not args.force and (worker := _applied_by(journal, wanted.start, high)):
        raise FreshrecallError(
            f"The worker {worker} has applied offset {wanted.start}. To take records out of the model, use "
            "`freshrecall rewind`. With --force, that worker needs a peer or a backup that has not applied it"
        )
    detail = f"journal offsets {wanted.start} to {wanted.stop - 1} were skipped"
    count = set_aside(
        journal.cluster, topics, {key: value for key, value in sources.items() if key[0] in found}, detail
    )
    journal.append([Skip(list(wanted))])
    print(f"Skipped, with {count:,} records put in dead letters. Start the workers that have stopped.")


def _shown(read: Read) -> str:
    from freshrecall.streams.journal.entries import Block, Unreadable

    entry = read.entry
    if isinstance(entry, Block):
        counts = Counter[str]()
        for record in entry.records:
            counts[str(record.__struct_config__.tag)] += record_count(record)
        what = "a block of " + (", ".join(f"{count:,} {kind}" for kind, count in counts.items()) or "no records")
    elif isinstance(entry, Unreadable):
        what = f"unreadable: {entry.cause}"
    else:
        what = "not written by a worker" if entry is None else f"a `{entry.__struct_config__.tag}` entry"
    return f"Offset {read.position}: {what}"


def _withdraws(record: object) -> bool:
    if isinstance(record, ItemRecord):
        return bool(record.hidden or record.deleted or record.expires)
    return isinstance(record, Forget)


def _applied_by(journal: Journal, position: int, end: int) -> str | None:
    """A worker that has reported on its state past this offset."""
    from freshrecall.streams.journal.entries import Report

    entries = (read.entry for read in journal.each(position, end, skim=True))
    return next((entry.worker for entry in entries if isinstance(entry, Report) and entry.position > position), None)
