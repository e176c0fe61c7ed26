"""What each kind of event, and its value, does to a user's past and to the models."""

import pytest

from freshrecall.models.kinds import how_taken
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import START, ask, engine_with, events

DAY_MS = 86_400_000


def past(engine, user="me"):
    return {entry.item: entry.kind for entry in engine.history(user)}


@pytest.mark.parametrize(
    ("kind", "weights", "taken"),
    [
        ("transaction", {}, "purchase, weight 3"),
        ("order completed", {"purchase": 5}, "purchase, weight 5"),
        ("add-to-cart", {"add-to-cart": 9}, "cart, weight 9"),
        ("view_item_list", {}, "impression"),
        ("thumbs down", {}, "dislike"),
        ("remove_from_cart", {}, "retract"),
        ("return", {"return": 2}, "positive, weight 2"),
        ("dislike", {"dislike": 2}, "dislike"),
        ("wave", {}, "unknown, so positive, weight 1"),
    ],
)
def test_how_a_kind_is_taken(kind, weights, taken):
    assert how_taken(kind, weights) == taken


@pytest.mark.parametrize("kind", ["refund", "view_item_list", "thumbs_down", "seen", "ignore", "view_cart"])
def test_a_kind_that_is_not_positive_teaches_nothing(kind):
    engine = engine_with()
    engine.learn(events(("ann", "good"), *((f"u{n}", "bad", kind) for n in range(5))))
    assert ask(engine, "new").items[0] == "good"
    assert (engine.clicks(["bad"]), engine.stats().kinds) == ([0], {kind: 5, "click": 1})
    assert engine.knows_item("bad") == engine.knows_user("u0") == (kind not in ("ignore", "view_cart"))


def test_another_spelling_learns_the_same_model():
    engines = engine_with(), engine_with()
    for engine, kinds in zip(engines, (("purchase", "cart"), ("transaction", "addtocart")), strict=True):
        engine.learn(events(*((f"u{n % 7}", f"i{n % 11}", kinds[n % 2]) for n in range(60))))
    assert engines[0].digest() == engines[1].digest()


def test_a_history_keeps_each_items_strongest_kind_whatever_the_order():
    engine = engine_with()
    rows = [("me", "a", "purchase"), ("me", "a", "view"), ("me", "b", "view"), ("me", "c", "wave"), ("me", "d", "seen")]
    engine.learn(events(*rows, ("me", "b", "cart", START - DAY_MS), gap=2 * DAY_MS))
    assert past(engine) == {"a": "purchase", "b": "cart", "c": "other", "d": "seen"}
    keep_viewed = Profile(repeat_after_kind={"view": 0, "cart": 0})
    assert (ask(engine, "me").items, ask(engine, "me", keep_viewed).items) == ([], ["b"])
    wait_to_buy = Profile(repeat_after=0, repeat_after_kind={"purchase": 10**8})
    assert sorted(ask(engine, "me", wait_to_buy).items) == ["b", "c", "d"]


@pytest.mark.parametrize("taking_back", [("retract",), ("purchase", START + 10**6, "", None, -1.0)])
def test_a_returned_item_is_no_seed_and_no_buy_again_and_stays_seen(taking_back):
    engine = engine_with()
    engine.learn(events(*((f"{a}{n}", f"{a}{m}") for a in "xy" for n in range(3) for m in (1, 2))))
    engine.learn(
        events(("me", "x1", "purchase"), ("me", "y1", "purchase"), ("me", "y1", *taking_back), start=START + 10**5)
    )
    answer = ask(engine, "me")
    assert (answer.items, past(engine)) == (["x2", "y2"], {"x1": "purchase", "y1": "seen"})
    assert "y1" not in answer.because
    assert ask(engine, "me", only_seen=True).items == ["x1"]


def test_a_retraction_lifts_a_dislike_and_leaves_a_view_and_a_later_purchase():
    engine = engine_with()
    engine.learn(events(("me", "a", "dislike"), ("me", "b", "view"), ("me", "c", "purchase", START + DAY_MS)))
    engine.learn(events(*(("me", item, "retract") for item in "abc"), start=START + 10**5))
    assert (past(engine), ask(engine, "me").items) == ({"b": "view", "c": "purchase"}, ["a"])


def test_a_value_adds_weight_with_diminishing_returns():
    engine, values = engine_with("itemcf"), {"none": 0.0, "one": 1.0, "ten": 10.0, "lots": 1e6, "more": 1e12}
    for item, value in values.items():
        engine.learn(events((item, "seed"), (item, item, "click", START + 5000, "", None, value)))
    answer = ask(engine, items=["seed"], channels=["itemcf"])
    score = dict(zip(answer.items, answer.scores, strict=True))
    assert score["none"] < score["one"] < score["ten"] < score["lots"] < 3 * score["one"]
    assert score["more"] == pytest.approx(score["lots"], rel=0.02)
