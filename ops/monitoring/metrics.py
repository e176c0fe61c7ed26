"""Prometheus metrics. All but the HTTP ones are read off the status at scrape time, and cost the hot path nothing."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple, get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from freshrecall.ops.config.settings import Settings
from freshrecall.ops.monitoring.monitor import Monitor
from freshrecall.ops.monitoring.status import Cap, Status
from freshrecall.streams.kafka.refused import LOST
from freshrecall.streams.wire.types import CAUSES
from freshrecall.streams.worker.status import Stage

if TYPE_CHECKING:
    from freshrecall.models.views import EngineStats

HTTP_BOUNDS = (0.0005, 0.001, 0.002, 0.0035, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0)  # seconds


class Metrics:
    def __init__(self, monitor: Monitor, settings: Settings) -> None:
        self._monitor = monitor
        self._settings = settings
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = Histogram(
            "freshrecall_http_request_duration_seconds",
            "Time in the handler, by route and status code",
            ["route", "code"],
            buckets=HTTP_BOUNDS,
            registry=self._registry,
        )

    def observe(self, route: str, code: int, seconds: float) -> None:
        self._requests.labels(route, code).observe(seconds)

    def render(self, status: Status) -> bytes:
        families = [
            *_flow(status),
            *_safety(status),
            *_storage(status, self._settings),
            *_quality(status, self._monitor),
        ]
        if self._monitor.stats is not None:  # zeros before the state is loaded would read as a burst afterwards
            families += _model(self._monitor.stats, status.caps)
        for family in self._registry.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            families.append(family)
        return generate_latest(_Collected(families))


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _family(name: str, summary: str, value: float | Mapping[str, float] | None, label: str = "") -> Metric:
    """A counter if the name ends in `_total`, else a gauge. `value` is by `label` if there is one."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"freshrecall_{name}", summary, labels=[label] if label else [])
    if isinstance(value, Mapping):
        for key, number in value.items():
            family.add_metric([key], number)
    elif value is not None:
        family.add_metric([], value)
    return family


def _flow(status: Status) -> Iterator[Metric]:
    info = GaugeMetricFamily("freshrecall_build_info", "Always 1", labels=["version", "group"])
    info.add_metric([status.version, status.group], 1)
    yield info
    yield _family("ready", "1 once the worker has caught up", status.ready)
    yield _family("broker_up", "1 while Kafka answers", status.broker_up)
    yield _family("partitions", "Input partitions that this worker owns", sum(map(len, status.partitions.values())))
    yield _family("rebalances_total", "Changes to the partitions that it owns", status.rebalances)
    measured = status.lags.measured  # otherwise there is no sample, since a 0 or a frozen figure would mislead
    yield _family("lag_records", "Input records not yet done, over all workers", status.lag if measured else None)
    waiting = {stage: status.lags.stages.get(stage, 0) for stage in get_args(Stage) if measured and stage != "kafka"}
    yield _family("waiting_records", "The same records, by the stage at which they wait", waiting, "stage")
    stages = {"intake": status.lags.intake, "journal": status.lags.journal, "lists": status.lags.lists}
    yield _family("stage_lag", "Waiting here: records to learn, journal blocks, users owed a list", stages, "stage")
    yield _family("lag_seconds", "The age of the oldest record that waits", status.lags.seconds)
    stalls = {stage: status.lags.stalled and stage == status.lags.stage for stage in get_args(Stage)}
    yield _family("stalled", "1 for the stage at which records wait and do not move", stalls, "stage")
    yield _family("records_total", "Input records that this worker put in the journal", status.records)
    yield _family("delivered_lists_total", "Lists and tombstones delivered to Kafka", status.lists)
    yield _family("replaced_lists_total", "Lists sent again by a sweep", status.replaced_lists)
    yield _family("kafka_requests_total", "Requests answered on Kafka", status.requests)
    # A series that first appears at 1 shows no increase, so every cause starts at 0.
    causes: dict[str, int] = {**dict.fromkeys((*CAUSES, LOST), 0), **status.dead_letters}
    yield _family("dead_letters_total", "Records refused from Kafka", causes, "cause")
    yield HistogramMetricFamily(
        "freshrecall_click_to_candidate_seconds",
        "From a record's Kafka timestamp to the delivery of its user's list",
        buckets=list(zip([*map(str, status.latency.bounds), "+Inf"], accumulate(status.latency.counts), strict=True)),
        sum_value=status.latency.sum,
    )


