"""`freshrecall snapshot`: a worker's state as one file."""

from __future__ import annotations

import argparse
from pathlib import Path

from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.state.errors import FreshrecallError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the snapshot to write")
    parser.add_argument(
        "--from",
        dest="source",
        metavar="URL",
        help="a running worker (default: the one at http.listen); for a stopped one, give --data-dir",
    )
    add_settings_arguments(parser, "data_dir")


def run(args: argparse.Namespace) -> None:
    from freshrecall.ops.commands.transfer import is_url, own_url, snapshot

    settings = load_settings(args)
    if args.source and args.data_dir:
        raise FreshrecallError("give --from for a running worker or --data-dir for a stopped one, not both")
    address = args.source or own_url(settings)
    source = args.data_dir or (address if is_url(address) else f"http://{address}")
    snapshot(source, args.file, settings.http.token)
    print(f"Saved the state of {source} to {args.file} ({args.file.stat().st_size / 1e6:,.1f} MB)")
