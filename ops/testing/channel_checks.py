"""What every channel must do. Each check takes an installed channel's name, and raises AssertionError if it fails.

@pytest.mark.parametrize("check", CHECKS)
def test_my_channel(check):
    check("my_channel")
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from freshrecall.models.channel_names import FALLBACK
from freshrecall.models.channels.base import ChannelSteps
from freshrecall.models.channels.search import Search
from freshrecall.models.kinds import NOT_POSITIVE
from freshrecall.models.records import Forget, ItemRecord, Request, Scalar, UserRecord
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import (
    TIGHT,
    ask,
    differing_arrays,
    engine_with,
    events,
    every_record,
    feed,
    non_finite,
    shop_engine,
)
from freshrecall.state.tables.inventory import owner_of

Check = Callable[[str], None]
CHECKS: list[Check] = []

_EVENTS = 2500
_K = Profile().k


def _check(function: Check) -> Check:
    CHECKS.append(function)
    return function


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


@_check
def an_empty_engine_gives_an_empty_list(name: str) -> None:
    engine = engine_with(name)
    engine.change([UserRecord("known", {"country": "A"})])
    for user in ("known", "unknown"):
        _require(not ask(engine, user, channels=[name]).items, "an engine with no items offered some")


@_check
def a_user_with_no_clicks_gets_a_full_list(name: str) -> None:
    engine, shop = shop_engine(name, count=_EVENTS)
    engine.change([UserRecord("features only", {"country": "A"})])
    engine.learn(events(("shown only", next(shop.catalogue()).item, "impression")))
    for user in ("features only", "shown only", "unknown"):
        _require(len(ask(engine, user, channels=[name]).items) == _K, f"the user {user!r} got a short list")


@_check
def its_list_is_unseen_distinct_ordered_and_its_own(name: str) -> None:
    engine, _ = shop_engine(name, count=_EVENTS)
    answer = ask(engine, "shopper-7", channels=[name], k=30)
    seen = {entry.item for entry in engine.history("shopper-7", _EVENTS) if entry.kind not in NOT_POSITIVE}
    _require(len(set(answer.items) - seen) == 30, "a list of 30 does not hold 30 distinct, unseen items")
    answer = ask(engine, "shopper-7", Profile(repeat_after=0), channels=[name], k=30)
    _require(answer.scores == sorted(answer.scores, reverse=True), "the scores are not in order")
    proposer = name if engine.channels[name].proposals else FALLBACK
    scores = {score for score, sources in zip(answer.scores, answer.sources, strict=True) if proposer in sources}
    _require(len(scores) > 1, "`describe` gives every candidate the same score")
    _require(answer.sources[0] == (proposer,), f"the best candidate is from {answer.sources[0]}")


@_check
def questions_change_no_state(name: str) -> None:
    (engine, _), (untouched, _) = shop_engine(name, count=_EVENTS), shop_engine(name, count=_EVENTS)
    _require(not (names := differing_arrays(engine, untouched)), f"two equal runs differ in {names}")
    engine.lists(["shopper-1", "never seen"])
    ask(engine, "shopper-2", items=["nor this"], exclude=["nor that"], filter={"no such": "value"}, channels=[name])
    engine.similar("nor this")
    if name in engine.vector_channels:
        engine.search(name, engine.query_vector(name, Request(user="shopper-3")), 5)
    _require(not (names := differing_arrays(engine, untouched)), f"questions changed {names}")


@_check
def the_state_depends_only_on_the_order_of_records(name: str) -> None:
    """It must not depend on batches, questions or restarts. The caps are small, so rows are evicted and reused."""
    records, random = every_record(0, 3500), np.random.default_rng(0)
    whole, cut = engine_with(name, **TIGHT), engine_with(name, **TIGHT)
    feed(whole, records)
    for n, (start, stop) in enumerate(pairwise(sorted({0, len(records), *random.integers(len(records), size=600)}))):
        feed(cut, records[start:stop])
        ask(cut, f"u{random.integers(120)}", k=int(random.integers(1, 200)))
        if n % 200 == 100:
            cut = engine_with(name, saved=cut.arrays(), **TIGHT)
    _require(not (names := differing_arrays(cut, whole)), f"batches, questions or restarts changed {names}")
    users, alone = whole.user_ids(), Profile(channels=(name,))
    _require(cut.lists(users, alone) == whole.lists(users, alone), "equal states give different lists")


@_check
def threads_share_no_scratch(name: str) -> None:
    """Another thread makes a whole list between each `propose` and its `describe`."""
    undisturbed, _ = shop_engine(name, count=_EVENTS)
    engine = engine_with(name, saved=undisturbed.arrays())  # it has no workspace yet, which would bind the steps
    channel, users, asking = engine.channels[name], engine.user_ids()[:12], threading.current_thread()
    expected, steps = undisturbed.lists(users, Profile(channels=(name,))), channel.steps
    with ThreadPoolExecutor(1) as other_thread:

        def interrupt(_: int) -> None:
            if threading.current_thread() is asking:
                other_thread.submit(ask, engine, "shopper-150").result()

        def interrupted(search: Search) -> ChannelSteps:
            own = steps(search)
            return own._replace(describe=[interrupt, *own.describe])

        channel.steps = interrupted  # type: ignore[method-assign]
        _require(engine.lists(users, Profile(channels=(name,))) == expected, "another thread's list changed this one")


@_check
def no_feature_value_gives_a_nan(name: str) -> None:
    values: list[Scalar | list[Scalar]] = [0, -0.0, 1e308, -1e308, 5e-324, 2**63 - 1, True]
    values += ["", "x" * 5000, [], [1e308] * 9, [0.0] * 9]
    engine = engine_with(name)
    engine.change([ItemRecord(f"i{n}", {"f": value, f"new {n}": value}) for n, value in enumerate(values)])
    engine.change([UserRecord(f"u{n}", {"f": value}) for n, value in enumerate(values)])
    engine.learn(events(*((f"u{n % 50}", f"i{n * n % 31}") for n in range(1500))))
    _require(not (names := non_finite(engine.arrays())), f"{names} are not finite")
    scores = [*ask(engine, "u1", channels=[name]).scores, *ask(engine, "u1").scores]
    _require(np.isfinite(scores).all(), "a list's scores are not finite")


@_check
def nothing_refers_to_a_forgotten_user(name: str) -> None:
    """A field or an array that holds users' rows must be named `user`, or end in `users`, for this to find it."""
    engine, _ = shop_engine(name, count=_EVENTS)
    forgotten = engine.user_ids()[::2]
    rows = engine.store.users.rows(forgotten)
    engine.change(list(map(Forget, forgotten)))
    for stored, array in engine.arrays().items():
        if owner_of(stored) == name:
            users = array["user"] if "user" in (array.dtype.names or ()) else array
            refers = (users is not array or stored.endswith("users")) and users.dtype.kind in "iu"
            _require(
                not (refers and np.isin(users, rows).any()),
                f"{stored} still names a forgotten user; clear it in `drop_users`",
            )


@_check
def it_can_be_turned_on_and_off_without_losing_the_rest(name: str) -> None:
    engine, shop = shop_engine("itemcf", "content", count=2000)
    grown = engine_with("itemcf", "content", name, saved=engine.arrays())
    before, after = (ask(one, "shopper-1", channels=["itemcf"]) for one in (engine, grown))
    _require(before == after, "turning it on changed another channel")
    common = set(ask(grown, "shopper-1").items) & set(ask(engine, "shopper-1").items)
    _require(len(common) >= 0.8 * _K, "turning it on replaced much of the list before it had learned anything")
    grown.learn(shop.events(1500))
    _require(len(ask(grown, "shopper-1", channels=[name]).items) == _K, "its list is short")
    for channels in ([name], ["itemcf"]):
        _require(len(ask(engine_with(*channels, saved=grown.arrays()), "shopper-1").items) == _K, "the list is short")
