import json

import msgspec
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.models.records import MAX_ID_BYTES, Events
from freshrecall.models.retrieval.json_lists import JsonWriter
from freshrecall.models.retrieval.listing import Entries
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import engine_with, shop_engine
from tests.support.http_calls import AWKWARD_IDS


def same_either_way(engine, users, profile):
    now = engine.stats().clock
    expected = json.loads(msgspec.json.encode(engine.lists(users, profile, now)))
    assert list(map(json.loads, engine.json_lists(users, profile, now, engine.seq))) == expected
    return expected


def test_lists_read_the_same_as_json_and_as_objects():
    engine, _ = shop_engine("itemcf", "fm", "content")
    for profile in (Profile(), Profile(k=1000), Profile(k=3, channels=("fm",)), Profile(filter={"category": "none"})):
        lists = same_either_way(engine, [*engine.user_ids(), "nobody"], profile)
        assert any(one["items"] for one in lists) == (not profile.filter)


def test_any_id_is_escaped():
    engine, ids = engine_with("itemcf"), [*AWKWARD_IDS, "\x01" * MAX_ID_BYTES, "%b%d", "\x1f\x7f"]
    clicks = [(user, item) for n, user in enumerate(ids) for item in (ids[n - 1], user)]
    engine.learn(Events.of_rows((user, item, "click", 10**12 + n, "") for n, (user, item) in enumerate(clicks)))
    lists = same_either_way(engine, ids, Profile())
    assert {item for one in lists for item in one["items"]} == set(ids)
    assert any(any(one["because"]) for one in lists)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-(2.0**50), 2.0**50, width=32), min_size=1, max_size=20))
def test_a_rounded_score_is_read_back_exactly(values):
    scores, nothing = np.rint(np.array(values) * 1e7) / 1e7, np.zeros(len(values), np.int64)
    entries, sizes = Entries(nothing, nothing, nothing, scores), np.array([len(values)])
    (text,) = JsonWriter(IDS, ["a"]).write(["u"], entries, sizes, len(values), 0, 0)
    assert json.loads(text)["scores"] == scores.tolist()


IDS = engine_with("itemcf").store.items.text
