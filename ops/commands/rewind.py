"""`freshrecall rewind`: rebuilds the model without given users, items or a stretch of time."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from freshrecall.ops.config.settings import add_settings_arguments, load_settings
from freshrecall.ops.console.progress import progress_bar, say, starting_engine
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.clock import now_ms
from freshrecall.streams.wire.values import epoch_ms, id_text

if TYPE_CHECKING:
    from freshrecall.streams.journal.entries import Without

MAX_ID_BYTES_IN_ALL = 4 << 20  # they travel in one journal entry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A record is left out if any option names it. Every `forget`, hiding, deletion and expiry stays."
    for name in ("user", "item"):
        parser.add_argument(
            f"--{name}", action="append", default=[], metavar="ID", help=f"leave out this {name}; may be repeated"
        )
        parser.add_argument(
            f"--{name}s-file", type=Path, metavar="FILE", help=f"leave out these {name}s, one id a line"
        )
    parser.add_argument("--since", metavar="TIME", help="leave out events from this time on: ISO 8601, or an epoch")
    parser.add_argument("--until", metavar="TIME", help="where that stretch ends (default: now)")
    parser.add_argument(
        "--from", dest="base", type=Path, metavar="FILE", help="a snapshot to rebuild from (default: the best backup)"
    )
    parser.add_argument("--dry-run", action="store_true", help="rebuild and count, but change nothing")
    add_settings_arguments(parser, "brokers", "prefix")


def run(args: argparse.Namespace) -> None:
    settings, without = load_settings(args), _without(args)

    from freshrecall.state.storage.backups import Backups
    from freshrecall.streams.journal import rewind
    from freshrecall.streams.journal.topic import Journal

    journal = Journal.connect(settings.kafka)
    backups = Backups(settings.backup.location, settings.kafka.prefix) if settings.backup.location else None
    if (first := rewind.first_excluded(journal, without)) is None:
        raise FreshrecallError(f"The journal {journal.name} holds no such record, so nothing has changed")
    with tempfile.TemporaryDirectory(prefix="freshrecall-rewind-") as folder, starting_engine():
        scratch = Path(folder) / "backup"
        name, replica = (
            rewind.named_base(journal, args.base) if args.base else rewind.newest_base(journal, backups, first, scratch)
        )
        replica.engine.warm_up()
    say(f"Rebuilding from {name}, at journal offset {replica.position}.")
    if known := len(replica.engine.known_users(list(without.users))) + sum(
        map(replica.engine.knows_item, without.items)
    ):
        say(f"It knows {known:,} of those ids already. What it has learned of them stays.")
    if replica.position > first:
        say(f"It has learned those of the records that are at offsets {first} to {replica.position - 1}. They stay.")
    since, left_out = max(first, replica.position), replica.corrections.left_out
    earlier = ", with those of earlier rewinds and skips" * bool(replica.excluded or replica.corrections.skipped)
    with progress_bar("Rebuilding") as progress:
        rewind.rebuild(journal, replica, without, progress)
    print(
        f"Left out {replica.corrections.left_out - left_out:,} records{earlier}. The model has {replica.engine.seq:,}."
    )
    if args.dry_run:
        print("This was a dry run, and nothing has changed.")
    else:
        print(f"The workers take it up at journal offset {rewind.hand_over(journal, replica, without, since)}.")


def _without(args: argparse.Namespace) -> Without:
    from freshrecall.streams.journal.entries import Without

    stretch = None
    if args.until and not args.since:
        raise FreshrecallError("--until needs --since")
    if args.since:
        stretch = epoch_ms(args.since, "--since"), epoch_ms(args.until, "--until") if args.until else now_ms()
        if stretch[0] >= stretch[1]:
            raise FreshrecallError("--since must be before --until, which is now unless it is given")
    without = Without(_ids(args.user, args.users_file, "user"), _ids(args.item, args.items_file, "item"), stretch)
    if without == Without():
        raise FreshrecallError("Name what to leave out, with --user, --users-file, --item, --items-file or --since")
    if (size := len(msgspec.msgpack.encode(without))) > MAX_ID_BYTES_IN_ALL:
        raise FreshrecallError(f"The ids take {size:,} bytes; the limit is {MAX_ID_BYTES_IN_ALL:,}. Rewind in parts")
    return without


def _ids(given: list[str], file: Path | None, name: str) -> frozenset[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").split("\n") if file else []
    except UnicodeError:
        raise FreshrecallError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    return frozenset(id_text(text, name) for text in [*given, *filter(None, lines)])
