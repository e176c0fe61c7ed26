"""`freshrecall restore`: fills a data folder, so that a worker starts from what another has learned."""

from __future__ import annotations

import argparse
from pathlib import Path

from freshrecall.ops.config.settings import add_settings_arguments, load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a snapshot file, or a running worker's http:// address")
    parser.add_argument("--replace", action="store_true", help="discard the state that the folder holds")
    add_settings_arguments(parser, "data_dir")


def run(args: argparse.Namespace) -> None:
    from freshrecall.ops.commands.transfer import restore

    settings = load_settings(args)
    folder = Path(settings.worker.data_dir)
    size = restore(args.source, folder, settings.http.token, replace=args.replace)
    print(f"Restored {size / 1e6:,.1f} MB of state into {folder}")
