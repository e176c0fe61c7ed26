"""Time orders a history, a visit has no order, and a silence or a backfill makes no trend."""

import numpy as np
import pytest

from freshrecall.models.records import Events
from freshrecall.ops.testing.engines import START, ask, differing_arrays, engine_with, events

DAY = 86_400_000


def season(name, start, count=6000, users=300, seed=0):
    """Each user keeps to one of ten shelves, and each season has items of its own."""
    random = np.random.default_rng(seed)
    drawn = zip(random.integers(users, size=count), (20 * random.random(count) ** 2).astype(int), strict=True)
    return events(*((f"u{user}", f"{name}-{user % 10}-{item}") for user, item in drawn), start=start, gap=10_000)


def share_of(prefixes, lists):
    return np.mean([item.startswith(prefix) for prefix, one in zip(prefixes, lists, strict=True) for item in one.items])


def test_backfilling_last_year_changes_neither_todays_taste_nor_todays_trends():
    engine, users = engine_with(), range(0, 300, 7)
    engine.learn(season("now", START, count=2400))
    trending = ask(engine, "stranger", channels=["trending"]).items
    engine.learn(season("old", START - 365 * DAY, count=12_000))
    assert share_of([f"now-{user % 10}-" for user in users], [ask(engine, f"u{user}", k=5) for user in users]) > 0.9
    assert ask(engine, "stranger", channels=["trending"]).items == trending
    assert share_of(["now"], [ask(engine, "stranger")]) == 1
    times = [entry.ts for entry in engine.history("u7", 1000)]
    assert times == sorted(times, reverse=True) != times[:1] * len(times)
    assert all(item.startswith("old-3-") for item in ask(engine, items=["old-3-0"], channels=["itemcf"], k=5).items)


def test_a_log_that_follows_one_test_click_is_learned_as_live():
    engine = engine_with()
    engine.learn(events(("tester", "test item")))
    for name, days in (("spring", 300), ("summer", 200)):
        engine.learn(season(name, START - days * DAY, count=3000))
    assert share_of(["summer"], [ask(engine, "stranger", k=10)]) == 1


@pytest.mark.parametrize("days", [1, 14, 400])
def test_one_click_after_a_silence_is_no_trend(days):
    engine = engine_with()
    engine.learn(season("now", START))
    engine.learn(events(("someone", "typo"), start=engine.stats().clock + days * DAY))
    for channels in (None, ["trending"]):
        assert "typo" not in ask(engine, "stranger", k=20, channels=channels).items


def test_no_order_is_learned_among_the_items_of_one_visit():
    engine, random = engine_with(), np.random.default_rng(0)
    baskets = [sorted(random.choice(200, 60, replace=False)) for _ in range(100)]
    engine.learn(events(*((f"u{n}", f"i{i:03}", "click", START + n) for n, row in enumerate(baskets) for i in row)))
    pairs = engine.arrays()["itemcf.rows.cells"]
    assert pairs["near"].any()
    assert not (pairs["after"] + pairs["before"]).any()
    # Taken in their order, the lines would pair each item with the next few ids.
    near = [int(item[1:]) - 100 for item in ask(engine, items=["i100"], channels=["itemcf"], k=40).items]
    assert np.mean(np.abs(near) <= 40) < 0.65


def test_the_order_of_an_unordered_basket_changes_nothing():
    engine, cart = engine_with(), ["now-1-0", "now-2-0", "now-3-0", "now-4-0"]
    engine.learn(season("now", START))
    assert ask(engine, items=cart, ordered=False) == ask(engine, items=cart[::-1], ordered=False)
    assert ask(engine, items=cart).items != ask(engine, items=cart[::-1]).items


def test_a_backlog_trains_a_grown_model_less_and_a_young_one_alike():
    def learned(hurried, **config):
        engine, run = engine_with(channel_configs={"two_tower": config}), season("now", START, count=2000)
        engine.learn(Events(run.users, run.items, run.kinds, run.ts, run.ids, hurried=hurried))
        return engine

    assert set(differing_arrays(learned(True), learned(False))) == set()
    steady, hurried = (learned(pace, replay_examples=1).arrays()["two_tower.progress"] for pace in (False, True))
    assert steady["batches"] // 4 == hurried["batches"] > 0
