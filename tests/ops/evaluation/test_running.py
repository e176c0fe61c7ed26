"""Comparisons, tasks and splits, through `Recommender.evaluate`."""

import pandas as pd
import pytest

from freshrecall.models.evaluation.intervals import estimate
from freshrecall.models.evaluation.report import Difference
from freshrecall.ops.demo.simulator import Shop
from freshrecall.ops.notebook import Recommender
from freshrecall.state.errors import FreshrecallError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shop_frame(count, items=300, users=100):
    events = Shop(items, users, seed=2).events(count)
    return pd.DataFrame({"user": events.users, "item": events.items, "kind": "click", "ts": events.ts})


LOG = shop_frame(600)
USERS = pd.DataFrame({"user": [f"shopper-{n}" for n in range(60)], "Home Town": ["Ede", "Epe"] * 30})


def evaluate(settings=None, log=LOG, **options):
    return Recommender(settings, channels=["itemcf", "repeat"]).evaluate(log, **options)


def test_settings_compared_with_themselves_differ_by_exactly_0():
    evaluation = Recommender().evaluate(LOG, compare={})
    report, visits = evaluation.report, evaluation.visits()
    by_system = report.comparison.differences["returning_users"]
    assert list(by_system) == ["blend", "itemcf", "fm", "two_tower", "content", "trending"]
    assert [one for metrics in by_system.values() for one in metrics.values()] == [Difference(0, 0, 0)] * 24
    assert report.comparison.systems == report.systems
    assert visits["blend.ndcg"].any()
    assert visits["blend.ndcg"].equals(visits["other.blend.ndcg"])
    assert any("changes nothing" in warning for warning in report.warnings)


def test_a_comparison_finds_the_gain_of_the_logq_correction():
    evaluation = Recommender(channels=["fm"]).evaluate(shop_frame(3000, 600, 500), compare={"model.logq": False})
    report = evaluation.report
    assert report.comparison.changes == ["model.logq: true -> false"]
    assert report.comparison.differences["returning_users"]["fm"]["recall"].high < 0
    assert "it changes fm by -0.0" in " ".join(repr(evaluation).split())


def test_each_side_scores_as_it_would_alone_and_the_interval_is_of_each_users_paired_visits():
    change = {"profiles.default.channels": ["trending"]}
    both, other = evaluate(compare=change), evaluate(change).report
    assert (both.report.systems, both.report.comparison.systems) == (evaluate().report.systems, other.systems)
    visits = both.visits().query("history > 0")
    paired = visits["other.blend.recall"] - visits["blend.recall"]
    mean, _, margin = estimate(paired.to_numpy(), visits.user.factorize()[0])
    difference = both.report.comparison.differences["returning_users"]["blend"]["recall"]
    assert mean < 0
    assert (difference.low, difference.high) == pytest.approx((mean - margin, mean + margin), abs=1e-5)


@pytest.mark.parametrize("task", ["new", "any", "first"])
def test_a_task_has_its_own_visits_and_targets_whatever_the_profile_says(task):
    known, repeated = LOG.duplicated("user"), LOG.duplicated(["user", "item"])
    wanted = LOG[{"new": known & ~repeated, "any": known, "first": ~known}[task] & (LOG.index >= len(LOG) // 2)]
    evaluation = evaluate({"profiles.default.repeat_after": 5} if task == "new" else None, task=task)
    visits, report = evaluation.visits(), evaluation.report
    assert (list(visits.user), list(visits.targets)) == (list(wanted.user), [[item] for item in wanted.item])
    assert ("own_items" in report.baselines, "repeat" in report.systems) == (task == "any",) * 2
    assert sum(period.visits for period in report.periods) == len(wanted)
    if task == "any":
        assert visits["blend.deep_recall"][repeated[wanted.index].to_numpy()].mean() > 0.5


def test_a_task_spends_the_whole_sample_on_its_own_visits():
    firsts = evaluate(task="first").report.visits["new_users"]
    assert evaluate(task="first", max_visits=firsts).report.sampled == 1
    assert evaluate(task="first", max_visits=1 + firsts // 2).report.visits["new_users"] < firsts


def test_lists_are_as_long_as_each_profile_makes_them():
    evaluation = evaluate({"profiles.default.k": 5}, compare={"profiles.default.k": 30})
    report, visits = evaluation.report, evaluation.visits()
    assert (report.k, report.depth, report.comparison.depth) == (5, 5, 30)
    assert visits["blend.deep_recall"].equals(visits["blend.recall"])
    assert report.comparison.differences["returning_users"]["blend"]["deep_recall"].low > 0
    longer = evaluate({"profiles.default.k": 5}, k=10).report
    assert (longer.k, longer.depth) == (10, 10)
    assert any("beyond the profile's k of 5" in warning for warning in longer.warnings)


def test_sides_with_different_rules_for_repeats_get_the_same_targets_in_either_order():
    loose = {"profiles.default.repeat_after": 0}
    forth, back = (
        evaluate(compare=loose).report,
        evaluate(loose, compare={"profiles.default.repeat_after": None}).report,
    )
    assert (forth.systems, forth.comparison.systems) == (back.comparison.systems, back.systems)
    assert any("different rules for repeats" in warning for warning in forth.warnings)


def test_a_split_gives_the_figures_of_each_groups_visits():
    evaluation = evaluate(users=USERS, by="Home Town", compare={"profiles.default.channels": ["trending"]})
    visits = evaluation.visits().query("history > 0")
    towns = visits.user.map(USERS.set_index("user")["Home Town"]).fillna("(not set)")
    groups = evaluation.report.splits["home_town"]
    assert sorted(groups) == ["(not set)", "Ede", "Epe"]
    for town, rows in visits.groupby(towns):
        group, mine, theirs = groups[town], rows["blend.recall"].mean(), rows["other.blend.recall"].mean()
        found = group.blend.recall, group.difference["recall"].mean, group.baselines["popular"].recall
        assert found == pytest.approx((mine, theirs - mine, rows["baseline.popular.recall"].mean()), abs=1e-5)
        assert (group.visits, group.users) == (len(rows), rows.user.nunique())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "town"}, "no user has features"),
        ({"by": "hometown", "users": USERS}, "did you mean 'home_town'"),
        ({"task": "next"}, "choose from new, any, first"),
        ({"k": 0}, "k must be a whole number from 1"),
        ({"half_life": float("nan")}, "the half-life in hours must be at least"),
        ({"compare": {"model": {"logk": False}}}, "compare: there is no setting `model.logk`"),
        ({"compare": {"fields.user": "visitor"}}, "the log is read only once"),
        ({"log": LOG[:0]}, "no events"),
        ({"log": LOG[:40].assign(user="ann"), "task": "first"}, "no user makes a first visit"),
        ({"log": [{"user": "ann", "item": "tea"}, {"user": "ann"}]}, "Nothing was evaluated"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(FreshrecallError, match=message):
        evaluate(**options)
