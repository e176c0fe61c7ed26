"""What a worker reports in /status and /timeline."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from freshrecall.ops.monitoring.live_recall import Drift
from freshrecall.streams.milvus.publisher import MilvusStatus
from freshrecall.streams.worker.status import Lag, WorkerStatus


class Quality(Struct):
    """Measured on live traffic. A share is null until there is something to take it of."""

    trials: Annotated[int, Meta(description="Visits that were scored before they were learned")]
    recall: Annotated[dict[str, float], Meta(description="Recall@20 of the latest trials, by channel and `blend`")]
    drift: dict[str, Drift]
    coverage: Annotated[float | None, Meta(description="The share of items that were in a recent list")]
    fallback_share: Annotated[float | None, Meta(description="The share of the last minute's lists that fell back")]


class Cap(Struct):
    """A table's size, and the size beyond which rows are evicted, or users move to disk."""

    rows: int
    limit: int


class KindMet(Struct):
    events: int
    taken_as: str


class Status(WorkerStatus, kw_only=True):
    """The model's counts are 0 until its state is loaded. Other counters start at 0 with the process."""

    events: Annotated[int, Meta(description="Interactions learned, ever")]
    users: int
    idle_users: Annotated[int, Meta(description="Those of the users who are on disk")]
    items: int
    lag: Annotated[int, Meta(description="Input records not yet done, over all workers")]  # type: ignore[assignment]
    lags: Lag
    seq: int
    version: str
    group: str
    inputs: Annotated[list[str], Meta(description="The names and patterns of the topics that it learns from")]
    uptime_seconds: float
    channels: list[str]
    kinds: Annotated[dict[str, KindMet], Meta(description="The kinds of event met, as they were spelled")]
    caps: dict[str, Cap]
    profiles: list[str]
    quality: Quality
    milvus: MilvusStatus | None
    memory: Annotated[dict[str, int], Meta(description="Bytes, by store")]


class Sample(Struct):
    ts: int
    events_per_second: float
    lists_per_second: Annotated[float, Meta(description="Lists made, for topics and for requests")]
    delivered_lists_per_second: Annotated[float, Meta(description="Lists that the candidates topics have taken")]
    dead_letters_per_second: float
    lag: Lag
    latency_p50: Annotated[float | None, Meta(description="Seconds from click to candidate, from a histogram")]
    latency_p99: float | None
    recall: dict[str, float]


class Timeline(Struct):
    samples: list[Sample]
    started: Annotated[int, Meta(description="When this process began. It has no samples from before")]
    now: Annotated[int, Meta(description="The worker's clock. Times are epoch milliseconds")]
