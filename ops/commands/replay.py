"""`freshrecall replay`: the production engine over a file, with no broker."""

from __future__ import annotations

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from freshrecall.models.records import CandidateList, Events, Request, RequestError
from freshrecall.models.settings import ModelSettings
from freshrecall.ops.commands.file_arguments import add_file_arguments, open_output, read_log
from freshrecall.ops.config.settings import Settings, add_settings_arguments, load_settings
from freshrecall.ops.console.progress import progress_bar, say, starting_engine
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.journal.header import open_state
from freshrecall.streams.journal.playback import apply_changes, learn_all, resumed, saved_state
from freshrecall.streams.wire.encoder import error_reply

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine
    from freshrecall.state.storage.checkpoints import Checkpoints
    from freshrecall.state.storage.saved import Saved
    from freshrecall.streams.files.log import Log

USERS_PER_CALL = 1024
SHOWN_ERRORS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG", help="a file, a folder, or - for standard input")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="where the lists go (default: standard output, unless --data-dir)"
    )
    parser.add_argument(
        "--emit",
        choices=("final", "events", "requests"),
        default="final",
        help="a list for each user at the end (default), after each event, or for each request in the file",
    )
    parser.add_argument("--profile", metavar="NAME", help="the profile that shapes the lists")
    add_file_arguments(parser)
    add_settings_arguments(parser, "channels", "data_dir")


def run(args: argparse.Namespace) -> int:
    started, settings = time.monotonic(), load_settings(args)
    settings.profile(args.profile)
    with ExitStack() as stack:
        store = stack.enter_context(_store(Path(args.data_dir))) if args.data_dir else None
        log = stack.enter_context(read_log(args.logs, args, settings))
        if args.emit == "requests" and not log.counts["request"]:
            say('There is no {"type": "request"} record, so no list will be written.')
        with starting_engine():
            engine = _engine(settings.model, store)
        out = stack.enter_context(open_output(args.out)) if args.out or not store else None
        replay = Replay(engine, settings, args.profile, out)
        with progress_bar("Replaying") as progress:
            replay.play(log, args.emit if out else "none", progress)
        if out and args.emit == "final":
            with progress_bar("Making lists") as progress:
                replay.write_final(progress)
        for message, count in replay.refusals.most_common(SHOWN_ERRORS):
            say(f"{count:,} of the requests got no answer: {message}")
        if replay.refusals and (args.strict or not replay.lists):
            return 1
        if out:
            out.flush()
        if store:
            store.save(saved_state(engine))
    retries = f" ({log.events - replay.learned:,} more were retries)" if replay.learned < log.events else ""
    saved = f", and saved the state in {args.data_dir}" if store else ""
    say(
        f"Learned {replay.learned:,} events{retries}, wrote {replay.lists:,} lists{saved}, "
        f"in {time.monotonic() - started:.1f} s."
    )
    return 0


class Replay:
    def __init__(self, engine: Engine, settings: Settings, profile: str | None, out: IO[bytes] | None) -> None:
        self._engine, self._settings, self._out = engine, settings, out
        self._profile = settings.profile(profile)
        self._encoder = msgspec.json.Encoder()
        self.learned = self.lists = 0
        self.refusals: Counter[str] = Counter()

    def play(self, log: Log, emit: str, progress: Callable[[float], None]) -> None:
        for batch in log.batches(progress):
            if emit not in ("events", "requests"):
                self.learned += learn_all(self._engine, batch)
                continue
            for record in apply_changes(self._engine, batch):
                if isinstance(record, Request):
                    if emit == "requests":
                        self._answer(record)
                elif emit == "requests":
                    self.learned += self._engine.learn(record)
                else:
                    for event in _one_by_one(record):
                        self.learned += self._engine.learn(event)
                        self._write(self._engine.lists(event.users, self._profile))

    def write_final(self, progress: Callable[[float], None]) -> None:
        users = self._engine.user_ids()
        for start in range(0, len(users), USERS_PER_CALL):
            self._write(self._engine.lists(users[start : start + USERS_PER_CALL], self._profile))
            progress(start / len(users))

    def _answer(self, request: Request) -> None:
        try:
            profile = self._settings.profile(request.profile) if request.profile else self._profile
            self._write(self._engine.answer([request], profile))
        except RequestError as error:  # answered as on the replies topic
            self.refusals[str(error)] += 1
            reply = error_reply(request.user, request.id, self._engine.seq, request.ts or 0, "bad_request", str(error))
            if self._out:
                self._out.write(self._encoder.encode_lines([reply]))

    def _write(self, lists: list[CandidateList]) -> None:
        if self._out:
            self._out.write(self._encoder.encode_lines(lists))
            self.lists += len(lists)


def _one_by_one(events: Events) -> Iterator[Events]:
    return (events[n : n + 1] for n in range(len(events)))


def _store(folder: Path) -> Checkpoints:
    from freshrecall.state.storage.checkpoints import Checkpoints

    return Checkpoints(folder)


def _engine(settings: ModelSettings, store: Checkpoints | None) -> Engine:
    from freshrecall.models.engine import Engine

    def resume(saved: Saved) -> Engine:
        if open_state(saved)[0].journal is not None:
            raise FreshrecallError(
                "that --data-dir belongs to a worker, whose state must follow its journal alone. "
                "Use `freshrecall send` to add a file to a live deployment"
            )
        engine = resumed(saved, settings)
        say(f"Resuming from a state with {engine.stats().events:,} events.")
        return engine

    return (store.load(resume) if store else None) or Engine(settings)
