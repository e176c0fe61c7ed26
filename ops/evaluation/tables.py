"""A report as tables for people. The terminal and the HTML page show the same ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from freshrecall.models.channel_names import BLEND
from freshrecall.models.evaluation.intervals import CONFIDENCE
from freshrecall.models.evaluation.protocol import NEW_ITEMS, NEW_USERS, RETURNING_USERS, SEGMENTS, headline_segment
from freshrecall.models.evaluation.report import Comparison, Difference, Group, Report, Scores, SystemReport

INTERVAL = f"{CONFIDENCE:.0%} interval"
NO_INTERVAL = "too few users"
TITLES = {RETURNING_USERS: "Returning users", NEW_USERS: "New users", NEW_ITEMS: "New items"}
TASK_NOTES = {
    None: "",
    "new": " The task is `new`: returning users, and only the items that are new to them.",
    "any": " The task is `any`: returning users, who may be offered any item again.",
    "first": " The task is `first`: each user's first visit.",
}
DIFFERENCE_COLUMNS = ["Current", "Other", "Difference", INTERVAL]


class Table(NamedTuple):
    title: str
    note: str
    columns: list[str]
    rows: list[tuple[str, list[str]]]  # a label and its cells
    ranked: bool = False  # whether the highest cell of a column is its best


def overview(report: Report) -> str:
    tested = "Every visit" if report.sampled == 1 else f"A random {report.sampled:.1%} of the visits"
    return (
        f"{report.events:,} events, {report.users:,} users, {report.items:,} items. "
        f"{tested} in the second half was tested.{TASK_NOTES[report.task]}"
    )


def score_tables(report: Report) -> list[Table]:
    """The headline's is first."""
    return [_score_table(report, segment) for segment in SEGMENTS if report.visits[segment]]


def split_tables(report: Report) -> list[Table]:
    """In a comparison they show the difference, and otherwise the baselines."""
    columns = ["Visits", "Users", BLEND, INTERVAL, *report.baselines]
    if report.comparison:
        columns = ["Users", *DIFFERENCE_COLUMNS]
    note = f"Recall@{report.k} of the blend, for {TITLES[headline_segment(report.task)].lower()}."
    return [
        Table(f"By {feature}", note, columns, [(label, _group_cells(group)) for label, group in groups.items()])
        for feature, groups in report.splits.items()
    ]


def difference_table(report: Report, other: Comparison) -> Table:
    note = (
        "the other settings' figure less the current one's, on the same visits. "
        "A star marks an interval that leaves out 0."
    )
    rows = []
    for label, segment, system, metric in _compared(report, other):
        current, theirs = (getattr(getattr(side[system], segment), metric) for side in (report.systems, other.systems))
        rows.append((label, _difference_cells(current, theirs, other.differences[segment][system][metric])))
    return Table(f"Against {other.name}", note, DIFFERENCE_COLUMNS, rows)


def verdict(report: Report, other: Comparison) -> str:
    """On the headline's recall: of the blend, and of each channel that clearly changed."""
    segment = headline_segment(report.task)
    recalls = {name: metrics["recall"] for name, metrics in other.differences[segment].items() if name != BLEND}
    moved = [
        f"{name} by {difference.mean:+.4f}" for name, difference in recalls.items() if _leaves_out_zero(difference)
    ]
    return _blend_verdict(report, other, segment) + f" Of the channels alone, it changes {', '.join(moved)}." * bool(
        moved
    )


def _blend_verdict(report: Report, other: Comparison, segment: str) -> str:
    difference = other.differences[segment][BLEND]["recall"]
    subject = f"the blend's Recall@{report.k} for {TITLES[segment].lower()}"
    if difference.low is None:
        return f"Too few users were tested to tell whether {other.name} changes {subject}."
    if difference.low == difference.high == 0:
        return f"{other.name} leaves {subject} as it is, on the visits tested."
    interval = f"({INTERVAL}: {_interval(difference)})"
    if not _leaves_out_zero(difference):
        return f"This log does not show that {other.name} changes {subject} {interval}."
    direction = "raises" if difference.mean > 0 else "lowers"
    return f"{other.name} {direction} {subject} by {abs(difference.mean):.4f} {interval}."


def _metric_names(k: int, depths: set[int]) -> dict[str, str]:
    """Recall in the whole list is left out where that is no longer than the cut."""
    whole = {"deep_recall": f"Recall@{max(depths)}" if len(depths) == 1 else "Recall, whole list"}
    return {"recall": f"Recall@{k}", **(whole if depths != {k} else {}), "ndcg": f"NDCG@{k}", "mrr": f"MRR@{k}"}


def _score_table(report: Report, segment: str) -> Table:
    metrics, is_headline = _metric_names(report.k, {report.depth}), segment == headline_segment(report.task)

    def cells(system: SystemReport) -> list[str]:
        values = [getattr(getattr(system, segment), metric) for metric in metrics] + [system.coverage] * is_headline
        return [f"{value:.4f}" for value in values]

    which = {
        RETURNING_USERS: "each asked for just before it was learned",
        NEW_USERS: "each their first, with no history to go on",
        NEW_ITEMS: f"counting only items with fewer than {report.new_below} clicks so far",
    }
    note = f"{report.visits[segment]:,} visits by {report.tested_users[segment]:,} users, {which[segment]}."
    if margin := getattr(report.systems[BLEND], segment).recall_margin:
        note += f" The blend's recall is ±{margin:.3f} ({CONFIDENCE:.0%})."
    rows = [(name, cells(system)) for name, system in report.systems.items()]
    rows += [(f"baseline: {name}", cells(system)) for name, system in report.baselines.items()]
    return Table(TITLES[segment], note, [*metrics.values(), *[f"Coverage@{report.k}"] * is_headline], rows, ranked=True)


def _compared(report: Report, other: Comparison) -> Iterator[tuple[str, str, str, str]]:
    """Each row's label, segment, system and metric: the blend in full, and then the recall of all else."""
    headline, metrics = headline_segment(report.task), _metric_names(report.k, {report.depth, other.depth})
    yield from ((name, headline, BLEND, metric) for metric, name in metrics.items())
    for segment in other.differences:
        if segment != headline:
            yield f"{metrics['recall']}, {TITLES[segment].lower()}", segment, BLEND, "recall"
    for system in other.differences[headline]:
        if system != BLEND:
            yield f"{metrics['recall']}, {system} alone", headline, system, "recall"


def _group_cells(group: Group) -> list[str]:
    if group.other and group.difference:
        cells = _difference_cells(group.blend.recall, group.other.recall, group.difference["recall"])
        return [f"{group.users:,}", *cells]
    baselines = (f"{scores.recall:.4f}" for scores in group.baselines.values())
    return [f"{group.visits:,}", f"{group.users:,}", f"{group.blend.recall:.4f}", _margin(group.blend), *baselines]


def _margin(scores: Scores) -> str:
    return NO_INTERVAL if scores.recall_margin is None else f"±{scores.recall_margin:.4f}"


def _difference_cells(current: float, other: float, difference: Difference) -> list[str]:
    star = "*" if _leaves_out_zero(difference) else " "
    return [f"{current:.4f}", f"{other:.4f}", f"{difference.mean:+.4f}{star}", _interval(difference)]


def _interval(difference: Difference) -> str:
    return NO_INTERVAL if difference.low is None else f"{difference.low:+.4f} to {difference.high:+.4f}"


def _leaves_out_zero(difference: Difference) -> bool:
    return difference.low is not None and difference.high is not None and not difference.low <= 0 <= difference.high
