"""Runs checked records through an engine, in order, with no broker."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from freshrecall.models.records import Events, Request
from freshrecall.models.settings import ModelSettings
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.journal.header import StateHeader, open_state
from freshrecall.streams.wire.checked import Record

if TYPE_CHECKING:
    from freshrecall.models.engine import Engine
    from freshrecall.state.storage.saved import Saved


def apply_changes(engine: Engine, records: Iterable[Record]) -> Iterator[Events | Request]:
    """Applies all records but events and requests as it goes, and hands those to the caller."""
    for is_change, group in groupby(records, lambda record: not isinstance(record, Events | Request)):
        run: Any = group
        if is_change:
            engine.change(list(run))
        else:
            yield from run


def learn_all(engine: Engine, records: Iterable[Record]) -> int:
    """Gives the number of events learned. Requests are passed over, as they change nothing."""
    return sum(engine.learn(record) for record in apply_changes(engine, records) if isinstance(record, Events))


def saved_state(engine: Engine) -> Saved:
    """It names no journal, so it can seed a deployment."""
    from freshrecall.state.storage.saved import Saved

    return Saved.of(StateHeader(settings=engine.settings).encode(), engine.arrays())


def resumed(saved: Saved, settings: ModelSettings) -> Engine:
    """If `settings` are all defaults, the saved ones stay, so that no channel is dropped by oversight."""
    from freshrecall.models.engine import Engine

    header, arrays = open_state(saved)
    if settings == ModelSettings():
        return Engine(header.settings, arrays)
    return Engine(structs.replace(settings, channel_versions=header.settings.channel_versions), arrays)


def stored_engine(path: Path, settings: ModelSettings) -> Engine:
    """From a snapshot, or a data folder that no worker has open."""
    from freshrecall.state.storage.checkpoints import Checkpoints
    from freshrecall.state.storage.snapshots import read_snapshot

    if (path / "checkpoints").is_dir():
        with Checkpoints(path) as store:
            engine = store.load(lambda saved: resumed(saved, settings))
    else:
        engine = resumed(read_snapshot(path), settings) if path.is_file() else None
    if engine is None:
        raise FreshrecallError(f"{path} is neither a snapshot nor a data folder with a checkpoint")
    return engine
