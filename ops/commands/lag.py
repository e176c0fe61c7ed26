"""`freshrecall lag`: how far the workers are behind, by partition."""

from __future__ import annotations

import argparse
import math
import sys
import time
from typing import TYPE_CHECKING

import msgspec

from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.state.errors import FreshrecallError

if TYPE_CHECKING:
    from freshrecall.ops.monitoring.lag import LagReport

CONNECT_SECONDS = 5.0
MIN_WATCH_SECONDS = 0.1
OVER_LIMIT = 3  # an exit status; 1 is a failure to measure, and 2 a wrong argument


def amount(text: str) -> float:
    """An argparse type: a finite number of 0 or more."""
    if not 0 <= float(text) < math.inf:
        raise ValueError
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Exit status: 0 within the limits, {OVER_LIMIT} over a limit or records expired, 1 cannot measure."
    parser.add_argument("--watch", nargs="?", type=amount, const=2.0, metavar="SECONDS", help="repeat, every 2 s or so")
    parser.add_argument("--json", action="store_true", help="print one JSON object a measurement")
    parser.add_argument("--max-records", type=amount, metavar="N", help="the limit on records, over all partitions")
    parser.add_argument("--max-seconds", type=amount, metavar="S", help="the limit on the oldest record's age")
    add_settings_arguments(parser, "brokers", "prefix")


def run(args: argparse.Namespace) -> int:
    from freshrecall.ops.monitoring.lag import LagProbe
    from freshrecall.streams.kafka.cluster import Cluster

    cluster = Cluster(load_settings(args).kafka)
    cluster.connect(CONNECT_SECONDS)
    probe = LagProbe(cluster)
    status = _show(probe.measure(), args)
    while args.watch is not None:
        time.sleep(max(args.watch, MIN_WATCH_SECONDS))
        try:
            _show(probe.measure(), args)
        except FreshrecallError as error:  # people watch during an outage, so it goes on
            print(f"freshrecall: {error}", file=sys.stderr)
    return status


def _show(report: LagReport, args: argparse.Namespace) -> int:
    if args.json:
        print(msgspec.json.encode(report).decode(), flush=True)
    elif args.watch is None:
        print(_table(report), flush=True)
    else:
        clear = "\x1b[H\x1b[J" if sys.stdout.isatty() else ""
        print(f"{clear}{time.strftime('%X')}\n{_table(report)}\n", flush=True)
    alarms = []
    if args.max_records is not None and report.records > args.max_records:
        alarms.append(f"{report.records:,} records behind, over the limit of {args.max_records:,.0f}")
    if args.max_seconds is not None and report.seconds > args.max_seconds:
        alarms.append(f"{report.seconds:,.1f} s behind, over the limit of {args.max_seconds:g} s")
    if report.expired:
        alarms.append(f"retention deleted {report.expired:,} records before they were done")
    for alarm in alarms:
        print(f"freshrecall: {alarm}", file=sys.stderr)
    return OVER_LIMIT if alarms else 0


def _table(report: LagReport) -> str:
    rows = [("TOPIC", "PARTITION", "DONE TO", "END", "RECORDS", "SECONDS")]
    for p in report.partitions:
        done = "-" if p.committed is None else str(p.committed)
        rows.append((p.topic, str(p.partition), done, str(p.end), f"{p.records:,}", f"{p.seconds:,.1f}"))
    rows.append(("all", "", "", "", f"{report.records:,}", f"{report.seconds:,.1f}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    lines += (
        f"An open transaction holds back {p.held:,} records of {p.topic} partition {p.partition}"
        for p in report.partitions
        if p.held
    )
    return "\n".join(lines)
