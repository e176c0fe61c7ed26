"""The engine in your own process, for notebooks and batch jobs. It needs no broker."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Self, Unpack

from msgspec.structs import asdict, replace

from freshrecall.models.engine import Engine
from freshrecall.models.evaluation.protocol import Protocol, Task
from freshrecall.models.records import CandidateList, Events, Forget, ItemRecord, Merge, Request
from freshrecall.models.settings import Profile
from freshrecall.ops.client import Asking, Id, Time, many, request_fields
from freshrecall.ops.config.settings import Settings, read_toml, settings_from
from freshrecall.ops.console.progress import starting_engine
from freshrecall.ops.evaluation.running import Evaluation, evaluate
from freshrecall.ops.evaluation.sides import Setup, other_setup, overlaid
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.snapshots import write_snapshot
from freshrecall.streams.clock import now_ms
from freshrecall.streams.files.columns import FileOptions, Role
from freshrecall.streams.files.folders import files_in
from freshrecall.streams.files.json_rows import in_chunks, read_json_values
from freshrecall.streams.files.log import Log
from freshrecall.streams.files.rows import read_table
from freshrecall.streams.files.tables import CHUNK_ROWS
from freshrecall.streams.journal.playback import learn_all, saved_state, stored_engine
from freshrecall.streams.wire.decoder import Decoder, Event, json_object
from freshrecall.streams.wire.python_values import as_json_value, to_json
from freshrecall.streams.wire.requests import check_request
from freshrecall.streams.wire.types import WireSettings
from freshrecall.streams.wire.values import id_text

SettingsSource = Settings | Mapping[str, Any] | str | os.PathLike[str] | None
_USUAL = Protocol()


class Recommender:
    """Not thread-safe. `settings` is a TOML file, or a mapping of the same shape."""

    def __init__(self, settings: SettingsSource = None, *, channels: Sequence[str] | None = None) -> None:
        self.settings = _settings(settings, channels)
        with starting_engine():
            self._engine = Engine(self.settings.model)
        self._decoder = Decoder(WireSettings(kinds=self.settings.fields.kinds))
        self.report = ""  # how the last `learn` or `evaluate` read its columns and kinds
        self._waiting: list[Event] = []  # large batches are faster, and give the same state

    @property
    def engine(self) -> Engine:
        """The engine itself, with all that was given learned."""
        self._catch_up()
        return self._engine

    def learn(self, data: Any, *, skip_bad: bool = False, keep_order: bool = False, **reading: Any) -> int:
        """Learns from a DataFrame, a record, an iterable of records, or a file. Gives the events learned.

        If any row is bad, this raises and learns nothing, unless `skip_bad` makes that a warning. `reading`
        holds fields of `FileOptions`, such as `user="visitor"` to name a column.
        """
        with Log(self.settings.fields, keep_order) as log:
            self._read(log, data, FileOptions(**reading))
            self._check(log, skip_bad, "Nothing was learned")
            return sum(learn_all(self.engine, batch) for batch in log.batches())

    def add_items(self, data: Any, **reading: Any) -> None:
        """Takes a catalogue as `learn` would: one row an item, and every other column a feature."""
        self.learn(data, role="items", **reading)

    def add_users(self, data: Any, **reading: Any) -> None:
        self.learn(data, role="users", **reading)

    def learn_one(
        self,
        user: Id,
        item: Id,
        kind: str = "click",
        ts: Time | None = None,
        id: Id | None = None,
        context: Mapping[str, Any] | None = None,
        value: float | None = None,
    ) -> None:
        """The quick way to give one event. With no `ts`, it comes just after the newest."""
        user, item, kind, ts, id, context, value = map(as_json_value, (user, item, kind, ts, id, context, value))
        self._waiting.append(self._decoder.check_event(user, item, kind, ts, id, now_ms(), context, value))
        if len(self._waiting) >= CHUNK_ROWS:
            self._catch_up()

    def hide(self, item: Id, hidden: bool = True) -> None:
        self.engine.change([ItemRecord(_id(item, "item"), hidden=bool(hidden))])

    def merge(self, guest: Id, user: Id) -> None:
        self.engine.change([Merge(_id(guest, "guest"), _id(user, "user"))])

    def describe(self, item: Id) -> dict[str, Any]:
        """The item's features, flags and counts."""
        if (found := self.engine.item(_id(item, "item"))) is None:
            raise FreshrecallError(f"there is no item {item!r:.80}")
        return asdict(found)

    def forget(self, user: Id) -> None:
        self.engine.change([Forget(_id(user, "user"))])

    def candidates(
        self, user: Id | None = None, *, items: Iterable[Id] | None = None, **asking: Unpack[Asking]
    ) -> CandidateList:
        """For a user, or for an anonymous basket of `items`, oldest first."""
        request, profile = self._request({"user": user, "items": items, **asking})
        return self.engine.answer([request], profile)[0]

    def candidates_for(self, users: Iterable[Id] | None = None, **asking: Unpack[Asking]) -> list[CandidateList]:
        """For many users at once, which is quicker; for all of them if none is named."""
        request, profile = self._request({"items": [], **asking})
        names = self.engine.user_ids() if users is None else [_id(user, "user") for user in many(users)]
        return self.engine.answer([replace(request, user=name, items=None) for name in names], profile)

    def similar(self, item: Id, **asking: Unpack[Asking]) -> CandidateList:
        request, profile = self._request({"items": [], **asking})
        return self.engine.similar(_id(item, "item"), replace(request, items=None), profile, request.ts)

    def evaluate(
        self,
        data: Any,
        *,
        items: Any = None,
        users: Any = None,
        compare: SettingsSource = None,
        task: Task | None = None,
        by: str | Sequence[str] = (),
        profile: str | None = None,
        k: int | None = None,
        max_visits: int = _USUAL.max_visits,
        new_below: int = _USUAL.new_below,
        half_life: float = _USUAL.half_life,
        skip_bad: bool = False,
        keep_order: bool = False,
        **reading: Any,
    ) -> Evaluation:
        """Tests these settings on a log, as `freshrecall evaluate` does, with a model that starts empty.

        `data` is what `learn` takes, and `items` and `users` are tables of features. `compare` is a mapping of the
        settings to change, or a TOML file with all of the other side's.
        """
        features = (by,) if isinstance(by, str) else tuple(by)
        protocol = Protocol(
            task=task, k=k, max_visits=max_visits, new_below=new_below, half_life=half_life, by=features
        )
        current = Setup(self.settings.model, self.settings.profile(profile))
        other = None if compare is None else self._other(compare, profile)
        tables: dict[Role, Any] = {"items": items, "users": users}
        with Log(self.settings.fields, keep_order) as log:
            for role, table in tables.items():
                if table is not None:
                    self._read(log, table, FileOptions(role=role))
            self._read(log, data, FileOptions(**reading))
            self._check(log, skip_bad, "Nothing was evaluated")
            if self.engine.stats().features and not (log.counts["item"] or log.counts["user"]):
                warnings.warn("An evaluation starts with no features. Give them as items= and users=", stacklevel=2)
            # The frames are this function, `give`, `evaluate` and this method.
            return evaluate(log, current, other, protocol, lambda warning: warnings.warn(warning, stacklevel=5))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a snapshot, which `load` reads and `freshrecall restore` can seed a deployment from."""
        write_snapshot(Path(path).expanduser(), saved_state(self.engine))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], settings: SettingsSource = None, *, channels: Sequence[str] | None = None
    ) -> Self:
        """From a snapshot, or a data folder that no worker has open. The model's settings are saved with it."""
        loaded = cls(settings, channels=channels)
        engine = stored_engine(Path(path).expanduser(), loaded.settings.model)
        loaded._engine, loaded.settings = engine, replace(loaded.settings, model=engine.settings)
        return loaded

    def __repr__(self) -> str:
        stats, channels = self.engine.stats(), ", ".join(self.settings.model.channels)
        return f"<Recommender: {stats.events:,} events, {stats.users:,} users, {stats.items:,} items; {channels}>"

    def _read(self, log: Log, data: Any, options: FileOptions) -> None:
        wire = self.settings.fields
        if isinstance(data, str | os.PathLike):
            path = Path(data).expanduser()
            for file, role in files_in(path) if path.is_dir() else [(path, None)]:
                log.add_file(file, replace(options, role=role or options.role))
        elif hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__"):
            from freshrecall.streams.files.arrow import frame_table

            log.add(read_table(frame_table(data), "", options, wire, now_ms()), "the frame")
        else:
            values = list(map(to_json, [data] if isinstance(data, Mapping) else data))
            log.add(read_json_values(lambda: in_chunks(values), "record", "", options, wire, now_ms()), "the records")

    def _check(self, log: Log, skip_bad: bool, outcome: str) -> None:
        """Notes how the log was read, and refuses one with bad rows."""
        weights = self.settings.model.kind_weights
        self.report = "\n".join(line for one in log.summaries for line in (one.headline(), *one.readings(weights)))
        if refusals := "\n".join(line for summary in log.summaries for line in summary.refusals()):
            if not skip_bad:
                raise FreshrecallError(f"{refusals}\n{outcome}. To pass over them, give skip_bad=True")
            warnings.warn(refusals, stacklevel=3)

    def _other(self, compare: SettingsSource, profile: str | None) -> Setup:
        settings = (
            overlaid(self.settings, compare, "compare") if isinstance(compare, Mapping) else _settings(compare, None)
        )
        name = str(compare) if isinstance(compare, str | os.PathLike) else "the other side"
        return other_setup(self.settings, settings, profile, name)

    def _catch_up(self) -> None:
        if self._waiting:
            waiting, self._waiting = self._waiting, []
            self._engine.learn(Events.of_rows(waiting))

    def _request(self, fields: dict[str, Any]) -> tuple[Request, Profile]:
        request = check_request(json_object(to_json(request_fields(fields))))
        return request, self.settings.profile(request.profile)


