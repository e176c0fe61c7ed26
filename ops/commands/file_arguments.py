"""The flags and the reporting that all commands which read files share."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from freshrecall.ops.console.progress import progress_bar, say
from freshrecall.state.errors import FreshrecallError

if TYPE_CHECKING:
    from freshrecall.ops.config.settings import Settings
    from freshrecall.streams.files.columns import FileOptions, Role
    from freshrecall.streams.files.log import Log
    from freshrecall.streams.files.summary import Summary
    from freshrecall.streams.wire.checked import Reject

COLUMN_FLAGS = {
    "user": "user ids",
    "item": "item ids",
    "kind": "kinds of event",
    "ts": "times",
    "id": "event ids",
    "value": "quantities; one below 0 is a retraction",
    "rating": "ratings; a low one is a dislike",
}
SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
OUTPUT_BUFFER_BYTES = 1 << 20


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading files", "Formats and the usual column names are recognised.")
    group.add_argument("--items", type=Path, metavar="FILE", help="a table of item features, read first")
    group.add_argument("--users", type=Path, metavar="FILE", help="a table of user features, read first")
    group.add_argument("--as", dest="role", choices=("events", "items", "users"), help="what the file holds")
    for name, content in COLUMN_FLAGS.items():
        group.add_argument(f"--{name}-column", metavar="NAME", help=f"the column of {content}")
    group.add_argument("--rating-scale", metavar="LOW..HIGH", help="as in 1..5; its lowest two fifths are dislikes")
    group.add_argument("--patch", action="store_true", help="change only the features that a table has columns for")
    group.add_argument("--context-columns", metavar="A,B", help="the columns of the context, as in device,country")
    group.add_argument("--columns", metavar="A,B", help="names for a file with no header, as in user,item,rating,ts")
    for role in ("items", "users"):
        group.add_argument(f"--{role}-columns", metavar="A,B", help=f"the same for the file in --{role}")
    group.add_argument("--sheet", metavar="NAME", help="the sheet to read, in a workbook that has several")
    group.add_argument("--separator", metavar="TEXT", help="what is between cells")
    group.add_argument("--encoding", default="utf-8-sig", metavar="NAME", help="if not UTF-8, as in cp1252")
    group.add_argument(
        "--time-format", metavar="FORM", help="day-first, month-first, excel, s, ms, us, ns, or a strptime pattern"
    )
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    group.add_argument("--keep-order", action="store_true", help="do not sort events by time, or shuffle them")
    group.add_argument("--strict", action="store_true", help="do nothing if any row is bad")
    group.add_argument("--bad-rows", type=Path, metavar="FILE", help="list every bad row there, as JSON Lines")


@contextmanager
def read_log(paths: Sequence[Path], args: argparse.Namespace, settings: Settings) -> Iterator[Log]:
    """Reads and checks the files, says what was in them, and gives them as one log."""
    from freshrecall.streams.files.log import Log

    sources = _sources(paths, args)
    for output in (getattr(args, name, None) for name in ("out", "bad_rows", "html")):
        _check_output(output, [path for path, _ in sources])
    with Log(settings.fields, args.keep_order) as log:
        with ExitStack() as stack:
            if args.bad_rows:
                log.on_reject = partial(_list_reject, stack.enter_context(args.bad_rows.open("w")))
            for path, role in sources:
                with progress_bar(f"Reading {path.name}") as log.on_progress:
                    summary = log.add_file(path, _options(args, role))
                for line in (summary.headline(), *summary.readings(settings.model.kind_weights), *summary.refusals()):
                    say(line)
                if summary.causes and (args.strict or not summary.counts):
                    reason = "has bad rows, and --strict is on" if summary.counts else "has no row that can be used"
                    raise FreshrecallError(f"{summary.name} {reason}")
        if not log.counts:
            raise FreshrecallError("there are no rows to read")
        if args.patch and not (log.counts["item"] or log.counts["user"]):
            raise FreshrecallError(
                "--patch is for tables of features, and none was read; give --as items or --as users"
            )
        if log.needs_sorting and log.sorted_by_id:
            say("The events have no times and are sorted by id, so they will be shuffled. --keep-order prevents that.")
        elif log.needs_sorting:
            say("The events are not in time order, and will be sorted.")
        yield log


def open_output(path: Path | None) -> IO[bytes]:
    """None and `-` are standard output. It gets a buffer of its own, as an unbuffered write may be cut short."""
    if path is None or str(path) == "-":
        return open(sys.stdout.fileno(), "wb", closefd=False)
    return path.open("wb", buffering=OUTPUT_BUFFER_BYTES)


def _list_reject(listing: IO[str], file: Summary, bad: Reject) -> None:
    print(
        json.dumps({"file": file.name, file.unit: bad.position, "cause": bad.cause, "detail": bad.detail}), file=listing
    )


def _sources(paths: Sequence[Path], args: argparse.Namespace) -> list[tuple[Path, Role | None]]:
    roles: tuple[Role, ...] = ("items", "users")
    named: dict[Role | None, Path] = {role: getattr(args, role) for role in roles if getattr(args, role)}
    sources = [(path, role) for role, given in named.items() for path, _ in _expanded(given)]
    for given in map(Path, paths):
        sources += [(path, role) for path, role in _expanded(given) if role not in named]
    for role in roles:
        if getattr(args, f"{role}_columns") and all(role != given for _, given in sources):
            raise FreshrecallError(f"--{role}-columns names the columns of the file in --{role}, and there is none")
    return sources


def _expanded(path: Path) -> list[tuple[Path, Role | None]]:
    from freshrecall.streams.files.folders import files_in

    return files_in(path) if path.is_dir() else [(path, None)]


def _options(args: argparse.Namespace, role: Role | None) -> FileOptions:
    """A table of features given beside a log need not share the log's header or separator."""
    from freshrecall.streams.files.columns import FileOptions

    columns = getattr(args, f"{role}_columns") if role else args.columns
    return FileOptions(
        role=role or args.role,
        columns=tuple(map(str.strip, columns.split(","))) if columns else (),
        sheet=None if role else args.sheet,
        rating_scale=args.rating_scale,
        patch=args.patch,
        context=tuple(map(str.strip, args.context_columns.split(","))) if args.context_columns else (),
        separator=None if role else SEPARATOR_NAMES.get(args.separator, args.separator),
        encoding=args.encoding,
        time_format=args.time_format,
        decimal=args.decimal,
        **{name: getattr(args, f"{name}_column") for name in COLUMN_FLAGS},
    )


def _check_output(output: object, inputs: Sequence[Path]) -> None:
    if not isinstance(output, Path) or str(output) == "-":
        return
    if output.is_dir() or not output.parent.is_dir():
        raise FreshrecallError(f"cannot write {output}: name a file in a folder that exists")
    if output.is_file() and any(path.exists() and os.path.samefile(path, output) for path in inputs):
        raise FreshrecallError(f"{output} is also an input, and would be overwritten")
