"""Several threads make lists from one model."""

import gc
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

from freshrecall.models import engine as engine_module
from freshrecall.models.channel_names import BUILT_IN
from freshrecall.models.records import Request
from freshrecall.models.request_runs import runs_of
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import engine_with, feed, mixed_records, shop_engine
from freshrecall.state.jit.threads import threads


def test_threads_get_the_answers_that_one_thread_gets():
    engine, _ = shop_engine(*BUILT_IN)
    profiles = Profile(), Profile(k=200, max_per_category=3, repeat_after=0), Profile(k=5, channels=("nfm",))

    def answers(case):
        n, user = case
        profile, filtered = profiles[n % 3], Request(user=user, filter={"category": ["toys", "shoes"][n % 2]})
        lists = engine.lists([user, "nobody"], profile) + engine.answer([filtered], profile)
        vector = engine.query_vector("two_tower", filtered)
        return lists, engine.similar(lists[0].items[0]), engine.search("two_tower", vector, 5)[0], engine.history(user)

    cases, interval = list(enumerate(engine.user_ids())) * 3, sys.getswitchinterval()
    expected, lists_made = list(map(answers, cases)), engine.stats().lists
    sys.setswitchinterval(1e-5)  # seconds, so that threads take turns within a list
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(answers, cases)) == expected
    finally:
        sys.setswitchinterval(interval)
    assert engine.stats().lists == 2 * lists_made
    assert len(engine._retriever._spaces) > 1, "the threads never overlapped"


def test_neither_the_state_nor_the_lists_depend_on_the_number_of_threads(monkeypatch):
    records, found = mixed_records(0, 6000), []
    monkeypatch.setattr(engine_module, "_WORTH_THREADS", 1)
    for count in (1, 5):
        monkeypatch.setattr(threads, "count", count)
        feed(engine := engine_with(*BUILT_IN), records)
        found.append(
            (engine.digest(), engine.lists(engine.user_ids() * 4, Profile(filter={"category": {"$ne": "c1"}})))
        )
    assert found[0] == found[1]


def test_an_engine_that_has_made_lists_is_freed_without_the_collector():
    """A worker freezes its objects, so a cycle would keep a replaced model in memory for good."""
    engine, _ = shop_engine(*BUILT_IN, count=500)
    engine.lists(engine.user_ids(), Profile(k=1000, filter={"category": "toys"}))
    store = weakref.ref(engine.store)
    gc.disable()
    try:
        del engine
        assert store() is None
    finally:
        gc.enable()


def test_requests_that_are_answered_together_get_what_each_would_alone():
    engine, _ = shop_engine("itemcf", "fm", "repeat")
    draw, now = random.Random(0), engine.stats().clock
    ways = [{}] * 6 + [{"k": 7}, {"ts": now + 10**9}, {"exclude": ["x"]}, {"only_seen": True}, {"items": []}]
    users = [*engine.user_ids(), "nobody"]
    requests = [Request(id=str(n), user=draw.choice(users), **ways[n // 5 % len(ways)]) for n in range(200)]
    for profile in (Profile(), Profile(filter={"brand": {"$ne": {"$user": "id"}}}, repeat_after=60)):
        assert engine.answer(requests, profile) == [engine.answer([one], profile)[0] for one in requests]
    assert [len(run) for run in runs_of(requests[:41], candidates=600, usual_k=50)] == [12, 12, 6, 5, 5, 1]
