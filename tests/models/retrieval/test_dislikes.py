import numpy as np
import pytest

from freshrecall.models.channel_names import BUILT_IN
from freshrecall.models.records import ItemRecord
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import START, ask, engine_with, events

AGAIN = Profile(repeat_after=0)


@pytest.fixture(scope="module")
def cinema():
    engine, random = engine_with(*BUILT_IN), np.random.default_rng(0)
    genres = "horror", "comedy", "drama"
    engine.change([ItemRecord(f"{genre}{n}", {"category": genre}) for genre in genres for n in range(60)])
    engine.learn(events(*((f"u{n // 6}", f"{random.choice(genres)}{random.integers(60)}") for n in range(3000))))
    return engine


@pytest.mark.parametrize("kinds", [("click", "dislike"), ("dislike", "click")])
def test_a_disliked_item_is_no_seed_and_no_reason(cinema, kinds):
    user = "-".join(kinds)
    cinema.learn(events((user, "comedy1"), *((user, "horror1", kind) for kind in kinds), start=cinema.stats().clock))
    for channels in (None, ["itemcf"], ["content"], ["usercf"]):
        answer = ask(cinema, user, AGAIN, channels=channels)
        assert set(answer.because) - {None} == {"comedy1"}
        assert "horror1" not in answer.items


def test_several_dislikes_thin_their_category_and_one_does_not(cinema):
    def horrors(user, *disliked):
        rows = [(user, "comedy2"), *((user, f"horror{n}", "dislike") for n in disliked)]
        cinema.learn(events(*rows, start=cinema.stats().clock))
        return sum(item.startswith("horror") for item in ask(cinema, user).items)

    assert horrors("once", 1) >= 8
    assert horrors("often", 1, 2, 3) == 0


@pytest.mark.parametrize(
    ("history", "offered"),
    [
        ([("dislike", 1), ("purchase", 2)], True),
        ([("purchase", 2), ("dislike", 1)], True),
        ([("purchase", 1), ("dislike", 2)], False),
        ([("dislike", 2), ("purchase", 1)], False),
        ([("dislike", 1), ("click", 2)], False),
    ],
)
def test_a_later_purchase_lifts_a_dislike_in_whichever_order_they_arrive(history, offered):
    engine = engine_with()
    engine.learn(events(*(("me", "milk", kind, START + minute * 60_000) for kind, minute in history)))
    assert ask(engine, "me", AGAIN).items == ["milk"] * offered
    assert ask(engine, "me").items == []
