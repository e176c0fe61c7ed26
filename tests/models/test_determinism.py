from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.models.channel_names import CHANNEL_NAMES
from freshrecall.models.records import Request
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import TIGHT, ask, differing_arrays, engine_with, every_record, feed

RECORDS = every_record(0, 4500)


@pytest.fixture(scope="module")
def uninterrupted():
    engine = engine_with(*CHANNEL_NAMES, **TIGHT)
    feed(engine, RECORDS)
    stats = engine.stats()
    assert min(stats.idle_users, stats.evicted_items, stats.retries) > 0
    return engine


def pester(engine, random):
    user, item = f"u{random.integers(120)}", f"i{random.integers(200)}"
    profile = Profile(k=int(random.integers(1, 300)), max_per_category=2, repeat_after=60, quotas={"mf": 3})
    engine.lists([user, "nobody"], profile, now=int(random.integers(2 * 10**12)))
    ask(engine, user, channels=[str(random.choice(CHANNEL_NAMES))], exclude=[item], filter={"category": "c1"})
    engine.similar(item)
    engine.search("fm", engine.query_vector("two_tower", Request(items=[item])), 5)
    engine.changed_vectors("content", 10)
    engine.take_trials()


@settings(deadline=None, derandomize=True, max_examples=8)
@given(st.lists(st.integers(0, len(RECORDS)), min_size=3, max_size=200), st.integers(0, 2**32))
def test_cuts_requests_and_reloads_do_not_change_the_state(uninterrupted, cuts, seed):
    engine, random = engine_with(*CHANNEL_NAMES, **TIGHT), np.random.default_rng(seed)
    bounds = sorted({0, len(RECORDS), *cuts})
    for start, stop in pairwise(bounds):
        feed(engine, RECORDS[start:stop])
        pester(engine, random)
        if random.random() < 3 / len(bounds):
            engine = engine_with(*CHANNEL_NAMES, saved=engine.arrays(), **TIGHT)
    assert differing_arrays(engine, uninterrupted) == []
    assert engine.digest() == uninterrupted.digest()
    assert engine.lists(engine.user_ids()) == uninterrupted.lists(uninterrupted.user_ids())


def test_one_record_at_a_time_gives_the_same_state(uninterrupted):
    engine = engine_with(*CHANNEL_NAMES, **TIGHT)
    for record in RECORDS:
        feed(engine, [record])
    assert engine.digest() == uninterrupted.digest()


def test_another_order_gives_another_digest(uninterrupted):
    engine = engine_with(*CHANNEL_NAMES, **TIGHT)
    feed(engine, [*RECORDS[:-60], *reversed(RECORDS[-60:])])
    assert engine.digest() != uninterrupted.digest()
