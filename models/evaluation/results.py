"""What a walk over a log leaves: a result for each visit that was tested."""

from __future__ import annotations

from collections import Counter
from typing import Literal, NamedTuple

from msgspec import Struct, field

from freshrecall.models.evaluation.metrics import Metrics
from freshrecall.models.evaluation.protocol import Protocol
from freshrecall.models.records import Features

PERIODS = 20  # equal parts of the log's second half, for the curve of recall over time
Side = Literal["current", "other", "baseline"]  # `other` has the settings that the current ones are compared with


class System(NamedTuple):
    """Whatever gives a list: the blend, one channel, or a baseline."""

    side: Side
    name: str


class VisitResult(Struct, gc=False):
    user: str
    ts: int | None
    period: int
    history: int  # items that the user had had; 0 on a first visit
    features: Features  # of the user at that time, as far as a split needs them
    targets: list[str]
    metrics: list[Metrics]  # by system
    new_item_metrics: list[Metrics] | None  # with only the new items as targets, if a returning user had any


class Repeats(Struct):
    """Counts the positive events of returning users' sampled visits, by the meaning of their kinds."""

    events: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)  # no target, as the user had had the item
    recent: Counter[str] = field(default_factory=Counter)  # a target, though the user had just had the item


class Results(Struct, kw_only=True):
    protocol: Protocol
    k: int
    depths: list[int]  # the length of the current side's lists, and of the other's if there is one
    sampled: float  # the share of visits that were tested
    systems: list[System]
    offered: list[set[str]]  # by system: the items that were in some top k of the headline's visits
    visits: list[VisitResult] = field(default_factory=list)
    repeats: Repeats = field(default_factory=Repeats)
    events: int
    users: int = 0
    items: int = 0
    evicted_users: int = 0
