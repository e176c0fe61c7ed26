"""Runs an evaluation of a log, from the survey to the report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from freshrecall.models.evaluation.protocol import Protocol
from freshrecall.models.evaluation.report import Report
from freshrecall.models.evaluation.results import Results, Side
from freshrecall.models.evaluation.summary import Summary
from freshrecall.models.evaluation.walk import Arm, Walk
from freshrecall.models.records import feature_name
from freshrecall.ops.console.progress import progress_bar, starting_engine
from freshrecall.ops.evaluation import caveats
from freshrecall.ops.evaluation.sides import Setup, changes
from freshrecall.ops.evaluation.survey import Survey
from freshrecall.ops.evaluation.text import as_text
from freshrecall.ops.evaluation.visit_rows import visit_columns
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.log import Log

SIDES: tuple[Side, ...] = ("current", "other")
SHOWN_FEATURES = 20  # in an error


class Evaluation:
    """What an evaluation found. It prints as the command's tables."""

    def __init__(self, report: Report, results: Results) -> None:
        self.report, self.results = report, results

    def as_dict(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        figures: dict[str, Any] = msgspec.to_builtins(self.report)
        return figures

    def visits(self) -> Any:
        """A pandas DataFrame with a row for each tested visit."""
        import pandas

        return pandas.DataFrame(visit_columns(self.results))

    def __repr__(self) -> str:
        return as_text(self.report)


def evaluate(
    log: Log, current: Setup, other: Setup | None, protocol: Protocol, warn: Callable[[str], None]
) -> Evaluation:
    """`warn` gets each warning once it is known, and so most of them before the long part of the work."""
    if not log.events:
        raise FreshrecallError("there are no events to evaluate on")
    warnings: list[str] = []

    def give(found: Iterable[str]) -> None:
        for warning in found:
            warnings.append(warning)
            warn(warning)

    survey, setups = Survey(log), [current, other] if other else [current]
    protocol = replace(protocol, by=_user_features(protocol.by, sorted(survey.user_features)))
    give(chain(caveats.about_order(survey), caveats.about_kinds(survey, current.model.kind_weights)))
    give(caveats.about_settings(setups, protocol))

    with starting_engine():
        arms = [Arm(side, setup.model, setup.profile, protocol) for side, setup in zip(SIDES, setups, strict=False)]
    share = min(1.0, protocol.max_visits / max(survey.testable(protocol.task), 1))
    with progress_bar("Evaluating") as progress:
        results = Walk(arms, protocol, log.events, share).over(log.batches(progress))

    summary = Summary(results)
    report = summary.report()
    give(caveats.about_results(results, report))
    comparison = summary.comparison(other.name, changes(current, other)) if other else None
    return Evaluation(replace(report, comparison=comparison, warnings=warnings), results)


def _user_features(wanted: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """The names as the log's records spell them."""
    names = tuple(dict.fromkeys(map(feature_name, wanted)))
    for name in names:
        if not known:
            raise FreshrecallError(f"cannot split by {name!r:.80}: no user has features; give a table of users")
        if name not in known:
            close = get_close_matches(name, known, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"choose from {str(known[:SHOWN_FEATURES])[1:-1]}"
            raise FreshrecallError(f"no user has the feature {name!r:.80}; {advice}")
    return names
