"""`freshrecall send`: backfills events or a catalogue through Kafka."""

from __future__ import annotations

import argparse
import time
from itertools import chain
from pathlib import Path

from freshrecall.ops.commands.file_arguments import add_file_arguments, open_output, read_log
from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.ops.console.progress import progress_bar, say
from freshrecall.streams.wire.encoder import messages
from freshrecall.streams.wire.identity import Identity
from freshrecall.streams.wire.values import id_text

LARGEST_NUMBER = 10**12  # an --id-prefix must leave room in an id for this


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a file, a folder, or - for standard input")
    parser.add_argument("--dry-run", action="store_true", help="print the records as JSON Lines, and send nothing")
    parser.add_argument("--again", action="store_true", help="send a log that was sent before, and count it again")
    parser.add_argument("--id-prefix", metavar="TEXT", help="number the events that have no id, as TEXT-0 and so on")
    add_file_arguments(parser)
    add_settings_arguments(parser, "brokers", "prefix")


def run(args: argparse.Namespace) -> int:
    started, settings = time.monotonic(), load_settings(args)
    if args.id_prefix is not None:
        id_text(f"{args.id_prefix}-{LARGEST_NUMBER}", "--id-prefix")
    if args.dry_run:
        with read_log(args.files, args, settings) as log, open_output(None) as out:
            records = chain.from_iterable(log.batches())
            numbered = Identity(log.opened_at, prefix=args.id_prefix)
            for record in records if args.id_prefix is None else map(numbered.add, records):
                out.writelines(value + b"\n" for value in messages(record).values)
        return 0

    from freshrecall.ops.commands.backfill import Backfill
    from freshrecall.streams.kafka.cluster import Cluster
    from freshrecall.streams.kafka.sender import Sender
    from freshrecall.streams.kafka.topics import topic_names

    cluster, names = Cluster(settings.kafka), topic_names(settings.kafka)
    cluster.connect()
    with read_log(args.files, args, settings) as log, progress_bar("Sending") as progress:
        found, sender = cluster.create_missing(names), Sender(settings.kafka)
        if log.events:
            backfill = Backfill(log, settings.model.retry_window, args.again, args.id_prefix)
            backfill.send(sender, cluster, names.events, found[names.events], progress)
        else:  # such records say how things are now, so the same file is meant anew each time
            for batch in log.batches(progress):
                sender.send(batch)
            sender.flush()
    topics = " and ".join(f"{count:,} records on {topic}" for topic, count in sender.sent.items())
    say(f"Kafka has {topics}, after {time.monotonic() - started:.1f} s." if topics else "There is nothing new to send.")
    return 0
