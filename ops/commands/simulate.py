"""`freshrecall simulate`: a simulated shop's catalogue and clicks, sent to Kafka."""

from __future__ import annotations

import argparse
import math
import signal
import time

from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.ops.console.progress import say
from freshrecall.streams.clock import now_ms

NEW_ITEMS, NEW_USERS = 1e-4, 0.005  # arrivals per event
MAX_BATCH = 10_000
TICK_SECONDS = 0.01
REPORT_SECONDS = 10


def positive(text: str) -> float:
    """An argparse type."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rate", type=positive, default=500.0, metavar="N", help="events a second (default: 500)")
    add("--events", type=positive, default=math.inf, metavar="N", help="stop after this many (default: never)")
    add("--items", type=int, default=2000, metavar="N", help="items on sale (default: 2000)")
    add("--users", type=int, default=5000, metavar="N", help="shoppers at any one time (default: 5000)")
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same clicks (default: 0)")
    add_settings_arguments(parser, "brokers", "prefix")


def run(args: argparse.Namespace) -> None:
    from freshrecall.ops.demo.simulator import Shop
    from freshrecall.streams.kafka.cluster import Cluster
    from freshrecall.streams.kafka.sender import Sender
    from freshrecall.streams.kafka.topics import topic_names

    kafka = load_settings(args).kafka
    shop = Shop(args.items, args.users, seed=args.seed, new_items=NEW_ITEMS, new_users=NEW_USERS)
    cluster, topics = Cluster(kafka), topic_names(kafka)
    cluster.connect()
    cluster.create_missing(topics)
    sender = Sender(kafka)
    say(
        f"Sending a simulated shop to {topics.catalog} and {topics.events} at {args.rate:,g} events/s. Ctrl-C stops it."
    )
    stopped: list[int] = []
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, _: stopped.append(number))
    sender.send(shop.catalogue())
    sent, began = 0, time.monotonic()
    reported = began
    while sent + 1 <= args.events and not stopped:
        now = time.monotonic()
        count = int(min(args.events - sent, (now - began) * args.rate - sent, MAX_BATCH))
        if count > 0:
            events = shop.events(count)
            events.ts = [now_ms()] * count
            sender.send([*shop.arrivals(), events])
            sent += count
        if count < MAX_BATCH:
            time.sleep(TICK_SECONDS)
        if now - reported > REPORT_SECONDS:
            reported = now
            say(f"{sent:,} events so far")
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, signal.SIG_DFL)  # a second signal ends it, even while the broker is away
    sender.flush()
    say(f"Kafka has {sent:,} simulated events.")
