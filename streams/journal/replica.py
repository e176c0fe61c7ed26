"""This worker's copy of the model: an engine, and how far into the journal it is."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from freshrecall.models.engine import Engine
from freshrecall.models.records import Change, Events
from freshrecall.models.settings import ModelSettings
from freshrecall.models.version import MODEL_VERSION
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.saved import Saved
from freshrecall.state.tables.arrays import Arrays
from freshrecall.streams.journal.engine_lock import BUSY_READS, FairLock, Slicer
from freshrecall.streams.journal.entries import Block, Configure, Entry, JournalRecord, Upgrade, follows, take_new
from freshrecall.streams.journal.header import StateHeader, open_state

log = logging.getLogger(__name__)


class Applied(NamedTuple):
    position: int
    block: Block
    follows: bool  # False if it was dropped, because an earlier block is missing


class Replica:
    """One thread applies entries. Any thread may read `engine` under `lock`."""

    def __init__(self, header: StateHeader, saved: Arrays | None = None) -> None:
        refuse_later_model(header.model, "This worker's state")
        self.engine = Engine(header.settings, saved)
        self.model = header.model  # older than this build's only until the upgrade is done
        self.journal, self.position, self.offsets = header.journal, header.position, dict(header.offsets)
        self.lock = FairLock()
        self.reads: deque[float] = deque(maxlen=BUSY_READS)  # monotonic times
        self.heartbeat: Callable[[], None] = lambda: None  # called between slices of learning
        self._event_slicer, self._change_slicer = Slicer(self.lock, self.reads), Slicer(self.lock, self.reads)
        self.applying = FairLock()  # whoever holds it sees the state between entries, unchanging
        self._mid_entry = False  # an entry is partly applied

    @staticmethod
    def load(saved: Saved) -> Replica:
        return Replica(*open_state(saved))

    def apply(self, entries: Sequence[tuple[int, Entry | None]]) -> list[Applied]:
        """Takes consecutive entries with their offsets. Their records are learned together, which is cheaper."""
        for _, entry in entries:
            if isinstance(entry, Upgrade):
                refuse_later_model(entry.model, "The journal")
        applied: list[Applied] = []
        records: list[JournalRecord] = []
        with self.applying:
            self._mid_entry = True
            for position, entry in entries:
                if isinstance(entry, Block):
                    applied.append(Applied(position, entry, follows(entry, self.offsets)))
                    records += take_new(entry, self.offsets)
                elif isinstance(entry, Configure) and entry.settings != self.engine.settings:
                    self._learn(records)
                    records = []
                    self._configure(entry.settings, position)
                elif entry is None:
                    log.error("ignoring journal offset %d, which no worker wrote", position)
                self.position = position + 1
            self._learn(records)
            self._mid_entry = False
        return applied

    def _learn(self, records: list[JournalRecord]) -> None:
        for hurried, group in groupby(records, _pace):
            run: list[Any] = list(group)
            are_events = hurried is not None
            whole: Events | list[Change] = Events.joined(run) if are_events else run
            slicer, start = self._event_slicer if are_events else self._change_slicer, 0
            while start < len(whole):
                part = whole[start : start + slicer.size()]
                with slicer.holding(len(part)):
                    if isinstance(part, Events):
                        self.engine.learn(part)
                    else:
                        self.engine.change(part)
                start += len(part)
                self.heartbeat()

    def _configure(self, settings: ModelSettings, position: int) -> None:
        log.warning(
            "model settings change at journal offset %d: %s", position, differences(self.engine.settings, settings)
        )
        with self.lock:
            arrays = self.engine.arrays()
        engine = Engine(settings, arrays)  # may compile a new channel; the old engine answers meanwhile
        engine.warm_up()
        with self.lock:
            self.engine = engine

    def capture(self) -> tuple[bytes, Arrays]:
        """A header and views of the arrays, which agree for as long as the caller holds `applying`."""
        if self._mid_entry:
            raise FreshrecallError("The engine failed part-way through a block, so its state cannot be saved")
        with self.lock:
            header = StateHeader(
                model=self.model,
                settings=self.engine.settings,
                journal=self.journal,
                position=self.position,
                offsets=self.offsets,
            )
            return header.encode(), self.engine.arrays()


def refuse_later_model(model: int, what: str) -> None:
    if model > MODEL_VERSION:
        raise FreshrecallError(
            f"{what} has model version {model}, and this build has version {MODEL_VERSION}. "
            "Upgrade it to the release that the other workers run, and start it on the same data folder"
        )


def _pace(record: JournalRecord) -> bool | None:
    """Whether events are hurried, and None for other records. Neighbours that agree in it are learned together."""
    return record.hurried if isinstance(record, Events) else None


def differences(old: ModelSettings, new: ModelSettings) -> str:
    """Each key of `[model]` that differs, with both values. Empty if there is none."""
    before, after = _shown_by_key(old), _shown_by_key(new)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return "; ".join(f"{key}: {before.get(key, 'default')} -> {after.get(key, 'default')}" for key in changed)


def _shown_by_key(settings: ModelSettings) -> dict[str, str]:
    values = msgspec.to_builtins(settings) | {"channels": sorted(set(settings.channels))}
    del values["channel_versions"]  # the engine refuses any but those installed
    for channel, config in values.pop("channel_configs").items():
        values |= {f"{channel}.{key}": value for key, value in config.items()}
    return {key: msgspec.json.encode(value, order="sorted").decode() for key, value in values.items()}
