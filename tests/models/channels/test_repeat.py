"""The user's own items, and requests that bring a history or want only what was had."""

import numpy as np
import pytest

from freshrecall.models.records import ItemRecord, RequestError
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import START, ask, engine_with, events, shop_engine

WEEK = 7 * 86_400_000
AGAIN = Profile(repeat_after=0)


def orders(user, *baskets, start=START):
    return events(*((user, item, "purchase", start + n * WEEK) for n, items in enumerate(baskets) for item in items))


def test_a_buy_again_shelf_has_all_of_the_users_items_most_regular_first_and_nothing_else():
    engine = engine_with()
    engine.learn(events(*((f"u{n // 4}", f"i{n * 7 % 40}") for n in range(800)), gap=0))
    engine.learn(orders("me", ["tea", "oats", "gone"], ["tea", "lamp"], ["oats", "tea"]))
    engine.change([ItemRecord("gone", hidden=True)])
    answer = ask(engine, "me", only_seen=True, ts=START + 3 * WEEK)
    assert (answer.items, set(answer.sources)) == (["tea", "oats", "lamp"], {("repeat",)})
    assert ask(engine, "me", only_seen=True, exclude=["tea"], channels=["trending"]).items == ["oats", "lamp"]
    assert ask(engine, "stranger", only_seen=True).items == []


def test_only_seen_names_the_channel_that_it_needs():
    with pytest.raises(RequestError, match="'repeat', which `only_seen` needs, is not on"):
        ask(engine_with("itemcf"), "me", only_seen=True)


@pytest.mark.parametrize("loyal", [True, False])
def test_the_blend_learns_whether_people_come_back_for_the_same_items(loyal):
    engine, random = engine_with(), np.random.default_rng(0)
    staples, fresh = random.integers(2000, size=(150, 3)), iter(random.permutation(2000).tolist() * 4)
    for week in range(8):
        for user in range(150):
            basket = [*(staples[user] if loyal else ()), *(next(fresh) for _ in range(1 if loyal else 4))]
            engine.learn(orders(f"u{user}", [f"i{item}" for item in basket], start=START + week * WEEK + user))
    tops = [ask(engine, f"u{user}", AGAIN, k=3, ts=START + 8 * WEEK) for user in range(150)]
    own = np.mean([sources == ("repeat",) for top in tops for sources in top.sources])
    assert own > 0.95 if loyal else own < 0.1
    if loyal:
        assert np.mean([set(top.items) == {f"i{n}" for n in staples[user]} for user, top in enumerate(tops)]) > 0.9


def test_a_history_in_a_request_counts_as_a_stored_one():
    engine, shop = shop_engine("itemcf", "repeat")
    a, b, c = list(dict.fromkeys(shop.events(20).items))[:3]
    clicks, now = [a, b, a, c, a], engine.stats().clock
    engine.learn(events(*(("stored", item) for item in clicks), start=now + 1))
    for channel in ("itemcf", "repeat"):
        stored = ask(engine, "stored", AGAIN, channels=[channel], k=3)
        given = ask(engine, None, AGAIN, history=[*clicks, "no such item"], channels=[channel], k=3)
        assert (given.items, given.scores) == (stored.items, stored.scores)
    assert given.items[0] == a
    assert not {a, b, c} & {*ask(engine, history=clicks).items}
    assert {a, b, c} & {*ask(engine, None, AGAIN, history=clicks, items=[c], k=300).items} == {a, b}
