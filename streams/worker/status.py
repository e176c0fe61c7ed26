"""What a worker tells about itself. Counters start at 0 with the process; times are epoch seconds."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from freshrecall.state.errors import FreshrecallError

# Seconds. A quantile is only known to lie within its bucket, so they are narrow also where a stall would end.
LATENCY_BOUNDS = (
    *(0.005, 0.01, 0.015, 0.025, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.35, 0.5, 0.75),
    *(1.0, 1.5, 2.5, 3.5, 5.0, 7.5, 10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 75.0, 90.0),
    *(120.0, 180.0, 240.0, 300.0, 450.0, 600.0, 900.0, 1200.0, 1800.0, 2700.0, 3600.0),
)


class NotReadyError(FreshrecallError):
    """The worker has no engine to ask yet, or is stopping."""


class OverloadedError(FreshrecallError):
    """The worker has too much in hand to begin this request."""


# Where the oldest record waits. `waiting.CAUSES` says what each means.
Stage = Literal["kafka", "transaction", "unassigned", "other_worker", "intake", "learning", "lists", "commit"]


class Latency(Struct):
    """From a record's Kafka timestamp to the broker's acknowledgement of its user's list."""

    bounds: tuple[float, ...] = LATENCY_BOUNDS
    counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))  # not cumulative; last is +Inf
    sum: float = 0.0


class CheckpointStatus(Struct):
    time: float | None = None  # of the last one written or loaded
    seq: int = 0
    seconds: float = 0.0
    pause: float = 0.0  # seconds for which it held the engine
    bytes: int = 0
    written: int = 0
    failures: int = 0
    error: str | None = None  # set until one succeeds
    unsaved: bool = False  # records were applied since


class BackupStatus(Struct):
    location: str
    time: float | None = None  # of the newest, by any worker
    position: int | None = None  # its journal offset
    written: int = 0  # by this worker
    failures: int = 0
    error: str | None = None  # set until the backups can be used again


class SweepStatus(Struct):
    time: float | None = None  # when the last one ended
    seconds: float = 0.0
    failures: int = 0
    error: str | None = None  # set until one succeeds


class ReplicaStatus(Struct):
    """The last comparison of the workers' models."""

    position: int | None = None  # its journal offset
    time: float | None = None
    workers: list[str] = field(default_factory=list)  # the names of all that took part
    agreeing: int = 0  # workers that have the model of most
    differing: list[str] = field(default_factory=list)  # the names of the others
    drifted: bool = False  # this worker is one of those
    heals: int = 0  # times that it has replaced its model for that
    error: str | None = None  # why it is not healed


class Lag(Struct):
    total: int = 0  # input records not yet done, over all workers
    stages: dict[Stage, int] = field(default_factory=dict)  # `total`, by where they wait as this worker sees it
    measured: bool = False  # if not, the counts of records are 0 after a start, or the last ones before Kafka went away
    intake: int = 0  # input records that this worker's engine has not applied
    journal: int = 0  # blocks in the journal that this worker's engine has not applied
    lists: int = 0  # users to whom this worker owes a list
    seconds: float = 0.0  # the age of the oldest record that this worker has not learned, or has not finished with
    stage: Stage | None = None  # where that record waits
    stalled: bool = False  # nothing has moved there for some time


class WorkerStatus(Struct, kw_only=True):
    name: str
    ready: bool
    reason: str | None  # why it is not ready
    healthy: bool
    broker_up: bool = False
    partitions: dict[str, list[int]] = field(default_factory=dict)  # the input partitions that it owns, by topic
    lag: Lag = field(default_factory=Lag)
    records: int = 0  # input records that its intake put in the journal
    lists: int = 0  # lists and tombstones delivered to the candidates topics
    replaced_lists: int = 0  # users whose list was sent again by a sweep
    requests: int = 0  # answered on Kafka
    dead_letters: dict[str, int] = field(default_factory=dict)  # by cause
    rebalances: int = 0
    latency: Latency = field(default_factory=Latency)
    checkpoint: CheckpointStatus = field(default_factory=CheckpointStatus)
    backup: BackupStatus | None = None
    sweep: SweepStatus = field(default_factory=SweepStatus)
    replicas: ReplicaStatus = field(default_factory=ReplicaStatus)
    journal_offset: int = 0  # the next to apply
    rewinds: int = 0  # that the model has been through, ever
    weaknesses: list[str] = field(default_factory=list)  # settings of the topics that weaken the promise, at the start
