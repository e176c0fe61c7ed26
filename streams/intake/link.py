"""The worker's side of its intake process."""

from __future__ import annotations

import contextlib
import logging
import time
import uuid
from collections import deque
from collections.abc import Callable

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.children import Child
from freshrecall.streams.intake.formats import Formats
from freshrecall.streams.intake.messages import Drained, Failed, FromIntake, Progress, Setup
from freshrecall.streams.journal.entries import Block, Offsets
from freshrecall.streams.kafka.refused import NewDeadLetters
from freshrecall.streams.kafka.settings import KafkaSettings
from freshrecall.streams.kafka.topics import Topics

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.2
REPLACE_SECONDS = 1.0  # for an intake that is being replaced to leave the group
EXIT_SECONDS = 0.2  # for one that has closed its connection to end
MAX_UNSETTLED_BLOCKS = 100_000
MAX_CRASHES = 5  # in a row, with no record applied between
HEALTHY_SECONDS = 600.0  # an intake that ran this long ends a row of crashes too


class IntakeLink:
    """Keeps an intake running. The engine's thread sends the heartbeats, so a hung engine loses its partitions."""

    def __init__(
        self,
        kafka: KafkaSettings,
        formats: Formats,
        topics: Topics,
        on_dead_letters: Callable[[NewDeadLetters], None],
    ) -> None:
        self.records = 0
        self.rebalances = 0
        self._settings, self._on_dead_letters = (kafka, formats, topics), on_dead_letters
        self._crashes = 0
        self._spawn()

    def _spawn(self) -> None:
        self.owned: list[tuple[str, int]] = []
        self._writer = uuid.uuid4().hex[:16]
        self._child: Child[FromIntake] = Child("freshrecall.streams.intake.process", FromIntake)
        self._child.send(Setup(*self._settings, self._writer))
        self._active = False
        self._spawned_at = time.monotonic()
        self._applied = self._settled = 0  # block numbers
        self._counted = 0  # rebalances of this run that are in `rebalances`
        self._unsettled: deque[tuple[int, int]] = deque()  # journal offset and number
        self._last_block: int | None = None
        self._sent: Progress | None = None
        self._sent_at = 0.0

    def restart(self, reason: str) -> None:
        """The new intake begins at the committed offsets, so whatever the old one had in hand is read again."""
        log.warning("restarting the intake: %s", reason)
        self._child.close(REPLACE_SECONDS)
        self._spawn()

    def claim(self, block: Block, position: int, follows: bool) -> bool:
        """Takes a block that was just applied, and says whether this worker owes its lists."""
        if block.writer != self._writer:
            return False
        if block.number != self._applied + 1 or not follows:
            self.restart("one of its blocks is missing from the journal")
            return False
        self._applied = block.number
        if block.records:
            self._crashes = 0
        self._unsettled.append((position, block.number))
        self.records += block.record_count
        return True

    def exchange(self, offsets: Offsets, settled_position: int, *, ready: bool, full: bool, stopping: bool) -> None:
        """Reads the intake's reports, and tells it how far the worker is. It joins the group once `ready`."""
        while self._unsettled and self._unsettled[0][0] < settled_position:
            self._settled = self._unsettled.popleft()[1]
        self._active = self._active or (ready and not stopping)
        full = full or len(self._unsettled) > MAX_UNSETTLED_BLOCKS
        try:
            while (report := self._child.receive()) is not None:
                self._read(report)
            progress = Progress(self._applied, self._settled, dict(offsets), full, stopping)
            if self._active and (progress != self._sent or time.monotonic() - self._sent_at > HEARTBEAT_SECONDS):
                self._send(progress)
        except (EOFError, OSError):
            self._child.close(EXIT_SECONDS)
            status = self._child.process.returncode
            how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
            if time.monotonic() - self._spawned_at > HEALTHY_SECONDS:
                self._crashes = 0
            self._crashes += status != 0
            if self._crashes >= MAX_CRASHES:
                advice = "Check whether memory ran out" if status < 0 else "The log above has the cause"
                raise FreshrecallError(f"The intake process keeps failing: it {how}. {advice}") from None
            self.restart(f"it {how}" if status else "it has left the group")

    def heartbeat(self) -> None:
        """Repeats the last heartbeat, during work that keeps `exchange` waiting."""
        if self._sent and time.monotonic() - self._sent_at > HEARTBEAT_SECONDS:
            with contextlib.suppress(OSError):  # `exchange` will find that too
                self._send(self._sent)

    def _send(self, progress: Progress) -> None:
        if self._child.congested():
            raise TimeoutError
        self._child.send(progress)
        self._sent, self._sent_at = progress, time.monotonic()

    def _read(self, report: FromIntake) -> None:
        if isinstance(report, Failed):
            raise FreshrecallError(report.cause)
        if isinstance(report, NewDeadLetters):
            self._on_dead_letters(report)
        elif isinstance(report, Drained):
            self._last_block = report.blocks
        else:
            self.rebalances += report.rebalances - self._counted
            self._counted, self.owned = report.rebalances, report.partitions
            log.info("partitions changed", extra={"partitions": [f"{topic}:{n}" for topic, n in self.owned]})

    @property
    def finished(self) -> bool:
        """After `stopping`: nothing that the intake took is still owed."""
        return not self._active or (self._last_block is not None and self._settled >= self._last_block)

    def hang_up(self) -> None:
        """The intake commits what is settled and leaves the group."""
        self._child.hang_up()

    def close(self, timeout: float) -> None:
        self._child.close(timeout)
