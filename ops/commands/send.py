"""`freshrecall send`: backfills events or a catalogue through Kafka."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from freshrecall.models.records import Events
from freshrecall.ops.commands.file_arguments import add_file_arguments, open_output, read_log
from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.ops.console.progress import progress_bar, say
from freshrecall.streams.wire.decoder import Record
from freshrecall.streams.wire.encoder import messages
from freshrecall.streams.wire.values import id_text

LARGEST_NUMBER = 10**12  # an --id-prefix must leave room in an id for this


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a file, a folder, or - for standard input")
    parser.add_argument("--dry-run", action="store_true", help="print the records as JSON Lines, and send nothing")
    parser.add_argument(
        "--id-prefix",
        metavar="TEXT",
        help="number the events that have no id, so that sending the same file again counts each once",
    )
    add_file_arguments(parser)
    add_settings_arguments(parser, "brokers", "prefix")


def run(args: argparse.Namespace) -> int:
    started, settings = time.monotonic(), load_settings(args)
    if args.dry_run:
        with read_log(args.files, args, settings) as log, open_output(None) as out:
            for batch in _numbered(log.batches(), args.id_prefix):
                out.writelines(value + b"\n" for record in batch for value in messages(record).values)
        return 0

    from freshrecall.streams.kafka.cluster import Cluster
    from freshrecall.streams.kafka.sender import Sender
    from freshrecall.streams.kafka.topics import topic_names

    cluster = Cluster(settings.kafka)
    cluster.connect()
    with read_log(args.files, args, settings) as log, progress_bar("Sending") as progress:
        cluster.create_missing(topic_names(settings.kafka))
        sender = Sender(settings.kafka)
        for batch in _numbered(log.batches(progress), args.id_prefix):
            sender.send(batch)
        sender.flush()
    topics = " and ".join(f"{count:,} records on {topic}" for topic, count in sender.sent.items())
    say(f"Kafka has {topics}, after {time.monotonic() - started:.1f} s.")
    return 0


def _numbered(batches: Iterable[list[Record]], prefix: str | None) -> Iterator[list[Record]]:
    count = 0
    if prefix is not None:
        id_text(f"{prefix}-{LARGEST_NUMBER}", "--id-prefix")
    for batch in batches:
        for n, record in enumerate(batch if prefix is not None else ()):
            if isinstance(record, Events):
                ids = [given or f"{prefix}-{number}" for number, given in enumerate(record.ids, count)]
                batch[n], count = replace(record, ids=ids), count + len(ids)
        yield batch
