"""`freshrecall evaluate`: how good the candidates would have been on a log."""

from __future__ import annotations

import argparse
from pathlib import Path

import msgspec

from freshrecall.models.evaluation import Evaluation, Protocol
from freshrecall.models.records import MAX_K
from freshrecall.ops.commands.evaluation_report import as_html, as_text
from freshrecall.ops.commands.file_arguments import add_file_arguments, read_log
from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.ops.console.progress import progress_bar, say, starting_engine
from freshrecall.state.errors import FreshrecallError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usual = Protocol()
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG", help="a file, a folder, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print JSON, not tables")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a report with recall over time")
    for flag, default, summary in (
        ("-k", usual.k, "the rank at which lists are cut"),
        ("--max-visits", usual.max_visits, "test a random sample of at most about this many visits"),
        ("--new-below", usual.new_below, "an item with fewer clicks than this counts as new"),
    ):
        parser.add_argument(flag, type=int, default=default, metavar="N", help=f"{summary} (default: {default})")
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
    profile = settings.profile(args.profile)
    if not 1 <= args.k <= MAX_K or min(args.max_visits, args.new_below) < 1:
        raise FreshrecallError(f"-k must be from 1 to {MAX_K}, and --max-visits and --new-below at least 1")
    protocol = Protocol(k=args.k, max_visits=args.max_visits, new_below=args.new_below)
    with read_log(_with_features(args), args, settings) as log:
        if not log.events:
            raise FreshrecallError("there are no events to evaluate on")
        from freshrecall.models.engine import Engine

        with starting_engine():
            evaluation = Evaluation(Engine(settings.model), log.events, profile, protocol)
        with progress_bar("Evaluating") as progress:
            for batch in log.batches(progress):
                evaluation.add(batch)
            report = evaluation.report()
    print(msgspec.json.format(msgspec.json.encode(report)).decode() if args.json else as_text(report))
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
