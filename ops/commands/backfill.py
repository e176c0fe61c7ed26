"""Sends a log so that running it again counts nothing twice.

1. Every event gets an id from its content.
2. After each stretch, Kafka's acknowledgements are awaited, and then a bookmark is moved.
3. A later run passes over what the bookmark covers. What was sent beyond it is at most one stretch, which the engine
   knows by its ids.
"""

from __future__ import annotations

import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain

from msgspec.structs import replace

from freshrecall.models.records import Events, Forget, record_count
from freshrecall.ops.console.progress import say
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.log import Log
from freshrecall.streams.kafka.bookmark import Bookmark, Mark
from freshrecall.streams.kafka.cluster import Cluster, Topic
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.kafka.sender import Sender
from freshrecall.streams.wire.checked import Record
from freshrecall.streams.wire.identity import Identity

MAX_STRETCH = 100_000  # records between bookmarks
STRETCHES_PER_WINDOW = 4  # so that a stretch is well within a small `model.retry_window` too
SALT_BYTES = 4


class Backfill:
    """For a log that has events. `again` sends it as a new one, and `id_prefix` is as for `Identity`."""

    def __init__(self, log: Log, retry_window: int, again: bool, id_prefix: str | None) -> None:
        self._log, self._window, self._again, self._id_prefix = log, retry_window, again, id_prefix
        self._stretch = min(MAX_STRETCH, retry_window // STRETCHES_PER_WINDOW)
        self._bookmark: Bookmark | None = None
        self._table_rows = 0
        self._start("")

    def send(
        self, sender: Sender, cluster: Cluster, name: str, topic: Topic, progress: Callable[[float], None]
    ) -> None:
        """`name` and `topic` are those of the events."""
        with closing(Bookmark(cluster, name, topic, self._log_key())) as bookmark:
            mark = self._send_tables(sender, self._resume(bookmark))
            total = self._log.counts.total() - self._table_rows
            forgotten: set[str] = set()
            with _held_interrupt() as interrupted:
                for record in self._records:
                    # A `forget` that was sent again would remove later events, which would then pass for retries.
                    after_forget = (
                        bool(forgotten) and isinstance(record, Events) and not forgotten.isdisjoint(record.users)
                    )
                    if (
                        after_forget
                        or interrupted()
                        or self._identity.count + record_count(record) - mark.count > self._stretch
                    ):
                        mark = self._move(sender, mark)
                        forgotten.clear()
                    if interrupted():
                        say(f"Stopped after {mark.count:,} records. The same command goes on from there.")
                        raise KeyboardInterrupt
                    sender.send([self._identity.add(record)])
                    if isinstance(record, Forget):
                        forgotten.add(record.user)
                    progress(self._identity.count / total)
                self._move(sender, replace(mark, finished=True))

    def _send_tables(self, sender: Sender, mark: Mark) -> Mark:
        """Not if they are as they were, for they would undo what later records of the log have changed."""
        tables = Identity(self._log.opened_at)
        for record in chain.from_iterable(self._log.tables()):
            tables.add(record)
        self._table_rows = tables.count
        if tables.digest != mark.tables:
            for batch in self._log.tables():
                sender.send(batch)
        elif tables.count:
            say("Its tables of features are unchanged, and are not sent either.")
        return replace(mark, tables=tables.digest)

    def _start(self, salt: str) -> None:
        self._identity = Identity(self._log.opened_at, salt, self._id_prefix)
        self._records = self._pieces()

    def _pieces(self) -> Iterator[Record]:
        """The timeline, in runs no longer than a stretch."""
        for record in chain.from_iterable(self._log.timeline()):
            if isinstance(record, Events) and len(record) > self._stretch:
                yield from (record[start : start + self._stretch] for start in range(0, len(record), self._stretch))
            else:
                yield record

    def _log_key(self) -> str:
        """From the first event alone, so that a log that has grown has the same."""
        head: list[Record] = []
        for record in self._records:
            head.append(record)
            if isinstance(record, Events):
                first = Identity(self._log.opened_at)
                first.add(replace(record[:1], ids=[record.ids[0] or self._id_prefix or ""]))
                self._records = chain(head, self._records)
                return first.digest
        raise AssertionError("the log has no events")

    def _resume(self, bookmark: Bookmark) -> Mark:
        """Passes over what was sent before. Gives the mark to go on from."""
        blank = bookmark.blank()
        try:
            earlier = bookmark.read()
        except KafkaAway:
            raise
        except FreshrecallError:  # access is denied
            say(
                f"Kafka denies this user the group {bookmark.group}, so no progress is kept. If this is run again, "
                f"events count once only within the last {self._window:,} (model.retry_window)."
            )
            earlier = None
        else:
            self._bookmark = bookmark
        # With --again, only a second sending that was itself interrupted is taken up.
        if earlier and (not self._again or (earlier.salt and not earlier.finished)):
            if self._skip(earlier):
                if earlier.count:
                    say(f"Kafka has the first {earlier.count:,} records of this log already. --again sends them anew.")
                return replace(earlier, finished=False)
            if not self._again:
                blank = self._edited(earlier, blank)
            self._start(blank.salt)
        mark = replace(blank, salt=secrets.token_hex(SALT_BYTES)) if self._again else blank
        self._identity.salt = mark.salt
        if self._bookmark:
            self._bookmark.write(mark)
        return mark

    def _skip(self, mark: Mark) -> bool:
        """Takes the records that the mark counts. False if they are not those that it was made from."""
        self._identity.salt = mark.salt
        while (wanted := mark.count - self._identity.count) and (record := next(self._records, None)) is not None:
            if isinstance(record, Events) and len(record) > wanted:
                record, self._records = record[:wanted], chain([record[wanted:]], self._records)
            self._identity.add(record)
        return not mark.count or self._identity.digest == mark.digest

    def _edited(self, earlier: Mark, blank: Mark) -> Mark:
        """The mark for sending all of a log that has changed, if the engine will know each repeated event by its id."""
        known = earlier.portable and blank.topic_end - earlier.topic_end + self._log.events <= self._window
        changed = (
            f"{earlier.count:,} records were sent from a log that began with the same event, but went on differently"
        )
        if not known:
            raise FreshrecallError(
                f"{changed}, and the workers could not tell which of these they have had. "
                "Send only the new rows, or give --again to count all of them"
            )
        say(f"{changed}. All of this one is sent, and the events that both have count once.")
        return replace(blank, topic_end=earlier.topic_end, salt=earlier.salt)

    def _move(self, sender: Sender, mark: Mark) -> Mark:
        sender.flush()
        mark = replace(mark, count=self._identity.count, digest=self._identity.digest, portable=self._identity.portable)
        if self._bookmark:
            self._bookmark.write(mark)
        return mark


@contextmanager
def _held_interrupt() -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether Ctrl-C was pressed. A second press interrupts at once."""
    pressed = threading.Event()
    usual = signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is not usual:
        yield pressed.is_set
        return

    def hold(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold)
    try:
        yield pressed.is_set
    finally:
        signal.signal(signal.SIGINT, usual)
