import random

import pytest

from freshrecall.models.records import ItemRecord, Request, RequestError
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import START, ask, engine_with, events

PAIRS = [("tent", "pegs"), ("phone", "case"), ("pasta", "sauce"), ("lamp", "bulb")]


@pytest.fixture(scope="module")
def engine():
    """An order has one of five makes of a thing, and one of five of what goes with it."""
    draw, engine = random.Random(0), engine_with()
    things = [thing for pair in PAIRS for thing in pair]
    engine.change([ItemRecord(f"{thing}{n}", {"type": thing, "make": f"m{n}"}) for thing in things for n in range(5)])
    orders = [[f"{thing}{draw.randrange(5)}" for thing in draw.choice(PAIRS)] for _ in range(2500)]
    engine.learn(
        events(*((f"u{n}", item, "purchase", START + 1000 * n) for n, order in enumerate(orders) for item in order))
    )
    return engine


def test_alike_gives_substitutes_and_together_complements(engine):
    for thing, other in PAIRS:
        alike, together = (
            engine.similar(f"{thing}0", Request(k=4, relation=one)).items for one in ("alike", "together")
        )
        assert ({item[:-1] for item in alike}, {item[:-1] for item in together}) == ({thing}, {other})


def test_a_known_users_past_only_rules_related_items_out(engine):
    engine.learn(events(("me", "tent1"), *(("me", f"lamp{n}") for n in range(4)), start=engine.stats().clock))
    assert sorted(ask(engine, "me", items=["tent0"], relation="alike", k=3).items) == ["tent2", "tent3", "tent4"]
    assert {item[:-1] for item in ask(engine, "me", items=["tent0"], relation="together", k=5).items} == {"pegs"}
    assert len(ask(engine, "me", items=["unknown"], relation="together", k=5).items) == 5


def test_a_relation_needs_items_and_cannot_go_with_channels():
    with pytest.raises(RequestError, match="`items`"):
        ask(engine_with(), "me", relation="alike")
    with pytest.raises(RequestError, match="`channels`"):
        engine_with().similar("a", Request(relation="alike", channels=["itemcf"]))


def test_a_cart_is_a_set_and_explain_gives_each_channels_own_scores_and_changes_nothing(engine):
    cart = ["tent1", "phone2", "lamp3"]
    plain = ask(engine, items=cart, ordered=False, k=8)
    explained = ask(engine, items=cart[::-1], ordered=False, k=8, explain=True)
    assert (explained.items, explained.scores, plain.explain) == (plain.items, plain.scores, None)
    assert explained.explain.keys() == engine.channels.keys()
    for name in ("itemcf", "fm", "two_tower", "trending"):
        alone = ask(engine, None, Profile(k=40), items=cart, ordered=False, channels=[name])
        own = dict(zip(alone.items, alone.scores, strict=True))
        assert explained.explain[name] == pytest.approx([own[item] for item in plain.items], abs=1e-6)
    assert any(explained.explain["content"])
