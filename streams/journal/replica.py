"""This worker's copy of the model: an engine, and how far into the journal it is."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, NamedTuple

from msgspec import structs

from freshrecall.models.engine import Engine
from freshrecall.models.records import CandidateList, Change, Events, ItemRecord, record_count
from freshrecall.models.settings import ModelSettings
from freshrecall.models.version import MODEL_VERSION
from freshrecall.state.errors import DiskError, FreshrecallError
from freshrecall.state.tables.arrays import Arrays
from freshrecall.streams.journal.differences import differences
from freshrecall.streams.journal.engine_lock import BUSY_READS, FairLock, Slicer
from freshrecall.streams.journal.entries import (
    Block,
    Check,
    Configure,
    JournalRecord,
    Read,
    Report,
    Rewind,
    Skip,
    Unreadable,
    Upgrade,
    Without,
    follows,
    take_new,
)
from freshrecall.streams.journal.exclusion import kept
from freshrecall.streams.journal.header import StateHeader

log = logging.getLogger(__name__)


class Applied(NamedTuple):
    position: int
    block: Block
    follows: bool  # False if it was dropped, because an earlier block is missing


class BadEntry(FreshrecallError):
    """One of these entries cannot be applied."""

    def __init__(self, reads: Sequence[Read], cause: str) -> None:
        offsets = shown_range(reads[0].position, reads[-1].position)
        super().__init__(
            f"Cannot apply the journal at offset {offsets}: {cause}. If it stops every worker, "
            f"`freshrecall skip {offsets}` shows its source records and can pass over it"
        )
        self.blocks = [read.entry for read in reads if isinstance(read.entry, Block)]


class Replica:
    """One thread applies entries. Any thread may read `engine` under `lock`."""

    def __init__(self, header: StateHeader, saved: Arrays | None = None) -> None:
        refuse_later_model(header.model, "This worker's state")
        self.engine = Engine(header.settings, saved)
        self.place(header)
        self.worker: str | None = None
        self.stored = True  # the data folder leads to this state
        self.lock = FairLock()
        self.reads: deque[float] = deque(maxlen=BUSY_READS)  # monotonic times
        self.heartbeat: Callable[[], None] = lambda: None  # called between slices of learning
        self.on_check: Callable[[int, Check | Report], None] = lambda position, entry: None  # all before is learned
        self._event_slicer, self._change_slicer = Slicer(self.lock, self.reads), Slicer(self.lock, self.reads)
        self.applying = FairLock()  # whoever holds it sees the state between entries, unchanging
        self._mid_entry = False  # an entry is partly applied
        self._unlearned: list[tuple[Read, list[JournalRecord]]] = []

    def place(self, header: StateHeader, excluded: Sequence[tuple[int, Without]] = ()) -> None:
        """Says where in the journal the engine stands. `excluded` is what to leave out, each below some offset."""
        self.model = header.model  # older than this build's only until the upgrade is done
        self.journal, self.position, self.offsets = header.journal, header.position, dict(header.offsets)
        self.last_entry, self.corrections = header.last_entry, deepcopy(header.corrections)
        self.excluded = list(excluded)
        self.obstacle: Skip | Rewind | None = None  # the next entry, if only another state can pass it

    def adopt(self, other: Replica) -> None:
        """Goes on from another's state. Readers see the change between two calls."""
        with self.applying, self.lock:
            self.engine, self.stored = other.engine, False
            self.place(other.header(), other.excluded)

    def apply(self, reads: Sequence[Read]) -> list[Applied]:
        """Takes consecutive entries, as far as an obstacle. Their records are learned together, which is cheaper."""
        applied: list[Applied] = []
        with self.applying:
            for read in reads:
                if isinstance(block := read.entry, Block):
                    applied.append(self._take(read, block))
                    continue
                self._learn()
                if read.position not in self.corrections.skipped and not self._pass(read):
                    break
                self._reach(read)
            self._learn()
        return applied

    def _reach(self, read: Read) -> None:
        self.position, self.last_entry, self._mid_entry = read.position + 1, read.checksum, False

    def _take(self, read: Read, block: Block) -> Applied:
        self._mid_entry = True
        in_order, records = follows(block, self.offsets), take_new(block, self.offsets)
        if self.excluded or read.position in self.corrections.skipped:
            count = sum(map(record_count, records))
            if read.position in self.corrections.skipped:
                block, records = structs.replace(block, records=[]), []
            for end, without in self.excluded:
                records = kept(records, without) if read.position < end else records
            self.corrections.left_out += count - sum(map(record_count, records))
        self._unlearned.append((read, records))
        return Applied(read.position, block, in_order)

    def _pass(self, read: Read) -> bool:
        """Applies an entry that is not a block. False if it is an obstacle."""
        entry, corrections = read.entry, self.corrections
        match entry:
            case Check() | Report():
                self.on_check(read.position, entry)
            case Configure() if entry.settings != self.engine.settings:
                try:
                    self._configure(entry.settings, read.position)
                except DiskError:
                    raise
                except Exception as error:
                    raise BadEntry([read], f"its model settings cannot be built here ({error})") from error
            case Upgrade():
                refuse_later_model(entry.model, "The journal")
            case Skip() if not corrections.skipped.issuperset(entry.positions):
                self.obstacle = entry
            case Rewind() if entry.writer in corrections.rewinds:
                corrections.outdated_below = self.engine.seq + self.seq_shift
                self.excluded = [(end, without) for end, without in self.excluded if end > read.position]
            case Rewind() if entry.earlier == corrections.rewinds:
                self.obstacle = entry
            case Rewind():
                log.error("ignoring the rewind at journal offset %d, which would undo another", read.position)
            case Unreadable():
                raise BadEntry([read], entry.cause)
            case None:
                log.error("ignoring journal offset %d, which no worker wrote", read.position)
        return self.obstacle is None

    def _learn(self) -> None:
        blocks, self._unlearned, done = self._unlearned, [], 0
        for hurried, group in groupby(chain.from_iterable(records for _, records in blocks), _pace):
            run: list[Any] = list(group)
            are_events = hurried is not None
            whole: Events | list[Change] = Events.joined(run) if are_events else run
            slicer, start = self._event_slicer if are_events else self._change_slicer, 0
            while start < len(whole):
                part, seq = whole[start : start + slicer.size()], self.engine.seq
                try:
                    with slicer.holding(len(part)):
                        if isinstance(part, Events):
                            self.engine.learn(part)
                        else:
                            self.engine.change(part)
                except DiskError:
                    raise
                except Exception as error:
                    # The engine counts users' records as each is done, and events and items by the run.
                    at = min(self.engine.seq - seq, len(part) - 1)
                    in_run = isinstance(part, Events) or isinstance(part[at], ItemRecord)
                    suspects = _holding(blocks, done + at, done + (len(part) if in_run else at + 1))
                    raise BadEntry(suspects, f"the engine failed with {error!r}") from error
                start, done = start + len(part), done + len(part)
                self.heartbeat()
        if blocks:
            self._reach(blocks[-1][0])

    @property
    def seq_shift(self) -> int:
        return self.corrections.left_out + len(self.corrections.rewinds)

    def numbered(self, lists: list[CandidateList]) -> list[CandidateList]:
        """Call it under `lock`. A rewind lowers the engine's `seq`, but rankers keep the list with the higher one."""
        if shift := self.seq_shift:
            for candidates in lists:
                candidates.seq += shift
        return lists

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
        return self.header().encode(), self.engine.arrays()

    def header(self) -> StateHeader:
        return StateHeader(
            model=self.model,
            settings=self.engine.settings,
            journal=self.journal,
            position=self.position,
            offsets=self.offsets,
            last_entry=self.last_entry,
            corrections=self.corrections,
            worker=self.worker,
        )


def _holding(blocks: list[tuple[Read, list[JournalRecord]]], start: int, end: int) -> list[Read]:
    """The entries that hold the records from number `start` up to `end`."""
    bounds = pairwise(accumulate((sum(map(record_count, records)) for _, records in blocks), initial=0))
    return [read for (read, _), (low, high) in zip(blocks, bounds, strict=True) if max(low, start) < min(high, end)]


def shown_range(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def refuse_later_model(model: int, what: str) -> None:
    if model > MODEL_VERSION:
        raise FreshrecallError(
            f"{what} has model version {model}, and this build has version {MODEL_VERSION}. "
            "Upgrade it to the release that the other workers run, and start it on the same data folder"
        )


def _pace(record: JournalRecord) -> bool | None:
    """Whether events are hurried, and None for other records. Neighbours that agree in it are learned together."""
    return record.hurried if isinstance(record, Events) else None
