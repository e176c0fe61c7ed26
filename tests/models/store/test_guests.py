import random

import pytest

from freshrecall.models.records import Forget, Merge, UserRecord
from freshrecall.ops.testing.engines import START, ask, engine_with, events


def past(engine, user):
    return sorted((entry.item, entry.kind, entry.ts) for entry in engine.history(user, 1000))


@pytest.mark.parametrize("seed", range(5))
def test_a_merged_history_is_the_one_that_a_single_id_would_have_had(seed):
    draw, apart, together = random.Random(seed), engine_with("repeat"), engine_with("repeat")
    kinds = ["click", "view", "cart", "purchase"]
    rows = [(draw.choice(["guest", "me"]), f"i{draw.randrange(25)}", draw.choice(kinds)) for _ in range(60)]
    rows += [("guest", "i0", "dislike"), ("guest", "bad", "dislike"), ("guest", "shown", "impression")]
    apart.learn(events(*rows))
    apart.change([Merge("guest", "me")])
    together.learn(events(*(("me", *row[1:]) for row in rows)))
    assert past(apart, "me") == past(together, "me")
    assert [entry.item for entry in apart.history("me")] == [entry.item for entry in together.history("me")]
    counts = (engine.store.tables.repeats.cells[:1000] for engine in (apart, together))
    assert len({tuple(sorted(cells[cells["count"] > 0][["item", "count"]].tolist())) for cells in counts}) == 1
    assert not apart.knows_user("guest")


def test_a_guests_click_shapes_the_users_list_and_their_features_fill_gaps():
    engine = engine_with()
    engine.learn(events(*((f"{a}{n}", f"{a}{m}") for a in "xy" for n in range(3) for m in (1, 2)), ("guest", "y1")))
    engine.change([UserRecord("guest", {"region": "N", "age": 1}), UserRecord("me", {"age": 40}), Merge("guest", "me")])
    assert ask(engine, "me").items[0] == "y2"
    assert "y1" not in ask(engine, "me").items
    assert engine._catalogue.users.get(engine.store.users.find("me")).features == {"region": "N", "age": 40}


@pytest.mark.parametrize("asked", ["me", "phone-id", "laptop-id"])
def test_forgetting_any_of_the_merged_ids_forgets_them_all_and_leaves_no_text(asked):
    engine = engine_with()
    engine.learn(events(("phone-id", "a"), ("laptop-id", "b"), ("other", "c")))
    engine.change([Merge("phone-id", "laptop-id"), Merge("laptop-id", "me"), Merge("kiosk", "other")])
    engine.learn(events(("phone-id", "c"), start=START + 10**6))  # after logging out
    engine.change([Forget(asked)])
    assert engine.user_ids() == ["other"]
    assert {asked, *engine.also_forgotten[asked]} == {"me", "phone-id", "laptop-id"}
    stored = b"".join([*(array.tobytes() for array in engine.arrays().values()), *engine.arrays().records.pages()])
    assert (b"phone-id" in stored, b"laptop-id" in stored, b"kiosk" in stored) == (False, False, True)


def test_a_shared_device_belongs_to_its_last_user():
    engine = engine_with()
    engine.change([Merge("kiosk", "ann"), Merge("kiosk", "bob"), Forget("ann")])
    assert engine.user_ids() == ["bob"]