def _safety(status: Status) -> Iterator[Metric]:
    yield _family("replica_drifted", "1 while this worker's model differs from most others'", status.replicas.drifted)
    yield _family("replica_heals_total", "Times that it replaced its model for that", status.replicas.heals)
    yield _family("topic_weaknesses", "Settings of the topics that weaken the promise", len(status.weaknesses))
    yield _family("sweep_failing", "1 while sweeps for outdated lists fail", status.sweep.error is not None)
    if backup := status.backup:
        age = status.uptime_seconds if backup.time is None else time.time() - backup.time
        yield _family("backup_age_seconds", "Time since the newest backup, or since the start if none", age)
        yield _family("backup_failing", "1 while backups cannot be listed or written", backup.error is not None)


def _storage(status: Status, settings: Settings) -> Iterator[Metric]:
    checkpoint = status.checkpoint
    age = status.uptime_seconds if checkpoint.time is None else time.time() - checkpoint.time
    yield _family("checkpoint_age_seconds", "Time since the last checkpoint, or since the start if none", age)
    yield _family("checkpoint_duration_seconds", "How long the last checkpoint took", checkpoint.seconds)
    yield _family("checkpoint_pause_seconds", "How long it held up the engine", checkpoint.pause)
    yield _family("checkpoint_bytes", "What the last checkpoint wrote", checkpoint.bytes)
    yield _family("checkpoint_failures_total", "Checkpoints that could not be written", checkpoint.failures)
    with suppress(OSError):
        yield _family("disk_free_bytes", "Room for the data folder", shutil.disk_usage(settings.worker.data_dir).free)
    if milvus := status.milvus:
        yield _family("milvus_up", "1 while Milvus answers", milvus.up)
        yield _family("milvus_lag_seconds", "How far the published vectors are behind", milvus.behind_seconds)
        rows = {"upsert": milvus.upserted, "delete": milvus.deleted}
        yield _family("milvus_rows_total", "Vectors written to Milvus", rows, "action")
        yield _family("milvus_errors_total", "Failed calls to Milvus", milvus.errors)


def _model(stats: EngineStats, caps: dict[str, Cap]) -> Iterator[Metric]:
    yield _family("events_total", "Interactions learned, ever; the same on every worker", stats.events)
    yield _family("retried_events_total", "Events dropped because their id was known", stats.retries)
    yield _family("lists_total", "Lists made, for topics and for requests", stats.lists)
    yield _family("fallback_lists_total", "Lists that fell back on what is trending", stats.fallback_lists)
    yield _family("rows", "Rows held in memory", {table: cap.rows for table, cap in caps.items()}, "table")
    yield _family("rows_limit", "The most rows held", {table: cap.limit for table, cap in caps.items()}, "table")
    evicted = {"users": stats.evicted_users, "items": stats.evicted_items}
    yield _family("evictions_total", "Items dropped to make room, and users past their retention", evicted, "table")
    yield _family("idle_users", "Users on disk", stats.idle_users)
    yield _family("idle_bytes", "The size of the users on disk, before compression", stats.idle_bytes)
    yield _family("memory_bytes", "The size of the model's state", stats.memory, "store")


def _quality(status: Status, monitor: Monitor) -> Iterator[Metric]:
    quality = status.quality
    yield _family("recall_ratio", "Recall@20 of the latest visits, before they were learned", quality.recall, "channel")
    yield _family("recall_trials_total", "Visits that were scored", quality.trials)
    yield _family("coverage_ratio", "The share of items that were in a recent list", quality.coverage)
    yield _family("fallback_ratio", "The share of the last minute's lists that fell back", quality.fallback_share)
    drifts = CounterMetricFamily(
        "freshrecall_recall_drifts_total", "Lasting changes in recall", labels=["channel", "direction"]
    )
    for channel in ("blend", *status.channels):
        for direction in ("up", "down"):
            drifts.add_metric([channel, direction], monitor.recall.drifts[channel, direction])
    yield drifts
