"""`freshrecall dead-letters`: lists refused records, or sends them again."""

from __future__ import annotations

import argparse
import json
from collections import Counter, deque
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.ops.console.logs import printable
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.refused import LOST, SKIPPED
from freshrecall.streams.wire.types import CAUSES

if TYPE_CHECKING:
    from freshrecall.streams.kafka.dead_letters import StoredLetter

SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cause", choices=[*CAUSES, LOST, SKIPPED], metavar="CAUSE", help="only this cause: %(choices)s"
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--json", action="store_true", help=f"print all of them as JSON Lines, not the last {SHOWN}")
    action.add_argument(
        "--resend", action="store_true", help="send each to its topic again, once; those still bad come back"
    )
    add_settings_arguments(parser, "brokers", "prefix")


def run(args: argparse.Namespace) -> int:
    from confluent_kafka import KafkaException

    from freshrecall.streams.kafka.cluster import Cluster
    from freshrecall.streams.kafka.dead_letters import DeadLetterTopic
    from freshrecall.streams.kafka.topics import topic_names

    kafka = load_settings(args).kafka
    cluster = Cluster(kafka)
    cluster.connect()
    try:
        letters = DeadLetterTopic(cluster, topic_names(kafka))
        if args.resend:
            print(f"Records sent again: {letters.resend(args.cause):,}")
        elif args.json:
            for letter in letters.read(args.cause):
                print(_as_json(letter))
        else:
            _show(letters.read(args.cause))
    except KafkaException as error:
        raise FreshrecallError(f"Kafka failed: {error.args[0].str()}") from None
    return 0


def _time(letter: StoredLetter) -> str:
    return datetime.fromtimestamp(letter.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _as_json(letter: StoredLetter) -> str:
    fields = letter.refused._asdict()
    for name in ("key", "value"):
        fields[name] = None if fields[name] is None else fields[name].decode(errors="backslashreplace")
    return json.dumps({"time": _time(letter), **fields, "resent": letter.resent})


def _show(letters: Iterable[StoredLetter]) -> None:
    counts: Counter[str] = Counter()
    latest: deque[StoredLetter] = deque(maxlen=SHOWN)
    for letter in letters:
        counts[letter.refused.cause] += 1
        latest.append(letter)
    for letter in latest:
        refused = letter.refused.summary(letter.time)
        place = f"{refused.topic}[{refused.partition}]@{refused.offset}{'  (sent again)' * letter.resent}"
        for line in (f"{_time(letter)}  {place}", f"  {refused.cause}: {refused.detail}", f"  {refused.value}"):
            print(printable(line))
    causes = ", ".join(f"{count:,} {cause}" for cause, count in counts.most_common())
    print(printable(f"Dead letters: {causes or 'none'}"))
