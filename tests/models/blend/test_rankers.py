"""First visits, context, and the learned shares of the pool."""

from collections import Counter

import numpy as np
import pytest

from freshrecall.models.records import Events
from freshrecall.ops.testing.engines import START, ask, engine_with, events, shop_engine


def test_a_first_visit_gets_what_people_arrive_for_and_not_what_they_go_on_to():
    engine, random = engine_with(), np.random.default_rng(0)
    pages = [("landing", "inner", "inner", "inner")[n % 4] + str(random.integers(10)) for n in range(8000)]
    engine.learn(events(*((f"u{n // 4}", page) for n, page in enumerate(pages))))
    assert {item[:-1] for item in ask(engine, "stranger", k=10).items} == {"landing"}
    assert {item[:-1] for item in ask(engine, "stranger", k=5, channels=["trending"]).items} == {"inner"}


@pytest.fixture(scope="module")
def by_country():
    engine, random = engine_with(), np.random.default_rng(0)
    countries = random.choice(["nl", "jp"], 4000).tolist()
    rows = [
        (f"u{n // 2}", f"{country}{random.integers(20)}", "click", START + n * 1000, "", {"country": country})
        for n, country in enumerate(countries)
    ]
    engine.learn(Events.of_rows(rows))
    return engine


@pytest.mark.parametrize("user", ["stranger", "u5"])
@pytest.mark.parametrize("country", ["nl", "jp"])
def test_the_context_of_a_request_changes_its_list(by_country, user, country):
    for channels in (None, ["fm"]):
        answer = ask(by_country, user, k=10, context={"country": country}, channels=channels)
        assert sum(item.startswith(country) for item in answer.items) >= (10 if user == "stranger" else 8)


def test_a_list_with_no_context_takes_that_of_the_users_last_event(by_country):
    users = [f"u{n}" for n in range(20)]
    for user, pushed in zip(users, by_country.lists(users), strict=True):
        assert {item[:2] for item in pushed.items[:10]} == {by_country.history(user)[0].item[:2]}


def test_the_text_of_a_context_is_not_stored(by_country):
    assert not any(b"country" in array.tobytes() for array in by_country.arrays().values())


def test_the_pool_goes_to_the_channels_that_find_the_targets():
    engine, random = engine_with("itemcf"), np.random.default_rng(0)
    rows = [(f"u{n // 8}", f"{n // 8 % 20}-{random.integers(150)}") for n in range(24_000)]
    engine.learn(events(*rows))
    itemcf, trending = engine.blend.returning.shares
    assert itemcf > 10 * trending


def test_a_long_list_begins_as_well_as_the_default_one_and_its_tail_still_finds_targets():
    engine, shop = shop_engine(items=3000, users=1000, count=15_000)
    coming, hits = shop.events(600), Counter()
    for user, item in zip(coming.users, coming.items, strict=True):
        long = ask(engine, user, k=500).items
        hits.update(default=item in ask(engine, user).items, head=item in long[:50], long=item in long)
        hits.update(padded=item in {*long[:50], *ask(engine, user, k=450, channels=["trending"]).items})
    assert hits["head"] >= 0.95 * hits["default"]
    assert hits["long"] > 1.1 * hits["padded"]
