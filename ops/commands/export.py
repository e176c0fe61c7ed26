"""`freshrecall export`: lists or vectors for all users or items, as Parquet or JSON Lines."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import msgspec
from msgspec.structs import replace

from freshrecall.models.records import CandidateList, Relation, Request
from freshrecall.models.settings import Profile
from freshrecall.ops.commands.export_files import Row, write_rows
from freshrecall.ops.config.settings import Settings, add_settings_arguments, load_settings
from freshrecall.ops.console.progress import progress_bar, say, starting_engine
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.clock import now_ms
from freshrecall.streams.wire.decoder import json_object
from freshrecall.streams.wire.requests import check_request

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine

IDS_AT_ONCE = 2048
SUBJECTS = {"lists": "user", "similar": "seed", "user-vectors": "user", "item-vectors": "item"}
ASKING = ("k", "profile", "filter", "only_seen", "explain", "relation")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("what", choices=SUBJECTS, help="a list for each user or for each item, or their vectors")
    add("--out", type=Path, metavar="FILE", help="a .parquet or .jsonl file (default: JSON Lines on standard output)")
    add(
        "--from",
        dest="source",
        metavar="SOURCE",
        help="a worker's URL, a snapshot, or a stopped worker's data folder (default: the worker at http.listen)",
    )
    add("--ids", type=Path, metavar="FILE", help="only these users or items, one on each line")
    add("--k", type=int, help="candidates in a list")
    add("--profile", metavar="NAME", help="the profile that shapes the lists")
    add("--filter", metavar="JSON", help="a filter, as in a request")
    add("--only-seen", action="store_true", help="only items that the user has had")
    add("--explain", action="store_true", help="add each channel's score for each candidate")
    add("--relation", choices=get_args(Relation), help="for `similar`: substitutes or complements")
    add("--channel", metavar="NAME", help="whose vectors (default: fm), or whose lists")
    add("--ts", metavar="TIME", help="the time at which the lists are asked for (default: now)")
    add_settings_arguments(parser, "data_dir")


def run(args: argparse.Namespace) -> None:
    started, settings, request = time.monotonic(), load_settings(args), _request(args)
    profile, given = settings.profile(args.profile), _given_ids(args.ids)
    with write_rows(args.out) as write:
        with starting_engine():
            engine = _engine(args, settings)
        of_users, withdrawn = SUBJECTS[args.what] == "user", engine.withdrawn(request.ts or 0)
        known = engine.user_ids() if of_users else [item for item in engine.item_ids() if item not in withdrawn]
        ids, written = known if given is None else given, 0
        with progress_bar("Exporting") as progress:
            for start in range(0, len(ids), IDS_AT_ONCE):
                rows = list(_rows(engine, args, ids[start : start + IDS_AT_ONCE], request, profile))
                write(rows)
                written += len(rows)
                progress(start / len(ids))
    unknown = f" The model does not know {count:,} of the ids." if (count := len(set(ids) - set(known))) else ""
    noun = "vectors" if args.what.endswith("vectors") else "lists"
    say(f"Wrote {written:,} {noun} in {time.monotonic() - started:.1f} s.{unknown}")


def _request(args: argparse.Namespace) -> Request:
    fields: dict[str, Any] = {name: value for name in ASKING if (value := getattr(args, name)) not in (None, False)}
    if fields and args.what.endswith("vectors"):
        raise FreshrecallError(f"--{min(fields).replace('_', '-')} is for lists, and not for vectors")
    if args.relation and args.what != "similar":
        raise FreshrecallError("--relation is for `similar`")
    if args.filter:
        fields["filter"] = json_object(args.filter.encode(errors="surrogateescape"))
    channels = [args.channel] if args.channel else None
    return replace(check_request(fields | {"items": [], "channels": channels, "ts": args.ts or now_ms()}), items=None)


def _given_ids(path: Path | None) -> list[str] | None:
    if path is None:
        return None
    try:
        return list(dict.fromkeys(filter(None, map(str.strip, path.read_text("utf-8-sig").split("\n")))))
    except UnicodeError:
        raise FreshrecallError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _engine(args: argparse.Namespace, settings: Settings) -> Engine:
    from freshrecall.ops.commands.transfer import is_url, own_url, snapshot
    from freshrecall.streams.journal.playback import stored_engine

    source = args.source or args.data_dir or own_url(settings)
    if not is_url(source):
        return stored_engine(Path(source), settings.model)
    with tempfile.TemporaryDirectory() as folder:
        snapshot(source, path := Path(folder, "state.snapshot"), settings.http.token)
        return stored_engine(path, settings.model)


def _rows(
    engine: Engine, args: argparse.Namespace, ids: list[str], request: Request, profile: Profile
) -> Iterator[Row]:
    subject, channel = SUBJECTS[args.what], args.channel or "fm"
    if args.what == "item-vectors":
        ids, vectors = engine.item_vectors(channel, ids)
        yield from ({subject: item, "vector": vector} for item, vector in zip(ids, vectors.tolist(), strict=True))
        return
    for name in ids:
        if args.what == "user-vectors":
            yield {subject: name, "vector": engine.query_vector(channel, replace(request, user=name)).tolist()}
        elif args.what == "similar":
            yield _list_row(subject, name, engine.similar(name, request, profile))
        else:
            yield _list_row(subject, name, engine.answer([replace(request, user=name)], profile)[0])


def _list_row(subject: str, name: str, candidates: CandidateList) -> Row:
    fields = msgspec.structs.asdict(candidates)
    return {subject: name} | {key: value for key, value in fields.items() if value is not None}
