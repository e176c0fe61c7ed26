import pytest

from freshrecall.ops.testing.engines import ask, engine_with, events, shop_engine


@pytest.fixture(scope="module")
def site():
    return shop_engine(count=60_000, items=2000, users=3000)[0].arrays()


def pushed(site, accounts, clicks):
    engine = engine_with(saved=site)
    hot = ask(engine, "stranger").items[: clicks - 1]
    rows = [(f"new{n}", item) for n in range(accounts) for item in (*hot, "pushed")]
    engine.learn(events(*rows, start=engine.stats().clock, gap=10))
    return engine, hot


@pytest.mark.parametrize("clicks", [2, 3])
def test_fifty_new_accounts_do_not_lift_an_item(site, clicks):
    engine, hot = pushed(site, 50, clicks)
    for request in ({"user": "stranger"}, {"user": "stranger", "channels": ["trending"]}, {"items": hot}):
        assert "pushed" not in ask(engine, k=20, **request).items
    assert engine.clicks(["pushed"]) == [50]


def test_a_real_crowd_of_newcomers_does(site):
    assert "pushed" in ask(pushed(site, 100, 2)[0], "stranger", k=5).items


def test_where_everyone_is_new_a_streak_is_no_sign():
    engine = engine_with("trending", max_users=70_000)
    engine.learn(events(*((f"u{n}", "hit" if n >= 59_950 else f"i{n * n % 997}") for n in range(60_000))))
    assert ask(engine, "stranger", channels=["trending"]).items[0] == "hit"
