from itertools import islice

import numpy as np
import pytest

from freshrecall.models.evaluation.baselines import Baselines, Leaderboard
from freshrecall.models.evaluation.protocol import Protocol
from freshrecall.models.evaluation.visits import positives
from freshrecall.models.records import Events, ItemRecord
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import engine_with

START, HOUR = 1_700_000_000_000, 3_600_000
NOW = START + 100 * HOUR
# User, item, kind and hour.
LOG = [
    *((f"u{n}", "classic", "click", 0) for n in range(5)),
    ("ann", "milk", "click", 1),
    ("ann", "milk", "click", 2),
    *((f"u{n}", "news", "click", 98) for n in range(3)),
    ("ann", "tea", "click", 99),
    ("ann", "jam", "purchase", 100),
    ("ann", "classic", "dislike", 100),
    *((f"u{n}", "advert", "impression", 100) for n in range(9)),
]


def learned(profile, **protocol):
    engine = engine_with("trending")
    baselines = Baselines(engine, profile, Protocol(**protocol))
    events = Events.of_rows((user, item, kind, START + hour * HOUR, "") for user, item, kind, hour in LOG)
    engine.learn(events)
    baselines.learn(positives(events, {}))

    def lists(user, now=NOW):
        return dict(zip(baselines.names, baselines.lists(user, engine.history(user), now), strict=True))

    return engine, baselines, lists


def test_a_leaderboard_equals_a_full_sort_however_far_it_is_read():
    rng, board, counts = np.random.default_rng(0), Leaderboard(np.add), np.ones(700)
    board.raise_scores(np.arange(700), 1.0)
    for depth in [100] * 40 + [300] * 20 + [1000] * 2:
        rows = rng.integers(700, size=30)
        board.raise_scores(rows, 1.0)
        np.add.at(counts, rows, 1)
        assert list(islice(board, depth)) == np.argsort(-counts, kind="stable")[:depth].tolist()


def test_popular_counts_all_time_and_trending_forgets_by_its_half_life():
    *_, lists = learned(Profile(k=3))
    assert lists("nobody") == {"popular": ["classic", "news", "milk"], "trending": ["news", "jam", "tea"]}
    assert lists("ann") == {"popular": ["news"], "trending": ["news"]}
    *_, lists = learned(Profile(k=3), half_life=10_000)
    assert lists("nobody")["trending"] == ["classic", "news", "milk"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"repeat_after": 0}, ["milk", "jam", "tea", "news"]),
        ({"repeat_after": 7200}, ["milk", "news"]),
        ({"repeat_after_kind": {"click": 0}}, ["milk", "tea", "news"]),
    ],
)
def test_own_items_go_by_visits_and_then_by_time_within_the_rule_for_repeats(rule, expected):
    *_, lists = learned(Profile(**rule))
    assert lists("ann")["own_items"] == expected


def test_baselines_leave_out_what_is_withdrawn():
    engine, baselines, lists = learned(Profile(k=2))

    def change(record):
        engine.change([record])
        baselines.item_changed(record)

    change(ItemRecord("classic", hidden=True))
    change(ItemRecord("news", expires=NOW + 1))
    assert [lists("nobody", now)["popular"] for now in (NOW, NOW + 1)] == [["news", "milk"], ["milk", "tea"]]
    change(ItemRecord("classic", hidden=False))
    assert lists("nobody", NOW + 1)["popular"] == ["classic", "milk"]
