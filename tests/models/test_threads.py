"""Several threads make lists from one model."""

import sys
from concurrent.futures import ThreadPoolExecutor

from freshrecall.models.channel_names import BUILT_IN
from freshrecall.models.records import Request
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import shop_engine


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
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(answers, cases)) == expected
    finally:
        sys.setswitchinterval(interval)
    assert engine.stats().lists == 2 * lists_made
    assert len(engine._retriever._idle) > 1, "the threads never overlapped"
