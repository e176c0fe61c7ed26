"""`freshrecall evaluate`: how good the candidates would have been on a log."""

from __future__ import annotations

import argparse
from pathlib import Path

import msgspec

from freshrecall.models.evaluation.protocol import TASKS, USUAL_CUT, Protocol
from freshrecall.ops.commands.file_arguments import add_file_arguments, read_log
from freshrecall.ops.config.settings import Settings, add_settings_arguments, load_settings, read_toml
from freshrecall.ops.console.logs import printable
from freshrecall.ops.console.progress import say
from freshrecall.ops.evaluation.sides import Setup, other_setup, overlaid


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = Protocol()
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG", help="a file, a folder, or - for standard input")
    parser.add_argument(
        "--compare",
        type=Path,
        metavar="FILE",
        help="also test with this TOML file in place of --config, and give the differences with their intervals",
    )
    parser.add_argument(
        "--task",
        choices=TASKS,
        help="test only returning users on items new to them, returning users on any item, or first visits "
        "(default: all visits, under the profile's rule for repeats)",
    )
    parser.add_argument(
        "--by", action="append", default=[], metavar="FEATURE", help="split by a user feature; may be repeated"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not tables")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a report with recall over time")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="also write each tested visit's results: .csv, .jsonl or .parquet"
    )
    parser.add_argument(
        "-k",
        type=int,
        metavar="N",
        help=f"the rank at which lists are cut (default: {USUAL_CUT}, or the profile's k if that is less)",
    )
    for flag, default, metavar, summary in (
        ("--max-visits", usual.max_visits, "N", "test a random sample of at most about this many visits"),
        ("--new-below", usual.new_below, "N", "an item with fewer clicks than this counts as new"),
        ("--half-life", usual.half_life, "HOURS", "the half-life of the trending baseline"),
    ):
        parser.add_argument(
            flag, type=type(default), default=default, metavar=metavar, help=f"{summary} (default: {default:g})"
        )
    parser.add_argument("--profile", metavar="NAME", help="the profile that shapes the lists")
    parser.add_argument(
        "--no-features",
        action="store_true",
        help="for a log named events.*, leave out the items.* and users.* beside it",
    )
    add_file_arguments(parser)
    add_settings_arguments(parser, "channels")


def run(args: argparse.Namespace) -> int:
    settings = load_settings(args)
    current = Setup(settings.model, settings.profile(args.profile))
    other = _other(args, settings) if args.compare else None
    protocol = Protocol(
        task=args.task,
        k=args.k,
        max_visits=args.max_visits,
        new_below=args.new_below,
        half_life=args.half_life,
        by=tuple(args.by),
    )
    # These import numba, which `--help` and a mistyped setting need not wait for.
    from freshrecall.ops.evaluation.page import as_html
    from freshrecall.ops.evaluation.running import evaluate
    from freshrecall.ops.evaluation.text import as_text
    from freshrecall.ops.evaluation.visit_rows import visits_writer

    write_visits = visits_writer(args.out) if args.out else None
    with read_log(_with_features(args), args, settings) as log:
        evaluation = evaluate(log, current, other, protocol, _warn)
    report = evaluation.report
    print(msgspec.json.format(msgspec.json.encode(report)).decode() if args.json else as_text(report))
    if write_visits:
        write_visits(evaluation.results)
        say(f"The results of {len(evaluation.results.visits):,} visits are in {args.out}.")
    if args.html:
        inputs = [
            line
            for summary in log.summaries
            for line in (summary.headline(), *summary.readings(settings.model.kind_weights), *summary.refusals()[:1])
        ]
        title = ", ".join(path.resolve().name for path in args.logs[:3])
        args.html.write_text(as_html(report, title, inputs), encoding="utf-8", errors="replace")
        say(f"The report is in {args.html}.")
    return 0


def _other(args: argparse.Namespace, current: Settings) -> Setup:
    """The file stands in for --config. Flags and variables apply to it too, but what it sets itself wins."""
    name = printable(str(args.compare))
    with_flags = load_settings(argparse.Namespace(**vars(args) | {"config": args.compare}))
    return other_setup(current, overlaid(with_flags, read_toml(args.compare), name), args.profile, name)


def _warn(warning: str) -> None:
    from freshrecall.ops.evaluation.text import paragraph

    for line in paragraph(f"Warning: {warning}").splitlines():
        say(line)


def _with_features(args: argparse.Namespace) -> list[Path]:
    """A log named `events.*` is scored as its folder would be: with the features that lie beside it."""
    from freshrecall.streams.files.folders import feature_files, files_in

    log = args.logs[0]
    if args.no_features:
        parts = (files_in(path) if path.is_dir() else [(path, None)] for path in args.logs)
        return [path for files in parts for path, role in files if role is None]
    if len(args.logs) == 1 and log.is_file() and log.name.lower().startswith("events."):
        for path, role in feature_files(log.parent):
            setattr(args, str(role), getattr(args, str(role)) or path)
    return list(args.logs)
