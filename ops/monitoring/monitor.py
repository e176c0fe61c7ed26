"""Looks at the worker once a second, and keeps what /status, /metrics and the page's charts need."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from freshrecall.models.kinds import how_taken
from freshrecall.ops.config.settings import DEFAULT_PROFILE, Settings
from freshrecall.ops.console.logs import redact
from freshrecall.ops.monitoring.live_recall import LiveRecall
from freshrecall.ops.monitoring.status import Cap, KindMet, Quality, Sample, Status, Timeline
from freshrecall.streams.clock import now_ms
from freshrecall.streams.kafka.topics import group_id
from freshrecall.streams.worker.status import NotReadyError, WorkerStatus

if TYPE_CHECKING:
    from freshrecall.models.views import EngineStats
    from freshrecall.streams.worker.worker import Worker

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 1
KEPT_SAMPLES = 600
LATENCY_WINDOW = 5  # samples; one second's p99 would be noise
FALLBACK_WINDOW = 60  # samples
NEAR_CAP = 0.9  # of a table's cap, as in the alert
ENGINE_SECONDS = 2.0  # the longest wait for the engine: /status must answer even when the engine is stuck


class _Counts(NamedTuple):
    at: float
    events: int
    lists: int
    fallback_lists: int
    delivered_lists: int
    dead_letters: int
    latencies: list[int]


def quantile(bounds: Sequence[float], counts: Sequence[int], share: float) -> float | None:
    """Interpolates inside a bucket, as Prometheus does. The last count is of values beyond the last bound."""
    rank = share * sum(counts)
    if not rank:
        return None
    for low, high, count in zip((0.0, *bounds), bounds, counts, strict=False):
        if count >= rank:
            return low + (high - low) * rank / count
        rank -= count
    return bounds[-1]


class Monitor:
    def __init__(self, worker: Worker, settings: Settings) -> None:
        self.stats: EngineStats | None = None  # None until the engine is loaded
        self.model = settings.model  # and then the engine's, which another worker may change
        self.recall = LiveRecall()
        self.samples: deque[Sample] = deque(maxlen=KEPT_SAMPLES)
        self.version = version("freshrecall")
        self._worker = worker
        self._settings = settings
        self._secrets = settings.secrets()
        self._started, self._started_ms = time.monotonic(), now_ms()
        self._counts: deque[_Counts] = deque(maxlen=FALLBACK_WINDOW + 1)
        self._near_caps: set[tuple[str, int]] = set()  # those logged
        self._reading: asyncio.Task[None] | None = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_SECONDS)
            try:
                await self._read_engine()
                if self.stats is not None:
                    self._sample(self._worker.status(), self.stats)
                    self._warn_of_caps()
            except Exception:
                log.exception("a sample for the timeline failed")

    async def status(self, worker: WorkerStatus) -> Status:
        """The engine is read after `worker` was, so a lag of 0 never comes with counts from before it."""
        await self._read_engine()
        stats, milvus = self.stats, self._worker.milvus_status()
        # Libraries' errors can quote what they were given.
        hide = self.without_secrets
        changed: dict[str, Any] = {"lag": worker.lag.total, "reason": hide(worker.reason)}
        for name in ("checkpoint", "backup", "sweep", "replicas"):
            changed[name] = (part := getattr(worker, name)) and msgspec.structs.replace(part, error=hide(part.error))
        return Status(
            **msgspec.structs.asdict(worker) | changed,
            events=stats.events if stats else 0,
            users=stats.users if stats else 0,
            idle_users=stats.idle_users if stats else 0,
            items=stats.items if stats else 0,
            lags=worker.lag,
            seq=stats.seq if stats else 0,
            version=self.version,
            group=group_id(self._settings.kafka),
            inputs=self._worker.topics.inputs,
            uptime_seconds=round(time.monotonic() - self._started, 1),
            channels=list(dict.fromkeys((*self.model.channels, "trending"))),
            kinds=self._kinds(),
            caps=self.caps(),
            profiles=[name for name in self._settings.profiles if name != DEFAULT_PROFILE],
            quality=self._quality(),
            milvus=milvus and msgspec.structs.replace(milvus, uri=hide(milvus.uri), error=hide(milvus.error)),
            memory=stats.memory if stats else {},
        )

    def timeline(self, after: int) -> Timeline:
        return Timeline([sample for sample in self.samples if sample.ts > after], self._started_ms, now_ms())

    def _kinds(self) -> dict[str, KindMet]:
        met, weights = self.stats.kinds if self.stats else {}, self.model.kind_weights
        return {kind: KindMet(events, how_taken(kind, weights)) for kind, events in met.items()}

    def caps(self) -> dict[str, Cap]:
        if (stats := self.stats) is None:
            return {}
        return {
            "users": Cap(stats.users - stats.idle_users, self.model.max_users),
            "items": Cap(stats.items, self.model.max_items),
            "features": Cap(stats.features, self.model.max_features),
        }

    def without_secrets(self, text: str | None) -> str | None:
        return text and redact(text, self._secrets)

    async def _read_engine(self) -> None:
        async def read() -> None:
            with suppress(NotReadyError):
                reading = await self._worker.call(
                    lambda engine: (engine.stats(), engine.settings, engine.take_trials())
                )
                self.stats, self.model, trials = reading
                self.recall.keep_only({*self.model.channels, "trending", "blend"})
                self.recall.update(trials, now_ms())

        # One reading at a time, so that they do not pile up behind a stuck engine. A reading that began before this
        # call may be out of date, so this waits for it to end and then starts another.
        with suppress(TimeoutError):
            async with asyncio.timeout(ENGINE_SECONDS):
                if self._reading and not self._reading.done():
                    await asyncio.shield(self._reading)
                if self._reading is None or self._reading.done():
                    self._reading = asyncio.create_task(read())
                await asyncio.shield(self._reading)

    def _sample(self, worker: WorkerStatus, stats: EngineStats) -> None:
        dead_letters, latencies = sum(worker.dead_letters.values()), list(worker.latency.counts)
        now = _Counts(
            time.monotonic(), stats.events, stats.lists, stats.fallback_lists, worker.lists, dead_letters, latencies
        )
        if self._counts and (now.events < self._counts[-1].events or now.lists < self._counts[-1].lists):
            self._counts.clear()  # the engine was replaced
        if self._counts:
            last, earlier = self._counts[-1], self._counts[-min(LATENCY_WINDOW, len(self._counts))]
            recent = [new - old for new, old in zip(latencies, earlier.latencies, strict=True)]
            seconds = now.at - last.at
            self.samples.append(
                Sample(
                    ts=now_ms(),
                    events_per_second=round((now.events - last.events) / seconds, 1),
                    lists_per_second=round((now.lists - last.lists) / seconds, 1),
                    delivered_lists_per_second=round((now.delivered_lists - last.delivered_lists) / seconds, 1),
                    dead_letters_per_second=round((now.dead_letters - last.dead_letters) / seconds, 1),
                    lag=msgspec.structs.replace(worker.lag),
                    latency_p50=quantile(worker.latency.bounds, recent, 0.5),
                    latency_p99=quantile(worker.latency.bounds, recent, 0.99),
                    recall=self.recall.recall(),
                )
            )
        self._counts.append(now)

    def _warn_of_caps(self) -> None:
        for table, cap in self.caps().items():
            loses = table != "users"  # those move to disk
            if loses and cap.rows > NEAR_CAP * cap.limit and (table, cap.limit) not in self._near_caps:
                self._near_caps.add((table, cap.limit))
                log.warning(
                    "the model has %d %s, and evicts some beyond %d: see model.max_%s",
                    cap.rows,
                    table,
                    cap.limit,
                    table,
                )

    def _quality(self) -> Quality:
        stats, share = self.stats, None
        if stats is not None:
            # In its first minute the window reaches back to the start, when the counters were 0.
            full = len(self._counts) == self._counts.maxlen
            lists, fallbacks = (self._counts[0].lists, self._counts[0].fallback_lists) if full else (0, 0)
            if stats.lists > lists:
                share = round((stats.fallback_lists - fallbacks) / (stats.lists - lists), 4)
        coverage = round(stats.coverage, 4) if stats and stats.items else None
        return Quality(self.recall.trials, self.recall.recall(), dict(self.recall.drift), coverage, share)
