"""The intake process: takes records from the consumer group, checks them and appends them to the journal."""

from __future__ import annotations

import contextlib
import gc
import logging
import os
import threading
import time
from collections import deque
from typing import NamedTuple

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.children import Parent
from freshrecall.streams.clock import now_ms
from freshrecall.streams.intake.inputs import Inputs, StartOver
from freshrecall.streams.intake.merge import MergedBatch, PartitionBuffer, empty_batch, release
from freshrecall.streams.intake.messages import Drained, Failed, Owned, Progress, Setup, ToIntake
from freshrecall.streams.intake.packing import pack
from freshrecall.streams.intake.reading import BatchReader
from freshrecall.streams.kafka.cluster import PATIENCE_SECONDS, Cluster
from freshrecall.streams.kafka.dead_letters import send_dead_letter
from freshrecall.streams.kafka.errors import KafkaAway
from freshrecall.streams.kafka.producer import Producer
from freshrecall.streams.kafka.refused import NewDeadLetters, Refused
from freshrecall.streams.schemas.settings import RegistryAway

log = logging.getLogger("freshrecall.streams.intake")

AHEAD_BYTES = 2 << 20  # the most that may be in the journal, and not yet applied by this worker
BLOCK_SECONDS = 0.004  # the least time between small blocks, since each costs every worker and the broker
COMMIT_SECONDS = 0.1
POLL_SECONDS = 0.2  # the longest time between polls of the consumer
PROBE_SECONDS = 5.0  # a block that is not applied after this long may have been lost
WAIT_SECONDS = 0.05  # for records, or for the worker's progress
REGISTRY_RETRY_SECONDS, REMIND_SECONDS = 0.5, 60.0
DRAIN_POLL_SECONDS = 0.01
GC_THRESHOLD = 500_000  # a batch is many short-lived objects and no cycles
EXIT_SECONDS = 2.0  # for leaving the group


class Appended(NamedTuple):
    """A block that is in the journal, and whose offsets are not yet committed."""

    number: int
    size: int  # bytes
    ends: list[tuple[PartitionBuffer, int]]  # the offsets to commit