def to_frame(lists: CandidateList | Iterable[CandidateList]) -> Any:
    """A pandas DataFrame with a row for each candidate."""
    import pandas

    lists = [lists] if isinstance(lists, CandidateList) else list(lists)
    rows = [
        (one.user, rank, *candidate)
        for one in lists
        for rank, candidate in enumerate(zip(one.items, one.scores, one.sources, one.because, strict=True), 1)
    ]
    frame = pandas.DataFrame(rows, columns=["user", "rank", "item", "score", "sources", "because"])
    for name in dict.fromkeys(name for one in lists for name in one.explain or ()):
        scores = ((one.explain or {}).get(name) or [None] * len(one.items) for one in lists)
        frame[f"score_{name}"] = pandas.Series(chain.from_iterable(scores), dtype=float)
    return frame


def _settings(source: SettingsSource, channels: Sequence[str] | None) -> Settings:
    if isinstance(source, Settings):
        source = source.as_table()
    name = str(source) if isinstance(source, str | os.PathLike) else "settings"
    table = read_toml(Path(source)) if isinstance(source, str | os.PathLike) else source or {}
    return settings_from({**table, **({"model.channels": channels} if channels else {})}, name)


def _id(value: Any, name: str) -> str:
    return id_text(as_json_value(value), name)
