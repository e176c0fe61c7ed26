"""Warnings that a figure may mislead. Each says what was found, what it does to the figure, and what to do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from freshrecall.models.evaluation.intervals import MIN_USERS
from freshrecall.models.evaluation.protocol import Protocol, headline_segment
from freshrecall.models.evaluation.report import Report
from freshrecall.models.evaluation.results import Repeats, Results
from freshrecall.models.kinds import IMPRESSION, OTHER, meaning_of
from freshrecall.models.store.shared import HOUR_MS
from freshrecall.ops.evaluation.sides import Setup, changes
from freshrecall.ops.evaluation.survey import Survey

# The shares from which a finding is worth a warning.
NOTICEABLE, LARGE, MOST, NEARLY_ALL = 0.05, 0.25, 0.5, 0.95
MIN_COUNT = 30  # a share of fewer is no evidence
SHOWN_KINDS = 3


def _is_share(part: int, whole: int, share: float) -> bool:
    return whole >= MIN_COUNT and part >= share * whole


def about_order(survey: Survey) -> Iterator[str]:
    untimed = _is_share(survey.untimed, survey.events, NOTICEABLE)
    late = _is_share(survey.late, survey.visits, NOTICEABLE)
    if survey.shuffled:
        yield (
            "The log has no times and was sorted by id, so it was shuffled. The figures show how well tastes are "
            "filled in, and not how well the next item is foreseen. Export the log with its times."
        )
    elif untimed:
        yield (
            f"{survey.untimed / survey.events:.0%} of the events have no time, so the order of rows is taken for "
            "theirs and each is a visit by itself. If that is not the order in which they happened, the model learns "
            "from the future. Name the column of times, if there is one."
        )
    if late:
        yield (
            f"{survey.late / survey.visits:.0%} of the visits come after a later one, so the model learns from the "
            "future. Let the log be sorted by time: do not keep its order, and take out any requests."
        )
    if (untimed or late) and _is_share(survey.adjacent, survey.returns, NEARLY_ALL):
        yield (
            "The rows are grouped by user. Each user is tested after the whole history of those above them has been "
            "learned, which live traffic never allows. Put the rows in the order of their times."
        )
    if survey.id_order.is_sorted:
        yield (
            "Each user's items come in the order of their ids. That is an export's order, and the model learns it, "
            "so the figures are too high. Check that the times are those of the events."
        )
    if survey.time_step >= HOUR_MS:
        yield (
            f"Times go in steps of {survey.time_step / HOUR_MS:g} h. All that a user did in one step is one visit, so "
            "nothing is foreseen from the click before, and live recall may be higher. Use exact times if you can."
        )
    if _is_share(survey.bursts, survey.returns, LARGE):
        yield (
            f"{survey.bursts / survey.returns:.0%} of the return visits come within a second of the user's last. If "
            "they are lines of one order, the figures are for completing a basket, which is easier than foreseeing "
            "one. Give an order's lines one time."
        )


def about_kinds(survey: Survey, weights: Mapping[str, float]) -> Iterator[str]:
    meanings = {kind: meaning_of(kind, weights) for kind in survey.kinds}
    unknown = Counter({kind: n for kind, n in survey.kinds.items() if meanings[kind] == OTHER and kind not in weights})
    if _is_share(unknown.total(), survey.events, NOTICEABLE):
        names = ", ".join(f"{kind!r:.40}" for kind, _ in unknown.most_common(SHOWN_KINDS))
        yield (
            f"{unknown.total() / survey.events:.0%} of the events are of unknown kinds, such as {names}, and count as "
            "targets. Rename any that is not positive in `fields.kinds`, and give the others `model.weights`."
        )
    impressions = sum(n for kind, n in survey.kinds.items() if meanings[kind] == IMPRESSION)
    if _is_share(impressions, survey.events, MOST):
        yield (
            f"{impressions / survey.events:.0%} of the events are impressions. If users could click only what they "
            "were shown, the figures favour lists like those of the system that made the log. Confirm a gain live."
        )


def about_settings(setups: Sequence[Setup], protocol: Protocol) -> Iterator[str]:
    current, last = setups[0], setups[-1]
    shortest = min(setup.profile.k for setup in setups)
    if protocol.k and protocol.k > shortest:
        yield (
            f"Lists are cut at {protocol.k}, beyond the profile's k of {shortest}. They were made that long for the "
            "test, so they are not the lists that the profile serves."
        )
    one, two = protocol.adapted(current.profile), protocol.adapted(last.profile)
    if len(setups) > 1 and not changes(current._replace(profile=one), last._replace(profile=two)):
        yield f"{last.name} changes nothing that this evaluation uses, so every difference is 0."
    if (one.repeat_after, one.repeat_after_kind) != (two.repeat_after, two.repeat_after_kind):
        yield (
            "The two sides have different rules for repeats. An item is a target if either may offer it again, which "
            "favours the looser rule. The tasks `new` and `any` give both sides one rule."
        )
    if one.filter or one.catalogued_only or one.max_per_category or one.rest_after:
        yield (
            "The profile keeps some items out of its lists. They still count as targets, and the baselines may offer "
            "them, so its figures look low beside theirs."
        )


def about_results(results: Results, report: Report) -> Iterator[str]:
    yield from _about_repeats(results.repeats)
    if results.evicted_users:
        yield (
            f"{results.evicted_users:,} users passed their retention, and count as new when they come back. Raise "
            "`model.user_retention_days`, unless your deployment has this limit."
        )
    if (users := report.tested_users[headline_segment(report.task)]) < MIN_USERS:
        yield f"Too few users were tested for an interval: {users}, where it takes {MIN_USERS}. Use more of the log."


def _about_repeats(repeats: Repeats) -> Iterator[str]:
    events, left_out, recent = repeats.events.total(), repeats.left_out.total(), repeats.recent.total()
    lost = [kind for kind, count in repeats.events.items() if _is_share(repeats.left_out[kind], count, MOST)]
    if _is_share(left_out, events, LARGE) or lost:
        shares = ", ".join(f"{repeats.left_out[kind] / repeats.events[kind]:.0%} of the kind {kind}" for kind in lost)
        yield (
            f"{left_out / events:.0%} of returning users' positive events{f' ({shares})' * bool(lost)} are on items "
            "that they had before. Those are not targets, so the figures leave them out. The task `any` scores them."
        )
    if _is_share(recent, events, LARGE):
        yield (
            f"{recent / events:.0%} of returning users' positive events are on an item that they had within the hour, "
            "as when a purchase follows a view. Those are easy targets: set the figures against the baseline "
            "`own_items`, or use the task `new`."
        )