class Intake:
    def __init__(self, parent: Parent[ToIntake], setup: Setup) -> None:
        self._parent, self._setup = parent, setup
        self._producer = Producer(setup.kafka)
        self._progress = Progress()
        self._changed = threading.Event()
        self._worker_gone = False
        self._batches: deque[MergedBatch] = deque()
        self._unapplied: deque[Appended] = deque()
        self._unsettled: deque[Appended] = deque()
        self._blocks = 0
        self._appended_at = self._committed_at = 0.0
        self._retry_at = self._warned_at = 0.0  # while the registry is away
        self._reported = Owned([], 0)

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        self._changed.wait()  # the first progress comes once the worker has caught up
        if self._worker_gone:
            return
        cluster = Cluster(self._setup.kafka)
        cluster.connect(PATIENCE_SECONDS)
        inputs = Inputs(cluster, self._setup.topics, lambda: self._progress.offsets)
        self._reader = BatchReader(self._setup.formats, self._setup.topics, inputs.compacted_catalogs())
        try:
            while not self._worker_gone and not self._progress.stopping:
                self._step(inputs)
            self._parent.send(Drained(self._blocks))
            while not self._worker_gone:
                self._producer.poll(DRAIN_POLL_SECONDS)
        finally:
            self._exit_soon()
            self._commit_settled(inputs)
            inputs.close()

    def _listen(self) -> None:
        """Ends the intake if the worker has gone or is frozen, so that another worker gets the partitions."""
        with contextlib.suppress(EOFError, OSError):
            progress = self._parent.receive(None)
            while isinstance(progress, Progress):
                self._progress = progress
                self._changed.set()
                progress = self._parent.receive(self._setup.kafka.session_timeout)
        self._worker_gone = True
        self._changed.set()
        self._exit_soon()

    def _exit_soon(self) -> None:
        timer = threading.Timer(EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()

    def _step(self, inputs: Inputs) -> None:
        self._changed.clear()
        self._producer.poll()
        self._commit_settled(inputs)
        if self._unapplied and not len(self._producer) and time.monotonic() - self._appended_at > PROBE_SECONDS:
            self._append(empty_batch(), backlog=False)  # if the last block was lost, this one's number shows it
        if time.monotonic() - inputs.fetched_at > POLL_SECONDS:
            inputs.fetch(0, limit=1)  # however slow the engine is, the group must not wait for this member
        full = self._progress.full or sum(block.size for block in self._unapplied) > AHEAD_BYTES
        if full or time.monotonic() < self._retry_at:
            self._changed.wait(WAIT_SECONDS)
        elif self._batches:
            self._send_dead_letters(inputs.notices)
            inputs.notices.clear()
            self._append_next(inputs)
        else:
            time.sleep(max(0.0, self._appended_at + BLOCK_SECONDS - time.monotonic()))
            inputs.fetch(WAIT_SECONDS)
            self._batches += release(inputs.buffers)
        if (owned := Owned(sorted(inputs.owned), inputs.rebalances)) != self._reported:
            self._parent.send(owned)
            self._reported = owned

    def _append_next(self, inputs: Inputs) -> None:
        """While a schema cannot be had, its batch waits, and all later ones with it."""
        batch = self._batches.popleft()
        try:
            self._append(batch, bool(self._batches) or any(buffer.behind for buffer in inputs.buffers))
        except RegistryAway as away:
            self._batches.appendleft(batch)
            self._retry_at = time.monotonic() + REGISTRY_RETRY_SECONDS
            if not self._warned_at or time.monotonic() - self._warned_at > REMIND_SECONDS:
                self._warned_at = time.monotonic()
                log.error("records wait for the Schema Registry: %s", away)
        else:
            if self._warned_at:
                log.info("records no longer wait for the Schema Registry")
            self._warned_at = 0.0

    def _append(self, batch: MergedBatch, backlog: bool) -> None:
        # The commit order. A crash after any step makes the next owner of the partition start again at the first.
        started, number = time.monotonic(), self._blocks + 1
        batch, value, refused, rest = pack(batch, self._reader, now_ms(), self._setup.writer, number, backlog)
        self._appended_at, self._blocks = started, number
        self._batches.extendleft(reversed(rest))
        # 1. Dead letters are delivered.
        self._send_dead_letters(refused)
        # 2. The block joins the journal.
        self._producer.send(self._setup.topics.journal, value, partition=0)
        ends = [(buffer, span.end) for buffer, span in zip(batch.buffers, batch.spans, strict=True)]
        self._unapplied.append(Appended(self._blocks, len(value), ends))
        # 3. Every worker applies it (journal/replica.py), and this one delivers its lists (worker/emitter.py).

    def _commit_settled(self, inputs: Inputs) -> None:
        # 4. Its offsets are committed.
        progress = self._progress
        while self._unapplied and self._unapplied[0].number <= progress.applied:
            self._unsettled.append(self._unapplied.popleft())
        while self._unsettled and self._unsettled[0].number <= progress.settled:
            for buffer, end in self._unsettled.popleft().ends:
                inputs.finish(buffer, end)
        if time.monotonic() - self._committed_at > COMMIT_SECONDS:
            self._committed_at = time.monotonic()
            inputs.commit()

    def _send_dead_letters(self, refused: list[Refused]) -> None:
        if refused:
            letters = [send_dead_letter(self._producer, self._setup.topics.dead_letters, record) for record in refused]
            if not self._producer.flush(PATIENCE_SECONDS):
                raise KafkaAway(f"Kafka has not taken dead letters for {PATIENCE_SECONDS:.0f} s")
            self._parent.send(NewDeadLetters.of(letters))


def main() -> None:
    parent: Parent[ToIntake] = Parent(ToIntake)
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    with contextlib.suppress(EOFError, OSError):
        try:
            setup = parent.receive(None)
            assert isinstance(setup, Setup)
            Intake(parent, setup).run()
        except (StartOver, KafkaAway) as cause:
            log.warning("the intake starts over: %s", cause)
        except FreshrecallError as error:
            parent.send(Failed(str(error)))
        except (EOFError, OSError):
            raise
        except Exception:
            log.exception("the intake failed")
            os._exit(1)
    os._exit(0)  # clients would otherwise wait for a broker that may be away


if __name__ == "__main__":
    main()
