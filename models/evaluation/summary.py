"""Turns the results of single visits into a report: means, intervals, paired differences and splits."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np

from freshrecall.models.channel_names import BLEND
from freshrecall.models.evaluation.intervals import estimate
from freshrecall.models.evaluation.metrics import Metrics
from freshrecall.models.evaluation.protocol import NEW_ITEMS, NEW_USERS, RETURNING_USERS, Task, headline_segment
from freshrecall.models.evaluation.report import Comparison, Difference, Group, Period, Report, Scores, SystemReport
from freshrecall.models.evaluation.results import Results, Side, System, VisitResult
from freshrecall.models.evaluation.splits import groups_of
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.tables.arrays import Array

DIGITS = 5
_NOTHING_TO_SCORE: dict[Task | None, str] = {
    None: "no user comes back for an item new to them",
    "new": "no user comes back for an item new to them",
    "any": "no user comes back",
    "first": "no user makes a first visit",
}


class Sample:
    """Some visits, and each system's metrics on them."""

    def __init__(self, systems: Sequence[System], visits: list[VisitResult], new_items: bool = False) -> None:
        self.visits = visits
        numbers: dict[str, int] = {}
        self._users = np.array([numbers.setdefault(visit.user, len(numbers)) for visit in visits])
        self.user_count = len(numbers)
        rows = (visit.new_item_metrics or [] if new_items else visit.metrics for visit in visits)
        table = np.fromiter(chain.from_iterable(chain.from_iterable(rows)), float)
        table = table.reshape(len(visits), len(systems), len(Metrics._fields))
        # By system and metric, a value for each visit.
        self.values: dict[System, dict[str, Array]] = {
            system: dict(zip(Metrics._fields, table[:, n].T, strict=True)) for n, system in enumerate(systems)
        }

    def scores(self, system: System) -> Scores:
        means = {name: round(float(values.mean()), DIGITS) for name, values in self.values[system].items()}
        _, error, margin = estimate(self.values[system]["recall"], self._users)
        return Scores(**means, recall_error=round(error, DIGITS), recall_margin=margin and round(margin, DIGITS))

    def differences(self, name: str) -> dict[str, Difference]:
        current, other = self.values[System("current", name)], self.values[System("other", name)]
        return {metric: self._difference(other[metric] - current[metric]) for metric in Metrics._fields}

    def _difference(self, paired: Array) -> Difference:
        mean, _, margin = estimate(paired, self._users)
        if margin is None:
            return Difference(round(mean, DIGITS), None, None)
        return Difference(*(round(value, DIGITS) for value in (mean, mean - margin, mean + margin)))


class Summary:
    def __init__(self, results: Results) -> None:
        self._results, systems, visits = results, results.systems, results.visits
        self._segments = {
            RETURNING_USERS: Sample(systems, [visit for visit in visits if visit.history]),
            NEW_USERS: Sample(systems, [visit for visit in visits if not visit.history]),
            NEW_ITEMS: Sample(systems, [visit for visit in visits if visit.new_item_metrics], new_items=True),
        }
        self._headline = self._segments[headline_segment(results.protocol.task)]
        if not self._headline.visits:
            where = "the log's second half" if results.sampled == 1 else "the sample of the log's second half"
            raise FreshrecallError(f"there is nothing to score: in {where}, {_NOTHING_TO_SCORE[results.protocol.task]}")
        self._periods: dict[int, list[int]] = {}  # the headline's visits in each
        for n, visit in enumerate(self._headline.visits):
            self._periods.setdefault(visit.period, []).append(n)

    def report(self) -> Report:
        """With no comparison and no warnings, which the caller adds."""
        results = self._results
        return Report(
            k=results.k,
            depth=results.depths[0],
            new_below=results.protocol.new_below,
            events=results.events,
            users=results.users,
            items=results.items,
            sampled=results.sampled,
            visits={name: len(sample.visits) for name, sample in self._segments.items()},
            periods=[Period(self._headline.visits[rows[0]].ts, len(rows)) for rows in self._periods.values()],
            systems=self._systems("current"),
            task=results.protocol.task,
            tested_users={name: sample.user_count for name, sample in self._segments.items()},
            baselines=self._systems("baseline"),
            splits={feature: self._split(feature) for feature in results.protocol.by},
        )

    def comparison(self, name: str, changes: list[str]) -> Comparison:
        others = self._systems("other")
        shared = [system for system in self._names("current") if system in others]
        differences = {
            segment: {system: sample.differences(system) for system in shared}
            for segment, sample in self._segments.items()
            if sample.visits
        }
        return Comparison(name, changes, self._results.depths[1], others, differences)

    def _names(self, side: Side) -> list[str]:
        return [system.name for system in self._results.systems if system.side == side]

    def _systems(self, side: Side) -> dict[str, SystemReport]:
        return {name: self._system(System(side, name)) for name in self._names(side)}

    def _system(self, system: System) -> SystemReport:
        results, recalls = self._results, self._headline.values[system]["recall"]
        offered = results.offered[results.systems.index(system)]
        return SystemReport(
            **{name: sample.scores(system) if sample.visits else None for name, sample in self._segments.items()},
            coverage=round(min(len(offered) / results.items, 1.0), DIGITS),
            recall_over_time=[round(float(recalls[rows].mean()), DIGITS) for rows in self._periods.values()],
        )

    def _split(self, feature: str) -> dict[str, Group]:
        visits = self._headline.visits
        groups = groups_of([visit.features.get(feature) for visit in visits])
        return {label: self._group([visits[n] for n in rows]) for label, rows in groups.items()}

    def _group(self, visits: list[VisitResult]) -> Group:
        sample, compared = Sample(self._results.systems, visits), bool(self._names("other"))
        return Group(
            visits=len(visits),
            users=sample.user_count,
            blend=sample.scores(System("current", BLEND)),
            baselines={name: sample.scores(System("baseline", name)) for name in self._names("baseline")},
            other=sample.scores(System("other", BLEND)) if compared else None,
            difference=sample.differences(BLEND) if compared else None,
        )
