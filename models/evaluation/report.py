"""An evaluation's figures, in the shape that `evaluate --json` prints."""

from __future__ import annotations

from msgspec import Struct

from freshrecall.models.evaluation.protocol import Task


class Scores(Struct):
    """Means over visits."""

    recall: float
    recall_error: float  # the standard error, allowing for the visits of one user being alike
    deep_recall: float  # in the whole list
    ndcg: float
    mrr: float
    recall_margin: float | None = None  # half of the 95% interval; None if there are too few users


class SystemReport(Struct):
    """A segment with no visit is None."""

    returning_users: Scores | None  # the headline, unless the task is `first`
    new_users: Scores | None  # first visits
    new_items: Scores | None  # returning users, with only their new items as targets
    coverage: float  # the share of all items that were in some top k of the headline's visits
    recall_over_time: list[float]  # of the headline


class Period(Struct):
    ts: int | None  # of its first visit; None if the log has no times
    visits: int


class Difference(Struct):
    """The other side's figure less the current one's, on the same visits, with its 95% interval if there is one."""

    mean: float
    low: float | None
    high: float | None


class Comparison(Struct):
    name: str  # of the other settings
    changes: list[str]  # the settings that differ
    depth: int
    systems: dict[str, SystemReport]
    differences: dict[str, dict[str, dict[str, Difference]]]  # by segment, then system that both have, then metric


class Group(Struct):
    """The headline's visits by users who share a value of a feature."""

    visits: int
    users: int
    blend: Scores
    baselines: dict[str, Scores]
    other: Scores | None  # the other side's blend
    difference: dict[str, Difference] | None  # of the blends, by metric


class Report(Struct):
    k: int
    depth: int
    new_below: int
    events: int
    users: int
    items: int
    sampled: float  # the share of visits that were tested
    visits: dict[str, int]  # by segment
    periods: list[Period]
    systems: dict[str, SystemReport]
    task: Task | None = None
    tested_users: dict[str, int] = {}  # by segment
    baselines: dict[str, SystemReport] = {}
    comparison: Comparison | None = None
    splits: dict[str, dict[str, Group]] = {}  # by feature, then value
    warnings: list[str] = []
